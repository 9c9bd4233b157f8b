/* What slow work holds while it lasts: one of --max-jobs, and memory. Nothing here waits.

   Claims with one key share their work, and so count as one job: a thousand ranks need no more
   than one does. */
#ifndef SB_ADMISSION_H
#define SB_ADMISSION_H

#include "support/error.h"

#include <pthread.h>
#include <sys/queue.h>

typedef enum sb_budget { SB_PARSE_MEMORY, SB_PROBE_MEMORY, SB_BUDGET_COUNT } sb_budget;

enum { SB_JOB_KEY_SIZE = 64 };

/* Start with {0}. It must not move while it is a job. */
typedef struct sb_claim {
    bool is_job;
    char key[SB_JOB_KEY_SIZE];
    LIST_ENTRY(sb_claim) link;
    uint64_t bytes[SB_BUDGET_COUNT];
} sb_claim;

/* Start with the limits and the lock set. */
typedef struct sb_admission {
    unsigned most_jobs;
    uint64_t most_bytes[SB_BUDGET_COUNT];
    pthread_mutex_t lock; /* for what follows */
    LIST_HEAD(, sb_claim) claims;
    _Atomic unsigned job_count;
    _Atomic uint64_t bytes[SB_BUDGET_COUNT];
    const sb_claim *overdrawn; /* the one parse that may pass the limit */
} sb_admission;

/* Makes the claim a job unless it is one, or gives SB_BUSY. `key` is NULL for work of its own. */
sb_status sb_claim_job(sb_claim *claim, sb_admission *admission, const char *key, sb_error *error);

/* That SB_BUSY. */
sb_status sb_admission_refuse(const sb_admission *admission, sb_error *error);

/* Raises a job's memory to `bytes`, if there is room now. */
bool sb_claim_memory(sb_claim *claim, sb_admission *admission, sb_budget budget, uint64_t bytes);

void sb_claim_release(sb_claim *claim, sb_admission *admission);

#endif
