/* The plans and models that the daemon has in memory, and the files opened on them.

   Requests for one stored plan or model share one parse and one header for each file, whatever
   their seeds. So a thousand ranks that ask for 140,000 tensors cost little more than one. */
#ifndef SB_CATALOG_H
#define SB_CATALOG_H

#include "seedbed_model.h"
#include "store.h"

typedef struct sb_catalog sb_catalog;

/* What a request holds. Start with {0}, and release it even after a failure. */
typedef struct sb_lease {
    struct sb_catalog_entry *entry;
    const sb_plan *plan;
    const sb_model *model; /* NULL for a bare plan */
    const sb_file *file;
    sb_file *own_file; /* the same, if it is not shared */
} sb_lease;

/* Every file is opened on `cache`, which is borrowed. */
sb_status sb_catalog_create(sb_catalog **out, sb_cache *cache, sb_error *error);

/* Every lease must be released first. Accepts NULL. */
void sb_catalog_free(sb_catalog *catalog);

/* Lease the plan of a request's layout, or the model of its body. Nothing is kept after the
   release. */
sb_status sb_lease_layout(sb_lease *out, sb_catalog *catalog, const sb_text *layout,
                          sb_error *error);
sb_status sb_lease_envelope(sb_lease *out, sb_catalog *catalog, const sb_text *body,
                            sb_error *error);

/* Leases an item that was just found: a plan if `model_name` is NULL, or an edition of that
   model. */
sb_status sb_lease_stored(sb_lease *out, sb_catalog *catalog, const sb_item *item,
                          const char *model_name, sb_error *error);

/* Sets the lease's file, with the catalog's cache in place of the one in `options`. */
sb_status sb_lease_open_file(sb_lease *lease, sb_file_options options, sb_error *error);

void sb_lease_release(sb_lease *lease);

#endif
