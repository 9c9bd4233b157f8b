/* Reading tensors from start to end on several threads, in constant memory. */
#ifndef SB_CHUNKS_H
#define SB_CHUNKS_H

#include "api/file/saved.h"
#include "engine/stats/summary.h"

/* SB_DIGEST_CHUNK bytes of an item, or its last ones. */
typedef struct sb_chunk {
    size_t item;
    uint64_t byte_offset; /* in the item */
    size_t length;
    bool needs_digest; /* if the scan has digests, unless `check` clears it */
    sb_digest digest;
    sb_summary summary;
} sb_chunk;

/* All but the items may be NULL. */
typedef struct sb_scan {
    const sb_saved_data *items; /* those with no `tensor` are skipped */
    size_t item_count;
    sb_digest *digests; /* for each item; these two start as zeros */
    sb_summary *summaries;
    /* Called first, on any thread, at the same time, in the default floating-point mode. */
    sb_status (*check)(const void *context, sb_chunk *chunk, char *bytes, sb_error *error);
    const void *context;
} sb_scan;

/* Gives the failure that comes first in the data. A pipe's items must be all of its tensors. */
sb_status sb_scan_run(const sb_scan *scan, const sb_scan_options *options, sb_error *error);

#endif
