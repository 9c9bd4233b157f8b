/* The one scheduler, for fills, matrices, parses and probes alike.

   There are --threads slots, and a thread computes only while it holds one. The threads of one
   OpenMP team take them to run the tasks of loops. A request's own thread takes one in a team
   member's place, since serial work such as a parse can be put aside only with its stack.

   The library calls back about twice a millisecond (support/threads.h). At such a step the slot
   passes to work that has had less time, and work whose client has left stops. */
#ifndef SB_SCHEDULER_H
#define SB_SCHEDULER_H

#include "server/limits/admission.h"
#include "server/limits/options.h"
#include "support/clock.h"
#include "support/threads.h"

typedef struct sb_scheduler sb_scheduler;

/* `options->threads` is not 0. Stop it even after a failure. */
sb_status sb_scheduler_start(sb_scheduler **out, const sb_server_options *options, sb_error *error);

/* Waits for the detached work, whose cancels must ask sb_scheduler_is_stopping, and frees. All
 * other work has ended. Accepts NULL. */
void sb_scheduler_stop(sb_scheduler *s);

bool sb_scheduler_is_stopping(const sb_scheduler *s);

typedef struct sb_scheduler_info {
    unsigned busy_threads, queued_threads;
    unsigned jobs, waiting, detached;
    uint64_t parse_bytes, probe_bytes;
    uint64_t busy_time, queued_time; /* so far, in nanoseconds */
} sb_scheduler_info;

sb_scheduler_info sb_scheduler_describe(sb_scheduler *s);

/* ---- Work: all that one request computes. One thread at a time owns it. ---- */

typedef struct sb_work sb_work;

/* Only the owner asks `cancel`. */
sb_status sb_work_create(sb_work **out, sb_scheduler *scheduler, sb_cancel cancel, sb_error *error);

/* It must have been left. Accepts NULL. */
void sb_work_free(sb_work *work);

/* Between these two, what this thread asks of the library is part of the work. Work that turns
   out slow becomes a job, and is stopped if it cannot. */
void sb_work_enter(sb_work *work);

/* Returns `status`, or SB_BUSY if the work was stopped for that reason. */
sb_status sb_work_leave(sb_status status, sb_error *error);

/* From here on the work is never refused, and has another cancel. */
void sb_work_accept(sb_work *work, sb_cancel cancel);

/* Leaves the work. On success a thread of its own enters it, calls `run`, and frees it. */
sb_status sb_work_detach(sb_work *work, void (*run)(void *context), void *context, sb_error *error);

/* ---- For the work that this thread has entered ---- */

/* Gives the slot up, until the next step. Call it before waiting for a disk or a lock. It does
   nothing on a thread without work. */
void sb_work_rest(void);

/* The same between two blocks. If the last pause was short, the slot may be kept for a moment. */
void sb_work_rest_briefly(void);

enum { SB_LARGE_PARSE_BYTES = 4 << 20 }; /* a parse that takes more memory is a job */

/* How long a request waits for room before it gets a 429. */
#define SB_PATIENCE (3 * SB_SECOND)

/* Sleeps a moment while other work goes on. Past the deadline it gives SB_BUSY, and says that
   `flag` has no room. */
sb_status sb_work_wait(uint64_t deadline, const char *flag, sb_error *error);

/* sb_claim_job, sb_claim_memory with SB_PATIENCE, and sb_claim_release. */
sb_status sb_work_admit(const char *key, sb_error *error);
sb_status sb_work_reserve(sb_budget budget, uint64_t bytes, sb_error *error);
void sb_work_release(void);

/* A thread that wants a slot, or a loop that wants threads. */
typedef struct sb_queued {
    TAILQ_ENTRY(sb_queued) link;
    sb_work *work;
    uint64_t rank; /* the least goes first */
    bool is_offer;
    bool is_long; /* it will keep a slot for as long as it may */
} sb_queued;

/* Tasks for the team. Set the three members that follow `queued`, and zero the rest. */
typedef struct sb_offer {
    sb_queued queued;
    sb_task_fn *run;
    void *context;
    uint64_t task_count;
    _Atomic uint64_t next_task;
    unsigned wanted, running; /* threads */
    pthread_cond_t ended;
} sb_offer;

/* Offers work that is not needed yet to one thread, but only if a slot is idle, and the
   daemon has another CPU to run it on. */
void sb_offer_ahead(sb_offer *offer);

/* Takes back the tasks that have not begun, and waits for the others. It accepts a zeroed offer,
   and needs no entered work. */
void sb_offer_withdraw(sb_offer *offer);

#endif
