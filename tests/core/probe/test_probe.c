/* What must not change a probe's result, and how one ends early. Its numbers are compared with the
   frameworks' own in tests/python. */
#include "probe/ops/run.h"
#include "seedbed_probe.h"
#include "tests/support/allocations.h"
#include "tests/support/check.h"

#include <fenv.h>

static bool keeps_nothing;
static sb_cost last_cost;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
void __real_sb_graph_run(sb_team *team, const sb_graph *graph, const sb_hooks *hooks);
void __wrap_sb_graph_run(sb_team *team, const sb_graph *graph, const sb_hooks *hooks);
void __wrap_sb_graph_run(sb_team *team, const sb_graph *graph, const sb_hooks *hooks) {
    sb_graph changed = *graph;
    changed.most_kept_bytes *= !keeps_nothing;
    if (allocations_left < 0)
        assert_true(sb_graph_cost(&last_cost, &changed));
    __real_sb_graph_run(team, &changed, hooks);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* Between them they have every kind of op. */
static const char IMAGES[] =
    "{'input':[3,12,12],'dtype':'bf16','layers':["
    "{'name':'stem','type':'conv','out':16,'kernel':3,'padding':1,'init':'orthogonal'},"
    "{'name':'h','type':'repeat','count':3,'layers':[{'type':'residual','layers':["
    " {'name':'a','type':'conv','out':16,'kernel':3,'padding':1,'groups':16},"
    " {'name':'bn','type':'batch_norm'},{'type':'relu'},{'type':'dropout'},"
    " {'name':'b','type':'conv_transpose','out':16,'kernel':3,'padding':1,'groups':2}],"
    " 'shortcut':[{'name':'gn','type':'group_norm','groups':4}]},{'name':'p','type':'prelu'}]},"
    "{'type':'max_pool','kernel':2},{'type':'tokens'},{'name':'ln','type':'layer_norm'},"
    "{'type':'global_avg_pool'},{'name':'fc','type':'linear','out':300},{'type':'softmax'}]}";

static const char TOKENS[] =
    "{'input':[9],'layers':[{'name':'words','type':'embedding','in':40,'out':24},"
    "{'name':'positions','type':'embedding','in':9,'out':24},{'type':'gelu'},"
    "{'name':'lstm','type':'lstm','out':24},{'name':'a','type':'attention','heads':3},"
    "{'name':'gru','type':'gru','out':12,'bidirectional':true},"
    "{'name':'rnn','type':'rnn','out':12,'num_layers':2,'bidirectional':true,'sequence':false},"
    "{'name':'head','type':'linear','out':40,'tie':'words.weight'}]}";

/* Its zeros take more passes to judge, and its logits more rounds to calibrate. */
static const char FAULTY[] =
    "{'input':[4],'layers':[{'name':'words','type':'embedding','in':40,'out':64},"
    "{'type':'residual','layers':[{'name':'z','type':'linear','out':64,'init':'zeros',"
    "'bias':false},{'type':'relu'}]},{'name':'ln','type':'layer_norm'},"
    "{'name':'head','type':'linear','out':40,'tie':'words.weight'}]}";

static const char *const LAYOUTS[] = {IMAGES, TOKENS, FAULTY};

typedef sb_status job(char **out, const char *layout, size_t length,
                      const sb_probe_options *options, sb_error *error);

static sb_status probe(char **out, const char *layout, size_t length,
                       const sb_probe_options *options, sb_error *error) {
    sb_report *report;
    sb_status status = sb_probe(&report, layout, length, options, error);
    *out = NULL;
    assert_true((status == SB_OK) == (report != NULL));
    if (report)
        status = sb_report_json(out, report, error);
    sb_report_free(report);
    return status;
}

static job *const JOBS[] = {probe, sb_calibrate};

static const char *result_of(job *run, const char *single_quoted, sb_probe_options options) {
    const char *layout = json(single_quoted);
    char *out;
    sb_error error;
    if (run(&out, layout, strlen(layout), &options, &error) != SB_OK)
        fail_msg("%s", error.message);
    const char *kept = text("%s", out);
    free(out);
    return kept;
}

#define PROBE_OPTIONS(...) ((sb_probe_options){.version = 1, __VA_ARGS__})

static void neither_threads_nor_rounding_mode_change_a_digit(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(LAYOUTS) * COUNT(JOBS); i++) {
        job *run = JOBS[i % 2];
        const char *layout = LAYOUTS[i / 2];
        const char *alone = result_of(run, layout, PROBE_OPTIONS(.batch_size = 130, .threads = 1));
        fesetround(FE_UPWARD);
        const char *many = result_of(run, layout, PROBE_OPTIONS(.batch_size = 130, .threads = 5));
        assert_int_equal(fegetround(), FE_UPWARD);
        fesetround(FE_TONEAREST);
        assert_string_equal(many, alone);
    }
}

static void computing_values_again_trades_work_for_memory_and_nothing_else(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(LAYOUTS); i++) {
        const char *whole = result_of(probe, LAYOUTS[i], PROBE_OPTIONS(.batch_size = 8));
        sb_cost uncut = last_cost;
        keeps_nothing = true;
        const char *in_stretches = result_of(probe, LAYOUTS[i], PROBE_OPTIONS(.batch_size = 8));
        keeps_nothing = false;
        assert_string_equal(in_stretches, whole);
        assert_true(last_cost.work > uncut.work);
        assert_true(last_cost.bytes < 0.75 * uncut.bytes || LAYOUTS[i] != IMAGES);
    }
}

static void every_allocation_may_fail(void **state) {
    (void)state;
    sb_probe_options options = PROBE_OPTIONS(.batch_size = 2, .threads = 1);
    for (size_t i = 0; i < COUNT(LAYOUTS) * COUNT(JOBS); i++) {
        const char *layout = json(LAYOUTS[i / 2]);
        const char *expected = result_of(JOBS[i % 2], LAYOUTS[i / 2], options);
        for (long allowed = 0, has_failed = true; has_failed; allowed++) {
            char *out;
            allocations_left = allowed;
            sb_status status = JOBS[i % 2](&out, layout, strlen(layout), &options, NULL);
            has_failed = allocations_left < 0;
            allocations_left = -1;
            assert_int_equal(status, has_failed ? SB_NO_MEMORY : SB_OK);
            assert_string_equal(out ? out : "", has_failed ? "" : expected);
            assert_true(has_failed || allowed > 30);
            free(out);
        }
    }
}

static long steps_left;

static bool step(sb_executor *self) {
    (void)self;
    return steps_left-- > 0;
}

static sb_status allow_memory(sb_executor *self, uint64_t bytes, sb_error *error) {
    (void)self, (void)bytes, (void)error;
    return SB_OK;
}

static bool at_once(const void *context) {
    (void)context;
    return true;
}

static void it_may_be_cancelled_at_any_time(void **state) {
    (void)state;
    sb_probe_options options = PROBE_OPTIONS(.batch_size = 2, .threads = 1);
    sb_probe_options cancelling = PROBE_OPTIONS(.cancel = &(sb_cancel){at_once, NULL});
    sb_executor counter = {.step = step, .expect_memory = allow_memory};
    for (size_t i = 0; i < COUNT(LAYOUTS) * COUNT(JOBS); i++) {
        const char *layout = json(LAYOUTS[i / 2]);
        char *out;
        assert_int_equal(JOBS[i % 2](&out, layout, strlen(layout), &cancelling, NULL),
                         SB_CANCELLED);
        assert_null(sb_use_cancel(NULL));
        for (long allowed = 0, was_cancelled = true; was_cancelled; allowed += 1 + allowed / 50) {
            steps_left = allowed;
            sb_executor_set(&counter);
            sb_status status = JOBS[i % 2](&out, layout, strlen(layout), &options, NULL);
            sb_executor_set(NULL);
            was_cancelled = status == SB_CANCELLED;
            assert_true(was_cancelled ? steps_left < 0 : status == SB_OK && allowed > 10);
            free(out);
        }
    }
}

static void a_batch_that_is_cut_or_damaged_is_refused_or_read(void **state) {
    (void)state;
    static const char FILE_BYTES[] = "\x93NUMPY\1\0\x3A\0"
                                     "{'descr': '>i2', 'fortran_order': True, 'shape': (3, 2), }"
                                     "\0\1\0\2\0\3\0\4\0\5\0\6";
    const char *layout = json("{'input':[2],'layers':[{'type':'relu'}]}");
    size_t size = sizeof FILE_BYTES - 1;
    for (size_t turn = 0; turn < 3000; turn++) {
        size_t length = turn < size ? turn : size;
        char *file = memcpy(malloc(length + !length), FILE_BYTES, length);
        if (turn > size)
            file[random_below(size)] = (char)random_bits();
        char *out;
        sb_error error;
        sb_status status = probe(&out, layout, strlen(layout),
                                 &PROBE_OPTIONS(.batch = file, .batch_length = length), &error);
        assert_true(status == SB_OK ? turn >= size : turn != size);
        if (status != SB_OK)
            assert_string_equal(error.pointer, "/batch");
        free(out);
        free(file);
    }
}

static void a_batch_size_beyond_counting_is_too_large(void **state) {
    (void)state;
    const char *layout = json(IMAGES);
    char *out;
    sb_error error;
    assert_int_equal(
        probe(&out, layout, strlen(layout), &PROBE_OPTIONS(.batch_size = UINT64_MAX), &error),
        SB_TOO_LARGE);
    assert_string_equal(error.pointer, "/batch_size");
    assert_contains(error.message, "would fit");
}

static sb_status note_bytes(void *context, uint64_t bytes, sb_error *error) {
    (void)error;
    *(uint64_t *)context = bytes;
    return SB_CANCELLED;
}

static void each_thread_of_a_long_attention_is_counted(void **state) {
    (void)state;
    const char *layout =
        json("{'input':[50000,2],'layers':[{'name':'a','type':'attention','heads':2}]}");
    uint64_t bytes[2];
    for (unsigned i = 0; i < 2; i++) {
        sb_probe_options options = PROBE_OPTIONS(.batch_size = 1, .threads = 1 + i,
                                                 .admit = note_bytes, .context = &bytes[i]);
        char *out;
        assert_int_equal(probe(&out, layout, strlen(layout), &options, NULL), SB_CANCELLED);
    }
    assert_true(bytes[1] > bytes[0] + (16 << 20));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neither_threads_nor_rounding_mode_change_a_digit),
        cmocka_unit_test(computing_values_again_trades_work_for_memory_and_nothing_else),
        cmocka_unit_test(every_allocation_may_fail),
        cmocka_unit_test(it_may_be_cancelled_at_any_time),
        cmocka_unit_test(a_batch_that_is_cut_or_damaged_is_refused_or_read),
        cmocka_unit_test(a_batch_size_beyond_counting_is_too_large),
        cmocka_unit_test(each_thread_of_a_long_attention_is_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
