/* The plans and models that the daemon has in memory, and the files opened on them.

   Requests for one stored plan or model, or with one body, share one parse and one header for each
   file, whatever their seeds. So a thousand ranks that ask for 140,000 tensors cost little more
   than one. What does not fit the plan cache's memory is SB_TOO_LARGE, and what does not fit beside
   the plans in use is SB_BUSY. A lease is taken and used as part of the work that its thread has
   entered. */
#ifndef SB_PLAN_CACHE_H
#define SB_PLAN_CACHE_H

#include "api/hub/model.h"

typedef struct sb_plan_cache sb_plan_cache;

/* What a request holds. Start with {0}, and release it even after a failure. It may be moved. */
typedef struct sb_lease {
    struct sb_plan_cache_entry *entry;
    const char *id; /* the same for all who share the plan */
    const sb_plan *plan;
    const sb_model *model; /* NULL for a bare plan */
    const sb_file *file;
    sb_file *own_file; /* the same, if it is not shared */
    bool has_turn;     /* others wait to write the plan out */
} sb_lease;

/* Every file is opened on `cache`, which is borrowed. */
sb_status sb_plan_cache_create(sb_plan_cache **out, sb_cache *cache, uint64_t most_bytes,
                               sb_error *error);

/* Every lease must be released first. Accepts NULL. */
void sb_plan_cache_free(sb_plan_cache *plans);

uint64_t sb_plan_cache_bytes(sb_plan_cache *plans);

/* Parses a model, or only its plan. */
typedef sb_status sb_loader(sb_model *out, const void *source, sb_error *error);

/* Leases what is cached as `id`. If nothing is, one of those who ask loads it from `source`. */
sb_status sb_lease_take(sb_lease *out, sb_plan_cache *plans, const char id[SB_ID_SIZE],
                        sb_loader *load, const void *source, sb_error *error);

/* Until that time, sb_lease_take_fresh finds the lease's bare plan by its id, which may be any
 * text. */
void sb_lease_keep_fresh(const sb_lease *lease, uint64_t until);
bool sb_lease_take_fresh(sb_lease *out, sb_plan_cache *plans, const char *id, uint64_t now);

/* To write a large plan out costs as much as to parse it. So that is a job, and those who share the
   plan do it one at a time, each until its lease ends. */
sb_status sb_lease_wait_to_write(sb_lease *lease, sb_error *error);

/* Sets the lease's file. The cache in `options` is not used. */
sb_status sb_lease_open_file(sb_lease *lease, sb_file_options options, sb_error *error);

void sb_lease_release(sb_lease *lease);

#endif
