/* How often orthogonal matrices are computed. The linker lets this suite count their panels. */
#include "engine/orthogonal/matrix_cache.h"
#include "support/clock.h"
#include "support/threads.h"
#include "tests/support/check.h"

#include <limits.h>
#include <pthread.h>

static _Atomic int panel_count;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
typedef bool panel_maker(float *out, size_t row_stride, size_t column_stride, const void *haar,
                         size_t panel, sb_team *team);
panel_maker __real_sb_haar_make_panel, __wrap_sb_haar_make_panel;

bool __wrap_sb_haar_make_panel(float *out, size_t row_stride, size_t column_stride,
                               const void *haar, size_t panel, sb_team *team) {
    panel_count++;
    return __real_sb_haar_make_panel(out, row_stride, column_stride, haar, panel, team);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

typedef struct fixture {
    sb_plan *plan;
    sb_cache *cache;
} fixture;

/* A cache size of 0 leaves each file to its own. */
static fixture set_up(const char *shape, const char *init, uint64_t cache_bytes) {
    fixture f = {.plan = parse(one_tensor(shape, init))};
    if (cache_bytes)
        f.cache = sb_matrix_cache_create(cache_bytes, true);
    return f;
}

static void tear_down(fixture f) {
    sb_matrix_cache_free(f.cache);
    sb_plan_free(f.plan);
}

static sb_status discard(void *context, const void *bytes, size_t length, sb_error *error) {
    (void)context, (void)bytes, (void)length, (void)error;
    return SB_OK;
}

static sb_file *open_slice(fixture f, const char *slice) {
    sb_file *file;
    assert_int_equal(sb_file_open(&file, f.plan,
                                  OPTIONS(.format = "raw", .slice = slice, .cache = f.cache), NULL),
                     SB_OK);
    return file;
}

static int panels_to_stream(fixture f, const char *slice, uint64_t seed) {
    int before = panel_count;
    sb_file *file = open_slice(f, slice);
    assert_int_equal(sb_file_stream(file, seed, 3, discard, NULL, NULL), SB_OK);
    sb_file_free(file);
    return panel_count - before;
}

static void a_row_shard_makes_only_its_own_rows(void **state) {
    (void)state;
    fixture f = set_up("[512,600]", "'orthogonal'", 0);
    assert_int_equal(panels_to_stream(f, NULL, 0), 4);
    assert_int_equal(panels_to_stream(f, "128:256", 0), 1);
    assert_int_equal(panels_to_stream(f, ":,0:1", 0), 4);
    tear_down(f);
}

static void *stream_everything(void *context) {
    sb_file_stream(context, 0, 2, discard, NULL, NULL);
    return NULL;
}

static void ranks_share_one_computation(void **state) {
    (void)state;
    fixture f = set_up("[700,384]", "'orthogonal'", 1 << 30);
    enum { RANKS = 6 };
    sb_file *files[RANKS];
    pthread_t ranks[RANKS];
    panel_count = 0;
    for (size_t i = 0; i < RANKS; i++) {
        files[i] = open_slice(f, text("%zu:%zu", 100 * i, 100 * i + 100));
        assert_int_equal(pthread_create(&ranks[i], NULL, stream_everything, files[i]), 0);
    }
    for (size_t i = 0; i < RANKS; i++) {
        pthread_join(ranks[i], NULL);
        sb_file_free(files[i]);
    }
    assert_int_equal(panel_count, 3);
    assert_int_equal(panels_to_stream(f, NULL, 0), 0);
    assert_int_equal(panels_to_stream(f, NULL, 1), 3);
    tear_down(f);
}

static void the_oldest_matrix_goes_first(void **state) {
    (void)state;
    fixture f =
        set_up("[4096,8]", "'orthogonal'", 1000 << 10); /* room for three, and one being made */
    for (uint64_t seed = 0; seed < 10; seed++) {
        assert_int_equal(panels_to_stream(f, NULL, 100), seed == 0);
        assert_int_equal(panels_to_stream(f, NULL, seed), 1);
    }
    assert_int_equal(panels_to_stream(f, NULL, 9), 0);
    assert_int_equal(panels_to_stream(f, NULL, 0), 1);
    tear_down(f);
}

static void matrices_that_share_rows_do_not_push_each_other_out(void **state) {
    (void)state;
    fixture f =
        set_up("[2000,16]", "'orthogonal','parts':[{'slice':':,4:8','init':'orthogonal'}]", 1);
    assert_int_equal(panels_to_stream(f, NULL, 0), 2);
    tear_down(f);
}

static void a_view_that_crosses_a_stack_makes_each_matrix_once(void **state) {
    (void)state;
    fixture f = {parse("{'tensors':[{'name':'w','shape':[60,60,80],'init':{'type':'view',"
                       "'source':'s','steps':[{'permute':[2,1,0]}]}}],'sources':[{'name':'s',"
                       "'shape':[80,60,60],'batch_axis':0,'init':'orthogonal'}]}"),
                 sb_matrix_cache_create(1, true)};
    assert_int_equal(panels_to_stream(f, NULL, 0), 80);
    tear_down(f);
}

static void a_view_that_follows_a_stack_does_not_keep_it_all(void **state) {
    (void)state;
    fixture f = {parse("{'tensors':[{'name':'w','shape':[80,60,60],'init':{'type':'view',"
                       "'source':'s'}}],'sources':[{'name':'s','shape':[80,60,60],"
                       "'batch_axis':0,'init':'orthogonal'}]}"),
                 sb_matrix_cache_create(1, true)};
    panels_to_stream(f, NULL, 0);
    assert_int_equal(panels_to_stream(f, "0", 0), 1);
    tear_down(f);
}

/* An executor with one thread, which counts what it is asked. */
typedef struct watcher {
    sb_executor executor;
    int steps, most_steps;
    int pauses, most_pauses;
    const sb_file *rival; /* is read with seed 0 at each pause, if it is not NULL */
} watcher;

static bool step(sb_executor *self) {
    watcher *w = (watcher *)self;
    return w->steps++ < w->most_steps && w->pauses <= w->most_pauses;
}

static sb_status read_first(const sb_file *file, uint64_t seed) {
    float value;
    return sb_file_read(&value, file, seed, 0, sizeof value, 1, NULL);
}

static void pause_briefly(sb_executor *self) {
    watcher *w = (watcher *)self;
    w->pauses++;
    sb_sleep(SB_MILLISECOND);
    sb_executor_set(NULL);
    if (w->rival)
        assert_int_equal(read_first(w->rival, 0), SB_OK);
    sb_executor_set(self);
}

static watcher patient(int most_steps, int most_pauses) {
    return (watcher){{.step = step, .pause = pause_briefly}, 0, most_steps, 0, most_pauses, NULL};
}

static sb_status watch_first(watcher *w, const sb_file *file, uint64_t seed) {
    sb_executor_set(&w->executor);
    sb_status status = read_first(file, seed);
    sb_executor_set(NULL);
    return status;
}

static void many_small_matrices_stay_while_there_is_room(void **state) {
    (void)state;
    fixture f = set_up("[1100,1]", "'orthogonal'", 1 << 30);
    sb_file *file = open_slice(f, NULL);
    panel_count = 0;
    for (uint64_t i = 0; i < 6000; i++)
        assert_int_equal(read_first(file, i % 3000), SB_OK);
    assert_int_equal(panel_count, 3000);
    sb_file_free(file);
    tear_down(f);
}

static void a_reader_that_never_finishes_keeps_its_room_for_one_turn(void **state) {
    (void)state;
    fixture f = set_up("[2,600000]", "'orthogonal'", 1);
    sb_file *file = open_slice(f, NULL);
    assert_int_equal(read_first(file, 0), SB_OK);
    watcher w = patient(INT_MAX, 60000);
    w.rival = file;
    assert_int_equal(watch_first(&w, file, 1), SB_OK);
    panel_count = 0;
    assert_int_equal(read_first(file, 0), SB_OK);
    assert_int_equal(panel_count, 1); /* the cache kept to its size */
    sb_file_free(file);
    tear_down(f);
}

/* Its one piece takes 300 MFLOP, and would otherwise be one step. */
static void a_tall_matrix_stops_within_a_piece(void **state) {
    (void)state;
    fixture f = set_up("[32768,64]", "'orthogonal'", 1 << 30);
    sb_file *file = open_slice(f, NULL);
    watcher whole = patient(INT_MAX, 0);
    assert_int_equal(watch_first(&whole, file, 0), SB_OK);
    assert_true(whole.steps > 200);
    watcher half = patient(whole.steps / 2, 0);
    assert_int_equal(watch_first(&half, file, 1), SB_CANCELLED);
    assert_true(half.steps < whole.steps / 2 + 5);
    sb_file_free(file);
    tear_down(f);
}

static void a_matrix_that_was_cancelled_at_any_point_can_be_made_later(void **state) {
    (void)state;
    sb_status status = SB_CANCELLED;
    int patience = 0;
    for (; status == SB_CANCELLED; patience++) {
        fixture f = set_up("[200,140]", "'orthogonal'", 1 << 30);
        sb_file *file = open_slice(f, NULL);
        watcher w = patient(patience, 0);
        status = watch_first(&w, file, 0);
        assert_blobs_equal(read_whole(f.plan, OPTIONS(.cache = f.cache), 0),
                           read_whole(f.plan, NULL, 0));
        sb_file_free(file);
        tear_down(f);
    }
    assert_int_equal(status, SB_OK);
    assert_true(patience > 10);
}

static void room_is_booked_until_its_set_is_begun(void **state) {
    (void)state;
    enum { ELEMENTS = 1 << 20, BYTES = 40 << 20 };
    fixture f = set_up("[1024,1024]", "'orthogonal'", 100 << 20);
    uint64_t start = sb_now();
    assert_true(sb_matrix_cache_book(f.cache, 1, ELEMENTS, BYTES));
    assert_true(sb_matrix_cache_book(f.cache, 1, ELEMENTS, BYTES)); /* it is shared */
    assert_true(sb_matrix_cache_book(f.cache, 2, ELEMENTS, BYTES));
    assert_true(!sb_matrix_cache_book(f.cache, 3, ELEMENTS, BYTES) ||
                sb_now() - start >= SB_SECOND);
    panels_to_stream(f, "0", 1); /* which takes less than it booked */
    assert_true(sb_matrix_cache_book(f.cache, 3, ELEMENTS, BYTES));
    while (!sb_matrix_cache_book(f.cache, 4, ELEMENTS, 100 << 20)) /* the others never come */
        sb_sleep(10 * SB_MILLISECOND);
    tear_down(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_shard_makes_only_its_own_rows),
        cmocka_unit_test(room_is_booked_until_its_set_is_begun),
        cmocka_unit_test(ranks_share_one_computation),
        cmocka_unit_test(the_oldest_matrix_goes_first),
        cmocka_unit_test(matrices_that_share_rows_do_not_push_each_other_out),
        cmocka_unit_test(a_view_that_crosses_a_stack_makes_each_matrix_once),
        cmocka_unit_test(a_view_that_follows_a_stack_does_not_keep_it_all),
        cmocka_unit_test(many_small_matrices_stay_while_there_is_room),
        cmocka_unit_test(a_reader_that_never_finishes_keeps_its_room_for_one_turn),
        cmocka_unit_test(a_tall_matrix_stops_within_a_piece),
        cmocka_unit_test(a_matrix_that_was_cancelled_at_any_point_can_be_made_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
