/* Teams, the ordered pipeline, cancelling, and the limit on callers of BLAS. */
#include "support/blas.h"
#include "support/clock.h"
#include "support/crew.h"
#include "support/threads.h"
#include "tests/support/check.h"

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

enum { TASKS = 500, INNER_TASKS = 7 };

typedef struct tally {
    sb_team team;
    atomic_uint at_work, most_at_work;
    atomic_uint runs[TASKS];
    uint64_t slots[16]; /* plain memory, so that ThreadSanitizer sees who may touch it when */
    unsigned slot_count;
    uint64_t delivered, failing_task;
} tally;

static void begin_work(tally *t) {
    unsigned now = ++t->at_work;
    unsigned most = t->most_at_work;
    while (most < now && !atomic_compare_exchange_weak(&t->most_at_work, &most, now))
        continue;
}

static void count_run(void *context, uint64_t task) {
    tally *t = context;
    begin_work(t);
    sched_yield();
    t->runs[task]++;
    t->at_work--;
}

static void run_inner_loop(void *context, uint64_t task) {
    (void)task;
    sb_team_each(context, INNER_TASKS, count_run, context);
}

static void each_task_runs_once_on_no_more_than_the_teams_threads(void **state) {
    (void)state;
    for (unsigned threads = 1; threads < 6; threads++) {
        tally t = {.team.threads = threads};
        sb_team_each(&t.team, TASKS, count_run, &t);
        for (unsigned outer = 0; outer < 8; outer++)
            sb_team_each(&t.team, outer, run_inner_loop, &t);
        for (size_t i = 0; i < TASKS; i++)
            assert_int_equal(t.runs[i], i < INNER_TASKS ? 1 + 28 : 1);
        assert_in_range(t.most_at_work, 1, threads);
        assert_int_equal(t.team.helpers, 0);
    }
}

static void count_slowly(void *context, uint64_t task) {
    tally *t = context;
    if (task < t->slot_count)
        usleep(2000);
    t->slots[task]++;
    run_inner_loop(t, task);
}

/* Pauses and tasks are both shorter and longer than a helper stays awake. */
static void a_kept_crew_serves_loop_after_loop(void **state) {
    (void)state;
    enum { LOOPS = 150, THREADS = 4 };
    sb_crew crew;
    sb_crew_start(&crew, THREADS - 1);
    tally t = {.team = {.threads = THREADS, .crew = &crew}};
    for (uint64_t loop = 1; loop <= LOOPS; loop++) {
        t.slot_count = (unsigned)random_below(3);
        sb_team_each(&t.team, COUNT(t.slots), count_slowly, &t);
        for (size_t i = 0; i < COUNT(t.slots); i++)
            assert_int_equal(t.slots[i], loop);
        if (random_below(2))
            usleep((useconds_t)random_below(2000));
    }
    sb_crew_end(&crew);
    assert_int_equal(t.runs[0], LOOPS * COUNT(t.slots));
    assert_in_range(t.most_at_work, 1, THREADS);
    assert_int_equal(t.team.helpers, 0);
}

static void work_is_cut_for_as_many_threads_as_it_repays(void **state) {
    (void)state;
    enum { LEAST = 1000 };
    static const uint64_t CASES[][3] = {
        /* threads, total, tasks */
        {4, 0, 0},       {4, 1999, 1},      {4, 2000, 4},  {4, 4000, 8},
        {4, 409600, 16}, {4, 6400000, 100}, {1, 64000, 1},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        sb_team team = {.threads = (unsigned)CASES[i][0]};
        uint64_t length = sb_team_task_length(&team, CASES[i][1], LEAST);
        assert_int_equal((CASES[i][1] + length - 1) / length, CASES[i][2]);
    }
}

static void fill_slot(void *context, uint64_t task) {
    tally *t = context;
    count_run(t, task);
    t->slots[task % t->slot_count] = task;
}

static void empty_slot(void *context, uint64_t task) {
    tally *t = context;
    if (task == t->failing_task)
        sb_team_fail(&t->team, SB_NO_SPACE, &(sb_error){SB_NO_SPACE, "full", ""});
    else if (task != t->delivered++ || t->slots[task % t->slot_count] != task)
        sb_team_fail(&t->team, SB_MISMATCH, &(sb_error){SB_MISMATCH, "out of order", ""});
}

static void tasks_are_delivered_in_order_until_one_fails(void **state) {
    (void)state;
    for (unsigned threads = 1; threads < 8; threads++)
        for (uint64_t failing = 0; failing <= TASKS; failing += TASKS / 2) {
            tally t = {.team.threads = threads, .failing_task = failing};
            t.slot_count = sb_team_slots(&t.team, TASKS);
            sb_team_in_order(&t.team, TASKS, t.slot_count, fill_slot, empty_slot, &t);
            sb_error error = {0};
            sb_team_status(&t.team, &error);
            assert_string_equal(error.message, failing < TASKS ? "full" : "");
            assert_int_equal(t.delivered, failing);
            for (uint64_t task = failing + t.slot_count + 1; task < TASKS; task++)
                assert_int_equal(t.runs[task], 0);
        }
}

static pthread_t first_thread;
static atomic_bool has_first_finished, was_asked_elsewhere;

static bool once_the_first_has_finished(const void *context) {
    (void)context;
    if (!pthread_equal(pthread_self(), first_thread))
        was_asked_elsewhere = true;
    return has_first_finished;
}

/* The first thread's task ends once the other's has begun, which ends only if it is cancelled. */
static void run_until_cancelled(void *context, uint64_t task) {
    (void)task;
    tally *t = context;
    bool is_first = pthread_equal(pthread_self(), first_thread);
    t->at_work++;
    while (is_first ? t->at_work < 2 : sb_poll(NULL) == SB_OK)
        sb_sleep(100 * SB_MICROSECOND);
    if (is_first)
        has_first_finished = true;
}

static void a_cancel_is_asked_on_its_own_thread_and_stops_the_others(void **state) {
    (void)state;
    first_thread = pthread_self();
    tally t = {.team.threads = 2};
    const sb_cancel cancel = {once_the_first_has_finished, NULL};
    assert_null(sb_use_cancel(&cancel));
    sb_team_each(&t.team, 2, run_until_cancelled, &t);
    assert_ptr_equal(sb_use_cancel(NULL), &cancel);
    assert_int_equal(sb_team_status(&t.team, NULL), SB_CANCELLED);
    assert_false(was_asked_elsewhere);
}

static void stay_in_blas(void *context, uint64_t task) {
    (void)task;
    tally *t = context;
    sb_blas_enter();
    begin_work(t);
    sb_sleep(50 * SB_MILLISECOND);
    t->at_work--;
    sb_blas_leave();
}

static void blas_never_has_more_callers_than_buffers(void **state) {
    (void)state;
    const char *setting = strstr(openblas_get_config(), "MAX_THREADS=");
    unsigned long buffers = setting ? 2 * strtoul(strchr(setting, '=') + 1, NULL, 10) : 50;
    tally t = {.team.threads = TASKS};
    assert_int_equal(sb_blas_load(NULL), SB_OK);
    sb_team_each(&t.team, TASKS, stay_in_blas, &t);
    assert_in_range(t.most_at_work, 1, buffers - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_on_no_more_than_the_teams_threads),
        cmocka_unit_test(a_kept_crew_serves_loop_after_loop),
        cmocka_unit_test(work_is_cut_for_as_many_threads_as_it_repays),
        cmocka_unit_test(tasks_are_delivered_in_order_until_one_fails),
        cmocka_unit_test(a_cancel_is_asked_on_its_own_thread_and_stops_the_others),
        cmocka_unit_test(blas_never_has_more_callers_than_buffers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
