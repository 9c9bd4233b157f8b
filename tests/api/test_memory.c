/* Fails the first allocation, then the second, and so on. Each run must say SB_NO_MEMORY or give
   the right bytes, and under the sanitizers must leak nothing. */
#include "verdict.h"

#include <cJSON.h>
#include <errno.h>

static long allocations_left = -1;

static bool is_refused(void) {
    if (allocations_left < 0 || allocations_left-- > 0)
        return false;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
#define WRAP(function, parameters, arguments)                                                      \
    void *__real_##function parameters;                                                            \
    void *__wrap_##function parameters;                                                            \
    void *__wrap_##function parameters { return is_refused() ? NULL : __real_##function arguments; }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t size), (old, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static sb_status use_everything(blob out, const char *layout, const sb_file_options *options) {
    sb_plan *plan;
    sb_file *file = NULL;
    char *canonical = NULL;
    sb_error error;
    sb_status status = sb_plan_parse(&plan, layout, strlen(layout), &error);
    if (status == SB_OK)
        status = sb_plan_text(&canonical, NULL, plan, &error);
    if (status == SB_OK)
        status = sb_file_open(&file, plan, options, &error);
    if (status == SB_OK)
        status = sb_file_read(out.bytes, file, 0, 0, out.length, 1, &error);
    if (status == SB_OK && !options->format)
        status = verify_blob(&(sb_verdict){0}, out, 1, &error);
    free(canonical);
    sb_file_free(file);
    sb_plan_free(plan);
    return status;
}

static void sweep(const char *single_quoted, const sb_file_options *options) {
    const char *layout = json(single_quoted);
    blob expected = weights(single_quoted, options, 0);
    blob actual = {scratch(expected.length), expected.length};
    for (long allowed = 0;; allowed++) {
        allocations_left = allowed;
        sb_status status = use_everything(actual, layout, options);
        bool one_was_refused = allocations_left < 0;
        allocations_left = -1;
        assert_int_equal(status, one_was_refused ? SB_NO_MEMORY : SB_OK);
        if (!one_was_refused) {
            assert_true(allowed > 15);
            break;
        }
    }
    assert_blobs_equal(actual, expected);
}

static void every_allocation_may_fail(void **state) {
    (void)state;
    cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, free});
    sweep(SAMPLE, OPTIONS(.tensor = "embed", .slice = "0:9"));
    sweep(LAYERED_SAMPLE, OPTIONS(.dtype = "f16"));
    sweep(one_tensor("[130,140]", "'orthogonal'"), OPTIONS(.format = "raw"));
    sweep(SAMPLE, OPTIONS(.tensor = "mask", .format = "npy"));
    sweep("{'tensors':[{'name':'a','key':'k','shape':[2],'init':'ones'}]}", OPTIONS(.dtype = "u8"));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
