/* The one way to share work between threads, and the one way to stop it.

   A call starts its own threads and joins them before it returns, so the library leaves nothing in
   its host that a fork could break. The daemon sets an executor instead, and the same loops
   then run on its threads. docs/internals/threads.md has the reasons. */
#ifndef SB_THREADS_H
#define SB_THREADS_H

#include "seedbed.h"

#include <pthread.h>

/* ---- Stopping ---- */

static inline bool sb_is_cancelled(const sb_cancel *cancel) {
    return cancel->is_requested && cancel->is_requested(cancel->context);
}

/* Whether this thread's work should go on. Long work asks about once a millisecond, and holds no
   lock then, since an executor may run other work meanwhile. */
sb_status sb_poll(sb_error *error);

/* Says that this call is about to hold so much scratch memory in all. An executor may make it wait,
   or refuse. */
sb_status sb_expect_memory(uint64_t bytes, sb_error *error);

/* ---- Teams ---- */

/* The threads of one call. Its first failure stops them all, so a caller looks once, at the end. */
typedef struct sb_team {
    unsigned threads;             /* the most at work at once, or 0 for sb_default_threads */
    _Atomic unsigned helpers;     /* at work now, beside the thread that made the call */
    struct sb_crew *_Atomic crew; /* NULL, or its owner's, for a call with many short loops */
    _Atomic sb_status status;
    sb_error error;
} sb_team;

typedef void sb_task_fn(void *context, uint64_t task);

/* `threads` is 0 for every CPU. It starts no thread, and a team needs no end. */
static inline void sb_team_start(sb_team *out, unsigned threads) {
    *out = (sb_team){.threads = threads};
}

/* How many threads it would use for `task_count` tasks: at least 1. */
unsigned sb_team_size(const sb_team *team, uint64_t task_count);

/* How long to make the tasks that share `total` out, if `least` repays the start of a thread. Each
   thread gets only a few, since a longer one wastes less of a transposed source. */
uint64_t sb_team_task_length(const sb_team *team, uint64_t total, uint64_t least);

/* Whether a loop that began now would get more than the calling thread. */
bool sb_team_has_spare(const sb_team *team);

/* sb_poll for any of its threads. False once one of them has failed or been cancelled. */
bool sb_team_goes_on(sb_team *team);

/* Stops the team, unless `status` is SB_OK. `cause` may be NULL for SB_NO_MEMORY or SB_CANCELLED.
 */
void sb_team_fail(sb_team *team, sb_status status, const sb_error *cause);

/* Its first failure. No loop may be running. */
sb_status sb_team_status(const sb_team *team, sb_error *error);

/* Runs the tasks in any order, and skips those left after a failure. A task may start a loop of its
   own, which gets the threads that are not at work. */
void sb_team_each(sb_team *team, uint64_t task_count, sb_task_fn *run, void *context);

/* How many tasks sb_team_in_order has begun and not yet delivered, at most. A task may keep its
   result in slot `task % slots`. */
static inline unsigned sb_team_slots(const sb_team *team, uint64_t task_count) {
    return 2 * sb_team_size(team, task_count) - 1;
}

/* Delivers the tasks one at a time and in order, while other threads run later ones. */
void sb_team_in_order(sb_team *team, uint64_t task_count, unsigned slots, sb_task_fn *run,
                      sb_task_fn *deliver, void *context);

/* pthread_cond_wait for a few milliseconds at most, and then sb_team_goes_on. */
bool sb_team_wait(sb_team *team, pthread_cond_t *condition, pthread_mutex_t *lock);

/* ---- Executors ---- */

/* Takes the place of a thread's cancel, and of the threads that its loops would start. */
typedef struct sb_executor sb_executor;
struct sb_executor {
    /* False if the work is cancelled. It may sleep while other work has a turn. */
    bool (*step)(sb_executor *self);
    /* Runs each task once, beginning them in order, here and on up to `threads` - 1 other threads.
       False if the work was cancelled, and then it may have skipped some. It may nest. */
    bool (*each)(sb_executor *self, uint64_t task_count, unsigned threads, sb_task_fn *run,
                 void *context);
    /* The work waits for other work. Returns after a moment. */
    void (*pause)(sb_executor *self);
    sb_status (*expect_memory)(sb_executor *self, uint64_t bytes, sb_error *error);
};

/* For the calling thread. NULL brings back the library's own threads. */
void sb_executor_set(sb_executor *executor);

#endif
