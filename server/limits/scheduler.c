/* Start-time fair queueing. Each piece of work has a virtual time, which grows while any of its
   threads holds a slot, and the least goes first. The scheduler's own virtual time follows that of
   the work which runs, and no work can lag far behind it, so idleness saves up little. */
#include "server/limits/scheduler.h"

#include "support/cpus.h"
#include "support/inline.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Between two looks at the queues. A request's first step needs no slot, and most end within it. */
#define STEP (250 * SB_MICROSECOND)
#define QUANTUM (2 * SB_MILLISECOND) /* how far work may get ahead of work that waits */
#define CREDIT (4 * SB_MILLISECOND)  /* how far it may lag. New work starts twice as far back */
#define LINGER (2 * SB_MILLISECOND)  /* how long a slot waits for a download's next block */
#define ASK (50 * SB_MILLISECOND)    /* between two questions to a cancel */
#define SLOW (100 * SB_MILLISECOND)  /* of computing, after which a request is a job */

enum { PARSE_SHARE = 4 }; /* parses may take one part in so many of --plan-memory more */

typedef TAILQ_HEAD(queue, sb_queued) queue;

/* A thread, as it computes for some work. */
typedef struct runner {
    sb_queued queued;            /* first, so that a queue's entry is its runner too */
    bool has_slot, is_lingering; /* these three are under the lock */
    uint64_t since;              /* when its slot was last charged for */
    pthread_cond_t granted;
    bool is_resting, is_quick; /* the rest is the thread's own */
    uint64_t next_step, waiting_since, left_at;
} runner;

struct sb_work {
    sb_scheduler *scheduler;
    runner owner;
    uint64_t time; /* under the lock; 0 until it has had a slot */
    sb_cancel cancel;
    _Atomic sb_status status;
    bool may_be_refused;
    uint64_t next_ask;
    uint64_t slow_at; /* by the owner's CPU clock */
    sb_claim claim;
    void (*run)(void *context); /* if it is detached */
    void *context;
};

struct sb_scheduler {
    unsigned threads;
    bool has_second_cpu;
    sb_admission admission;
    pthread_t team, timer;
    bool has_team, has_timer;
    atomic_bool is_stopping;
    _Atomic unsigned waiting;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t member_called, lingerer_added, count_changed;
    queue line; /* of runners and offers, by rank */
    queue lingerers;
    unsigned free_slots, queued_runners, wanted_members;
    unsigned members, idle_members, called_members, detached;
    bool timer_is_idle;
    uint64_t time, busy_time, queued_time;
};

static _Thread_local runner *self;

/* ---- Slots. These are called with the lock. ---- */

static uint64_t time_of(const sb_scheduler *s, const sb_work *work) {
    return sb_most(work->time, s->time - (work->time ? CREDIT : 2 * CREDIT));
}

static void enqueue(sb_scheduler *s, sb_queued *entry) {
    entry->rank = time_of(s, entry->work);
    sb_queued *before = TAILQ_LAST(&s->line, queue);
    while (before && before->rank > entry->rank)
        before = TAILQ_PREV(before, queue, link);
    if (before)
        TAILQ_INSERT_AFTER(&s->line, before, entry, link);
    else
        TAILQ_INSERT_HEAD(&s->line, entry, link);
}

/* Whose turn is next, leaving out `work`. An offer counts only if a member can take it. An entry
   moves back if its work has run on other threads while it waited. */
static sb_queued *next_in_line(sb_scheduler *s, const sb_work *work, bool has_member) {
    sb_queued *entry = TAILQ_FIRST(&s->line);
    while (entry) {
        if (entry->work == work || (entry->is_offer && !has_member)) {
            entry = TAILQ_NEXT(entry, link);
        } else if (entry->work->time > entry->rank) {
            TAILQ_REMOVE(&s->line, entry, link);
            enqueue(s, entry);
            entry = TAILQ_FIRST(&s->line);
        } else {
            break;
        }
    }
    return entry;
}

static bool can_call_member(const sb_scheduler *s) {
    return s->called_members < sb_least(s->idle_members, s->wanted_members);
}

static void grant(sb_scheduler *s, runner *to, uint64_t rank) {
    s->free_slots--;
    to->has_slot = true;
    to->since = sb_now();
    s->time = sb_most(s->time, rank);
}

/* A slot is only kept for a member that is called, so if the offer is withdrawn before the member
   gets a CPU, the slot goes on at once. Returns how many members are to be woken. */
static unsigned hand_out_slots(sb_scheduler *s) {
    unsigned called_before = s->called_members;
    while (s->free_slots > sb_least(s->called_members, s->wanted_members)) {
        sb_queued *next = next_in_line(s, NULL, can_call_member(s));
        if (!next)
            break;
        if (!next->is_offer) {
            TAILQ_REMOVE(&s->line, next, link);
            s->queued_runners--;
            grant(s, (runner *)next, next->rank);
            pthread_cond_signal(&((runner *)next)->granted);
        } else {
            s->called_members++;
        }
    }
    return s->called_members - called_before;
}

/* This one may also be called without the lock. */
static void wake_members(sb_scheduler *s, unsigned count) {
    while (count-- > 0)
        pthread_cond_signal(&s->member_called);
}

static void dispatch(sb_scheduler *s) { wake_members(s, hand_out_slots(s)); }

static void charge(sb_scheduler *s, runner *r) {
    sb_work *work = r->queued.work;
    uint64_t spent = sb_now() - r->since;
    bool is_new = work->time == 0;
    r->since += spent;
    s->busy_time += spent;
    work->time = (is_new ? s->time - CREDIT : time_of(s, work)) + spent;
    if (is_new) /* or a flood of new requests would keep all others waiting */
        s->time += spent / (s->queued_runners + 1);
}

/* Charges for the slot, or for the time that it was kept. */
static void settle(sb_scheduler *s, runner *r) {
    if (r->is_lingering)
        TAILQ_REMOVE(&s->lingerers, &r->queued, link);
    r->is_lingering = false;
    if (r->has_slot)
        charge(s, r);
}

static void give_up(sb_scheduler *s, runner *r) {
    s->free_slots += r->has_slot;
    r->has_slot = false;
}

/* Whether work is so far ahead of `rival`, which may be NULL, that it must let that run. */
static bool is_ahead(const sb_work *work, const sb_queued *rival) {
    return rival && work->time > rival->rank + QUANTUM;
}

/* ---- Steps ---- */

/* Keeps the slot, or waits for one. */
static void take_turn(runner *r) {
    sb_work *work = r->queued.work;
    sb_scheduler *s = work->scheduler;
    pthread_mutex_lock(&s->lock);
    settle(s, r);
    if (is_ahead(work, next_in_line(s, work, can_call_member(s))))
        give_up(s, r);
    if (r->has_slot) {
        s->time = sb_most(s->time, work->time - QUANTUM);
    } else {
        uint64_t start = sb_now();
        r->queued.is_long = !r->is_resting;
        enqueue(s, &r->queued);
        s->queued_runners++;
        dispatch(s);
        while (!r->has_slot)
            pthread_cond_wait(&r->granted, &s->lock);
        r->since = sb_now(); /* it does not pay for the time that it took to wake */
        s->queued_time += r->since - start;
    }
    r->next_step = r->since + STEP;
    pthread_mutex_unlock(&s->lock);
    r->is_resting = false;
    r->waiting_since = 0;
}

/* A download that handed its slot to long work after each block would wait a whole step for each
   next one, and get a fraction of its share. So it may keep the slot while it sends, and pay. */
static void rest(runner *r, bool may_linger) {
    sb_work *work = r->queued.work;
    sb_scheduler *s = work->scheduler;
    pthread_mutex_lock(&s->lock);
    settle(s, r);
    const sb_queued *rival = next_in_line(s, work, can_call_member(s));
    if (may_linger && r->has_slot && rival && rival->is_long && !is_ahead(work, rival)) {
        r->is_lingering = true;
        TAILQ_INSERT_TAIL(&s->lingerers, &r->queued, link);
        if (s->timer_is_idle)
            pthread_cond_signal(&s->lingerer_added);
    } else {
        give_up(s, r);
        dispatch(s);
    }
    pthread_mutex_unlock(&s->lock);
    r->is_resting = true;
    r->next_step = 0;
}

void sb_work_rest(void) {
    if (self && !self->is_resting)
        rest(self, false);
}

void sb_work_rest_briefly(void) {
    if (!self->is_resting)
        rest(self, self->is_quick);
}

/* Takes back the slots that have been kept too long. */
static void *run_timer(void *context) {
    sb_scheduler *s = context;
    pthread_mutex_lock(&s->lock);
    while (!s->is_stopping) {
        runner *oldest = (runner *)TAILQ_FIRST(&s->lingerers);
        s->timer_is_idle = !oldest;
        if (!oldest) {
            pthread_cond_wait(&s->lingerer_added, &s->lock);
        } else if (sb_now() < oldest->since + LINGER) {
            sb_wait_until(&s->lingerer_added, &s->lock, oldest->since + LINGER);
        } else {
            settle(s, oldest);
            give_up(s, oldest);
            dispatch(s);
        }
    }
    pthread_mutex_unlock(&s->lock);
    return NULL;
}

/* By the CPU's clock, so that a quick request is not refused for a delay that was not its own. */
static bool has_become_slow(sb_work *work) {
    uint64_t spent = sb_read_clock(CLOCK_THREAD_CPUTIME_ID);
    if (!work->slow_at)
        work->slow_at = spent + SLOW;
    return spent >= work->slow_at;
}

/* Only the owner asks the cancel, and the team's threads see the result. */
static bool goes_on(sb_work *work, uint64_t now) {
    if (self == &work->owner && now >= work->next_ask && work->status == SB_OK) {
        work->next_ask = now + ASK;
        if (sb_is_cancelled(&work->cancel))
            work->status = SB_CANCELLED;
        else if (work->may_be_refused && has_become_slow(work) &&
                 sb_work_admit(NULL, NULL) != SB_OK)
            work->status = SB_BUSY;
    }
    return work->status == SB_OK;
}

static bool step(sb_executor *executor) {
    (void)executor;
    uint64_t now = sb_now();
    if (now >= self->next_step)
        take_turn(self);
    return goes_on(self->queued.work, now);
}

/* It looks again after an eighth of the time that it has waited, which takes no slot. */
static void pause_work(sb_executor *executor) {
    (void)executor;
    sb_scheduler *s = self->queued.work->scheduler;
    sb_work_rest();
    if (!self->waiting_since)
        self->waiting_since = sb_now();
    s->waiting++;
    sb_sleep(sb_least(STEP + (sb_now() - self->waiting_since) / 8, ASK));
    s->waiting--;
    self->next_step = sb_now() + STEP;
}

/* ---- Loops ---- */

/* Until none is left, or the time is up. */
static void run_tasks(sb_offer *offer, uint64_t deadline) {
    for (uint64_t task; step(NULL) && (task = offer->next_task++) < offer->task_count;) {
        offer->run(offer->context, task);
        if (sb_now() > deadline)
            return;
    }
}

/* Called with the lock. */
static void set_wanted(sb_scheduler *s, sb_offer *offer, unsigned wanted) {
    if (offer->wanted > 0)
        TAILQ_REMOVE(&s->line, &offer->queued, link);
    s->wanted_members += wanted - offer->wanted;
    offer->wanted = wanted;
    if (wanted > 0)
        enqueue(s, &offer->queued);
}

static void make_offer(sb_offer *offer, unsigned wanted, bool is_needed) {
    sb_scheduler *s = self->queued.work->scheduler;
    offer->queued = (sb_queued){.work = self->queued.work, .is_offer = true, .is_long = is_needed};
    offer->ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&s->lock);
    if (is_needed || (s->free_slots > 0 && s->has_second_cpu))
        set_wanted(s, offer, wanted);
    unsigned called = hand_out_slots(s);
    pthread_mutex_unlock(&s->lock);
    wake_members(s, called); /* last, or they would wake only to wait for the lock */
}

void sb_offer_ahead(sb_offer *offer) { make_offer(offer, 1, false); }

void sb_offer_withdraw(sb_offer *offer) {
    sb_work *work = offer->queued.work;
    if (!work)
        return;
    sb_scheduler *s = work->scheduler;
    pthread_mutex_lock(&s->lock);
    set_wanted(s, offer, 0);
    dispatch(s);
    while (offer->running > 0) {
        pthread_mutex_unlock(&s->lock);
        sb_work_rest();
        goes_on(work, sb_now());
        pthread_mutex_lock(&s->lock);
        if (offer->running > 0)
            sb_wait_until(&offer->ended, &s->lock, sb_now() + ASK);
    }
    pthread_mutex_unlock(&s->lock);
    pthread_cond_destroy(&offer->ended);
    offer->queued.work = NULL;
}

static bool each(sb_executor *executor, uint64_t task_count, unsigned threads, sb_task_fn *run,
                 void *context) {
    (void)executor;
    sb_offer offer = {.run = run, .context = context, .task_count = task_count};
    make_offer(&offer, (unsigned)sb_least(threads, self->queued.work->scheduler->threads) - 1,
               true);
    run_tasks(&offer, UINT64_MAX);
    sb_offer_withdraw(&offer);
    return self->queued.work->status == SB_OK;
}

static sb_status expect_memory(sb_executor *executor, uint64_t bytes, sb_error *error) {
    (void)executor;
    return bytes > SB_LARGE_PARSE_BYTES ? sb_work_reserve(SB_PARSE_MEMORY, bytes, error) : SB_OK;
}

static sb_executor hooks = {step, each, pause_work, expect_memory};

/* Called with the lock, which it gives up meanwhile. After a quantum the member chooses again. */
static void help(sb_scheduler *s, sb_offer *offer) {
    const sb_work *work = self->queued.work = offer->queued.work;
    grant(s, self, offer->queued.rank);
    set_wanted(s, offer, offer->wanted - 1);
    offer->running++;
    dispatch(s);
    uint64_t start = self->since;
    pthread_mutex_unlock(&s->lock);
    self->is_resting = false;
    self->next_step = start + STEP;
    run_tasks(offer, start + QUANTUM);
    pthread_mutex_lock(&s->lock);
    settle(s, self);
    give_up(s, self);
    if (offer->next_task < offer->task_count && work->status == SB_OK)
        set_wanted(s, offer, offer->wanted + 1);
    if (--offer->running == 0)
        pthread_cond_signal(&offer->ended);
}

static void run_member(sb_scheduler *s) {
    runner member = {.granted = PTHREAD_COND_INITIALIZER};
    self = &member;
    sb_executor_set(&hooks);
    sb_use_all_cpus();
    /* A batch thread that wakes does not push the thread that woke it, or a health check, off its
       CPU. Its share of the time stays the same. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    pthread_mutex_lock(&s->lock);
    s->members++;
    pthread_cond_broadcast(&s->count_changed);
    while (!s->is_stopping) {
        sb_queued *next = s->free_slots > 0 ? next_in_line(s, NULL, true) : NULL;
        if (next && next->is_offer) {
            help(s, (sb_offer *)next);
            continue;
        }
        s->idle_members++;
        dispatch(s);
        while (s->called_members == 0 && !s->is_stopping)
            pthread_cond_wait(&s->member_called, &s->lock);
        s->called_members -= s->called_members > 0;
        s->idle_members--;
    }
    s->members--;
    pthread_cond_broadcast(&s->count_changed);
    pthread_mutex_unlock(&s->lock);
    self = NULL;
}

/* The team lives as long as the daemon, and sleeps on our own lock, where OpenMP's would spin. */
static void *run_team(void *context) {
    sb_scheduler *s = context;
#pragma omp parallel num_threads(s->threads)
    run_member(s);
    return NULL;
}

/* ---- Work ---- */

sb_status sb_work_create(sb_work **out, sb_scheduler *scheduler, sb_cancel cancel,
                         sb_error *error) {
    sb_work *work = *out = malloc(sizeof *work);
    if (!work)
        return SB_FAIL_MEMORY(error);
    uint64_t now = sb_now();
    *work = (sb_work){.scheduler = scheduler,
                      .owner = {.queued.work = work,
                                .granted = PTHREAD_COND_INITIALIZER,
                                .is_resting = true,
                                .next_step = now + STEP},
                      .cancel = cancel,
                      .may_be_refused = true,
                      .next_ask = now + ASK};
    return SB_OK;
}

void sb_work_free(sb_work *work) {
    if (!work)
        return;
    if (work->owner.next_step == 0) /* it has had a slot, and may have kept it */
        rest(&work->owner, false);
    sb_claim_release(&work->claim, &work->scheduler->admission);
    pthread_cond_destroy(&work->owner.granted);
    free(work);
}

void sb_work_enter(sb_work *work) {
    self = &work->owner;
    self->is_quick = self->left_at && sb_now() - self->left_at < LINGER;
    sb_executor_set(&hooks);
}

sb_status sb_work_leave(sb_status status, sb_error *error) {
    if (status != SB_OK && self && self->queued.work->status == SB_BUSY)
        status = sb_admission_refuse(&self->queued.work->scheduler->admission, error);
    sb_work_rest();
    if (self && self->next_step == 0) /* it has had a slot */
        self->left_at = sb_now();
    self = NULL;
    sb_executor_set(NULL);
    return status;
}

void sb_work_accept(sb_work *work, sb_cancel cancel) {
    work->may_be_refused = false;
    work->cancel = cancel;
}

static void count_detached(sb_scheduler *s, bool has_begun) {
    pthread_mutex_lock(&s->lock);
    s->detached = has_begun ? s->detached + 1 : s->detached - 1;
    pthread_cond_broadcast(&s->count_changed);
    pthread_mutex_unlock(&s->lock);
}

static void *run_detached(void *context) {
    sb_work *work = context;
    sb_scheduler *s = work->scheduler;
    sb_work_enter(work);
    work->run(work->context);
    sb_work_leave(SB_OK, NULL);
    sb_work_free(work);
    count_detached(s, false);
    return NULL;
}

sb_status sb_work_detach(sb_work *work, void (*run)(void *context), void *context,
                         sb_error *error) {
    sb_work_leave(SB_OK, NULL);
    work->run = run;
    work->context = context;
    pthread_t thread;
    count_detached(work->scheduler, true);
    if (pthread_create(&thread, NULL, run_detached, work) != 0) {
        count_detached(work->scheduler, false);
        return SB_FAIL(error, SB_NO_MEMORY, NULL, "cannot start a thread");
    }
    pthread_detach(thread);
    return SB_OK;
}

sb_status sb_work_wait(uint64_t deadline, const char *flag, sb_error *error) {
    if (sb_now() > deadline)
        return SB_FAIL(error, SB_BUSY, NULL, "other work fills %s; try again shortly", flag);
    pause_work(NULL);
    return sb_poll(error);
}

sb_status sb_work_admit(const char *key, sb_error *error) {
    sb_work *work = self->queued.work;
    return sb_claim_job(&work->claim, &work->scheduler->admission, key, error);
}

sb_status sb_work_reserve(sb_budget budget, uint64_t bytes, sb_error *error) {
    static const char *const FLAGS[SB_BUDGET_COUNT] = {
        [SB_PARSE_MEMORY] = "the memory for parses (--plan-memory)",
        [SB_PROBE_MEMORY] = "--probe-memory",
    };
    sb_work *work = self->queued.work;
    SB_TRY(sb_work_admit(NULL, error));
    uint64_t deadline = sb_now() + SB_PATIENCE;
    while (!sb_claim_memory(&work->claim, &work->scheduler->admission, budget, bytes))
        SB_TRY(sb_work_wait(deadline, FLAGS[budget], error));
    return SB_OK;
}

void sb_work_release(void) {
    sb_work *work = self->queued.work;
    sb_claim_release(&work->claim, &work->scheduler->admission);
    work->slow_at = 0;
}

/* ---- The scheduler ---- */

sb_status sb_scheduler_start(sb_scheduler **out, const sb_server_options *options,
                             sb_error *error) {
    sb_scheduler *s = *out = malloc(sizeof *s);
    if (!s)
        return SB_FAIL_MEMORY(error);
    *s = (sb_scheduler){
        .threads = options->threads,
        .has_second_cpu = sb_default_threads() > 1,
        .admission = {.most_jobs = options->most_jobs,
                      .most_bytes = {[SB_PARSE_MEMORY] = options->plan_bytes / PARSE_SHARE,
                                     [SB_PROBE_MEMORY] = options->probe_bytes},
                      .lock = PTHREAD_MUTEX_INITIALIZER},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .member_called = PTHREAD_COND_INITIALIZER,
        .lingerer_added = PTHREAD_COND_INITIALIZER,
        .count_changed = PTHREAD_COND_INITIALIZER,
        .line = TAILQ_HEAD_INITIALIZER(s->line),
        .lingerers = TAILQ_HEAD_INITIALIZER(s->lingerers),
        .free_slots = options->threads,
        .time = SB_SECOND};
    s->has_timer = pthread_create(&s->timer, NULL, run_timer, s) == 0;
    s->has_team = s->has_timer && pthread_create(&s->team, NULL, run_team, s) == 0;
    pthread_mutex_lock(&s->lock);
    while (s->has_team && s->members == 0) /* OpenMP starts them all before any runs */
        pthread_cond_wait(&s->count_changed, &s->lock);
    pthread_mutex_unlock(&s->lock);
    return s->has_team ? SB_OK : SB_FAIL(error, SB_NO_MEMORY, NULL, "cannot start a thread");
}

void sb_scheduler_stop(sb_scheduler *s) {
    if (!s)
        return;
    pthread_mutex_lock(&s->lock);
    s->is_stopping = true;
    pthread_cond_broadcast(&s->member_called);
    pthread_cond_signal(&s->lingerer_added);
    while (s->detached > 0 || s->members > 0)
        pthread_cond_wait(&s->count_changed, &s->lock);
    pthread_mutex_unlock(&s->lock);
    if (s->has_team)
        pthread_join(s->team, NULL);
    if (s->has_timer)
        pthread_join(s->timer, NULL);
    free(s);
}

bool sb_scheduler_is_stopping(const sb_scheduler *s) { return s->is_stopping; }

sb_scheduler_info sb_scheduler_describe(sb_scheduler *s) {
    pthread_mutex_lock(&s->lock);
    sb_scheduler_info info = {.busy_threads = s->threads - s->free_slots,
                              .queued_threads = s->queued_runners,
                              .jobs = s->admission.job_count,
                              .waiting = s->waiting,
                              .detached = s->detached,
                              .parse_bytes = s->admission.bytes[SB_PARSE_MEMORY],
                              .probe_bytes = s->admission.bytes[SB_PROBE_MEMORY],
                              .busy_time = s->busy_time,
                              .queued_time = s->queued_time};
    pthread_mutex_unlock(&s->lock);
    return info;
}
