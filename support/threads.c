#include "support/threads.h"

#include "support/clock.h"
#include "support/cpus.h"
#include "support/crew.h"
#include "support/error.h"
#include "support/inline.h"

#include <stdatomic.h>

/* Between two questions to a cancel, which may have to take an interpreter's lock. */
#define POLL_PERIOD (20 * SB_MILLISECOND)

static _Thread_local sb_executor *own_executor;
static _Thread_local const sb_cancel *own_cancel;
static _Thread_local uint64_t next_poll;

void sb_executor_set(sb_executor *executor) { own_executor = executor; }

const sb_cancel *sb_use_cancel(const sb_cancel *cancel) {
    const sb_cancel *before = own_cancel;
    own_cancel = cancel;
    next_poll = 0;
    return before;
}

static bool is_cancelled(void) {
    if (own_executor)
        return !own_executor->step(own_executor);
    if (!own_cancel || sb_now() < next_poll)
        return false;
    next_poll = UINT64_MAX; /* in case the cancel calls the library */
    bool is_requested = sb_is_cancelled(own_cancel);
    next_poll = is_requested ? 0 : sb_now() + POLL_PERIOD;
    return is_requested;
}

sb_status sb_poll(sb_error *error) {
    return is_cancelled() ? SB_FAIL(error, SB_CANCELLED, NULL, "cancelled") : SB_OK;
}

sb_status sb_expect_memory(uint64_t bytes, sb_error *error) {
    return own_executor ? own_executor->expect_memory(own_executor, bytes, error) : SB_OK;
}

/* ---- Teams ---- */

unsigned sb_team_size(const sb_team *team, uint64_t task_count) {
    if (task_count <= 1)
        return 1;
    unsigned threads = team->threads ? team->threads : sb_default_threads();
    return (unsigned)sb_least(sb_least(threads, SB_MOST_THREADS), task_count);
}

uint64_t sb_team_task_length(const sb_team *team, uint64_t total, uint64_t least) {
    enum { TASKS_A_THREAD = 4, LONGEST = 64, LINE = 64 };
    uint64_t threads = sb_team_size(team, total / least);
    uint64_t length =
        threads > 1 ? sb_divide_up(total, threads * TASKS_A_THREAD * LINE) * LINE : total;
    return sb_least(sb_most(length, least / 2), LONGEST * least);
}

bool sb_team_has_spare(const sb_team *team) {
    return team->helpers + 1 < sb_team_size(team, UINT64_MAX);
}

void sb_team_fail(sb_team *team, sb_status status, const sb_error *cause) {
    if (status == SB_OK || !atomic_compare_exchange_strong(&team->status, &(sb_status){0}, status))
        return;
    if (cause)
        team->error = *cause;
    else
        sb_error_set(&team->error, status, NULL,
                     status == SB_NO_MEMORY ? "out of memory" : "cancelled");
    team->error.status = status; /* a sink need not describe its failure */
}

bool sb_team_goes_on(sb_team *team) {
    if (team->status == SB_OK && is_cancelled())
        sb_team_fail(team, SB_CANCELLED, NULL);
    return team->status == SB_OK;
}

sb_status sb_team_status(const sb_team *team, sb_error *error) {
    if (team->status != SB_OK && error)
        *error = team->error;
    return team->status;
}

bool sb_team_wait(sb_team *team, pthread_cond_t *condition, pthread_mutex_t *lock) {
    if (!own_executor)
        sb_wait_until(condition, lock, sb_now() + POLL_PERIOD);
    pthread_mutex_unlock(lock);
    if (own_executor)
        own_executor->pause(own_executor);
    bool goes_on = sb_team_goes_on(team);
    pthread_mutex_lock(lock);
    return goes_on;
}

/* ---- Loops ---- */

typedef struct loop {
    sb_team *team;
    uint64_t task_count;
    sb_task_fn *run;
    void *context;
    _Atomic uint64_t next_task;
    _Atomic unsigned booked; /* of the team's helpers, and not yet given back */
} loop;

/* Takes up to `wanted` of the team's threads that are not at work. */
static unsigned book_helpers(sb_team *team, uint64_t wanted) {
    unsigned most = sb_team_size(team, UINT64_MAX) - 1;
    unsigned busy = team->helpers;
    unsigned booked;
    do
        booked = busy < most ? (unsigned)sb_least(wanted, most - busy) : 0;
    while (booked && !atomic_compare_exchange_weak(&team->helpers, &busy, busy + booked));
    return booked;
}

/* Each thread that runs out of tasks frees one for the loops inside the tasks that remain. That
   holds for the first too, which only waits from then on. */
static void run_tasks(void *argument) {
    loop *l = argument;
    for (uint64_t task; (task = l->next_task++) < l->task_count && sb_team_goes_on(l->team);)
        l->run(l->context, task);
    unsigned booked = l->booked;
    while (booked && !atomic_compare_exchange_weak(&l->booked, &booked, booked - 1))
        continue;
    if (booked)
        l->team->helpers--;
}

static bool has_stopped(const void *team) { return ((const sb_team *)team)->status != SB_OK; }

static void help(void *argument) {
    loop *l = argument;
    sb_cancel stop = {has_stopped, l->team};
    sb_use_cancel(&stop);
    run_tasks(l);
    sb_use_cancel(NULL);
}

/* Only the first thread may ask its caller's cancel, so it goes on asking while it waits. */
static void poll_team(void *argument) { sb_team_goes_on(((loop *)argument)->team); }

/* A thread that cannot be started leaves its tasks to the others. */
static void run_with_crew(loop *l, unsigned helper_count, sb_crew *crew) {
    for (unsigned i = 0; i < helper_count && l->next_task < l->task_count; i++)
        if (!sb_crew_send(crew, help, l))
            break;
    run_tasks(l);
    sb_crew_wait(crew, poll_team, POLL_PERIOD);
}

static void run_on_own_threads(loop *l, unsigned helper_count) {
    if (!sb_team_goes_on(l->team)) /* or the helpers might finish before the caller has asked */
        return;
    sb_crew *kept = atomic_exchange(&l->team->crew, NULL); /* so an inner loop finds none */
    if (kept) {
        run_with_crew(l, helper_count, kept);
        l->team->crew = kept;
        return;
    }
    sb_crew own;
    sb_crew_start(&own, helper_count);
    run_with_crew(l, helper_count, &own);
    sb_crew_end(&own);
}

static void run_unless_stopped(void *argument, uint64_t task) {
    const loop *l = argument;
    if (!has_stopped(l->team))
        l->run(l->context, task);
}

void sb_team_each(sb_team *team, uint64_t task_count, sb_task_fn *run, void *context) {
    unsigned helper_count = task_count > 1 ? book_helpers(team, task_count - 1) : 0;
    loop l = {team, task_count, run, context, 0, helper_count};
    if (helper_count == 0)
        run_tasks(&l);
    else if (!own_executor)
        run_on_own_threads(&l, helper_count);
    else if (!own_executor->each(own_executor, task_count, helper_count + 1, run_unless_stopped,
                                 &l))
        sb_team_fail(team, SB_CANCELLED, NULL);
    team->helpers -= l.booked;
}

/* Not OpenMP's `ordered`, whose threads move in lockstep, and spin while a slow disk or pipe needs
   their CPUs. Here whoever finishes the oldest task delivers all that are ready. */
typedef struct pipeline {
    sb_team *team;
    uint64_t task_count;
    unsigned slots;
    sb_task_fn *run, *deliver;
    void *context;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t slot_freed;
    uint64_t begun, delivered;
    bool is_ready[2 * SB_MOST_THREADS];
} pipeline;

/* Called with the lock. A task stops being ready as its delivery starts, and `delivered` moves only
   after it, so no other thread gets in. */
static void deliver_ready(pipeline *p) {
    while (p->team->status == SB_OK && p->is_ready[p->delivered % p->slots]) {
        uint64_t task = p->delivered;
        p->is_ready[task % p->slots] = false;
        pthread_mutex_unlock(&p->lock);
        p->deliver(p->context, task);
        pthread_mutex_lock(&p->lock);
        p->delivered++;
        pthread_cond_signal(&p->slot_freed);
    }
}

static void work_in_order(void *context, uint64_t thread) {
    (void)thread;
    pipeline *p = context;
    pthread_mutex_lock(&p->lock);
    while (p->begun < p->task_count && p->team->status == SB_OK) {
        if (p->begun - p->delivered == p->slots) {
            sb_team_wait(p->team, &p->slot_freed, &p->lock);
            continue;
        }
        uint64_t task = p->begun++;
        pthread_mutex_unlock(&p->lock);
        if (sb_team_goes_on(p->team))
            p->run(p->context, task);
        pthread_mutex_lock(&p->lock);
        p->is_ready[task % p->slots] = true;
        deliver_ready(p);
    }
    pthread_cond_broadcast(&p->slot_freed);
    pthread_mutex_unlock(&p->lock);
}

void sb_team_in_order(sb_team *team, uint64_t task_count, unsigned slots, sb_task_fn *run,
                      sb_task_fn *deliver, void *context) {
    pipeline p = {.team = team,
                  .task_count = task_count,
                  .slots = slots,
                  .run = run,
                  .deliver = deliver,
                  .context = context,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .slot_freed = PTHREAD_COND_INITIALIZER};
    sb_team_each(team, (slots + 1) / 2, work_in_order, &p);
    pthread_cond_destroy(&p.slot_freed);
}
