/* Keeps recent slabs, so that the chunks, ranges and shards of a matrix do not each compute it.

   Slabs go oldest first when a new one needs their room. A slab that is held stays, and so does a
   large one that was used a moment ago, since its reader is probably between two chunks. If that
   leaves no room, a strict cache makes the newcomer wait, and any other goes over its size. */
#ifndef SB_SLAB_CACHE_H
#define SB_SLAB_CACHE_H

#include "slab.h"

typedef struct sb_slab_cache sb_slab_cache;

/* For a cache that one reader owns: what it keeps besides the matrix that is being read. */
enum { SB_OWN_CACHE_BYTES = 32 << 20 };

/* NULL if memory runs out. */
sb_slab_cache *sb_slab_cache_create(uint64_t most_bytes, bool is_strict);

/* Nothing may be held. Accepts NULL. */
void sb_slab_cache_free(sb_slab_cache *cache);

/* Where a fill gets its slabs. */
typedef struct sb_slab_source {
    sb_slab_cache *cache;
    unsigned threads; /* 0 for every CPU */
    sb_stop stop;
} sb_slab_source;

typedef struct sb_slab_request {
    sb_slab_id id;
    uint64_t first_row, end_row;
    uint64_t reach; /* rows from here on will not be asked for next */
    /* Members of one family take turns in every row of a tensor, so none may push out another. */
    const void *family, *member;
} sb_slab_request;

/* Start with {0}. */
typedef struct sb_slab_hold {
    struct sb_cached_slab *entry;
    const float *values;
} sb_slab_hold;

/* Waits or works until the request's rows are ready. Lets go of what was held before. */
sb_fill_result sb_slab_acquire(sb_slab_hold *hold, const sb_slab_source *source,
                               const sb_kernel *kernel, const sb_slab_request *request);

void sb_slab_release(sb_slab_hold *hold, sb_slab_cache *cache);

#endif
