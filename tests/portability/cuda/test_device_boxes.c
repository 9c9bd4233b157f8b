/* Any box, in any dtype and at any address, has the CPU's bytes on every device. */
#include "tests/portability/cuda/devices.h"

#include <fenv.h>
#include <inttypes.h>

enum { MOST_RANK = 6, SHARDS = 12 };

static int device_count;

static const struct {
    const char *name;
    size_t size;
} DTYPES[] = {{"f32", 4}, {"bf16", 2}, {"f16", 2}, {"f64", 8}, {"u8", 1},
              {"i16", 2}, {"i32", 4},  {"i64", 8}, {"bool", 1}};
enum { FLOAT_DTYPES = 4 };

#define PLAN "'version':1,'dtype':'f16'," /* whose values may underflow, as they do in f16 */

/* The exact masks come last, since they need two axes. */
/* NOLINTBEGIN(bugprone-suspicious-missing-comma) */
static const char *const INITS[] = {
    NORMAL,
    "{'type':'constant','value':-0.3}",
    "{'type':'uniform','bound':1}",
    "{'type':'uniform','low':1,'high':1.0000004}",
    "{'type':'uniform','low':-1e-44,'high':0}",
    "{'type':'normal','std':1e-39}",
    "{'type':'truncated_normal','std':1e-5}",
    "{'type':'truncated_normal','std':1,'low':-9,'high':-2.5}",
    "{'type':'log_uniform','low':1e-9,'high':900}",
    "{'type':'log_uniform','low':1e-3,'high':1,'inverse_softplus':true}",
    "{'type':'sparse','sparsity':0.4,'exact':false,'init':" NORMAL "}",
    "{'type':'sparse','sparsity':1,'exact':false,'init':'ones'}",
    "{'type':'sparse','sparsity':0.7,'exact':true,'init':" NORMAL "}",
    "{'type':'sparse','sparsity':0.2,'exact':true,'init':'ones'}",
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */

static const char *random_init(size_t rank) {
    return INITS[random_below(COUNT(INITS) - (rank == 2 ? 0 : 2))];
}

/* Each axis is whole half of the time, which is what joins rows. Returns the box's volume. */
static uint64_t random_box(uint64_t *box, const uint64_t *shape, size_t rank) {
    uint64_t volume = 1;
    for (size_t axis = 0; axis < rank; axis++, box += 2) {
        bool is_whole = random_below(2);
        box[0] = is_whole ? 0 : random_below(shape[axis]);
        box[1] = is_whole ? shape[axis] : box[0] + 1 + random_below(shape[axis] - box[0]);
        volume *= box[1] - box[0];
    }
    return volume;
}

static sb_plan *random_plan(uint64_t *shape, size_t rank) {
    static const uint64_t LONGEST[MOST_RANK + 1] = {0, 40000, 330, 50, 19, 11, 7};
    const char *sizes = "";
    for (size_t axis = 0; axis < rank; axis++) {
        shape[axis] = 1 + random_below(LONGEST[rank]);
        sizes = text("%s%s%" PRIu64, sizes, axis ? "," : "", shape[axis]);
    }
    const char *parts = "";
    for (uint64_t i = 0, count = rank && random_below(2) ? random_below(5) : 0; i < count; i++) {
        uint64_t box[2 * MOST_RANK];
        random_box(box, shape, rank);
        const char *slice = "";
        for (size_t axis = 0; axis < rank; axis++)
            slice = text("%s%s%" PRIu64 ":%" PRIu64, slice, axis ? "," : "", box[2 * axis],
                         box[2 * axis + 1]);
        parts = text("%s%s{'slice':'%s','init':%s}", parts, i ? "," : "", slice, random_init(rank));
    }
    return parse(text("{" PLAN "'tensors':[{'name':'w','shape':[%s],'init':%s,'parts':[%s]}]}",
                      sizes, random_init(rank), parts));
}

static void random_boxes_of_random_tensors(void **state) {
    (void)state;
    for (int round = 0; round < 240; round++) {
        size_t rank = random_below(3) ? random_below(MOST_RANK + 1) : 2;
        uint64_t shape[MOST_RANK];
        sb_plan *plan = random_plan(shape, rank);
        uint64_t boxes[SHARDS][2 * MOST_RANK];
        sb_shard shards[SHARDS];
        for (size_t i = 0; i < SHARDS; i++) {
            size_t dtype = random_below(FLOAT_DTYPES);
            uint64_t size = random_box(boxes[i], shape, rank) * DTYPES[dtype].size;
            shards[i] = (sb_shard){0, boxes[i], DTYPES[dtype].name, NULL, size};
        }
        assert_as_on_cpu(shards, SHARDS, plan, random_bits(), round % device_count,
                         random_below(2) ? random_below(16) : 0);
        sb_plan_free(plan);
    }
}

/* Rows of 2^16 elements, so that 4 make a chapter, and a counter's byte carries at each 256 times
   more. Whole rows take the fast way, and the cut ones the other. */
static void indices_where_the_counter_carries(void **state) {
    (void)state;
    for (size_t init = 0; init < COUNT(INITS) - 2; init++) {
        sb_plan *plan =
            parse(text("{" PLAN "%s", one_tensor("[8796093022208,65536]", INITS[init]) + 1));
        for (uint64_t row = 4; row < UINT64_C(1) << 43; row <<= 8) {
            const uint64_t boxes[][4] = {{row - 1, row + 1, 0, 65536}, {row - 2, row + 2, 7, 90}};
            size_t dtype = random_below(FLOAT_DTYPES);
            const char *name = DTYPES[dtype].name;
            sb_shard shards[] = {{0, boxes[0], name, NULL, 2 * 65536 * DTYPES[dtype].size},
                                 {0, boxes[1], name, NULL, 4 * 83 * DTYPES[dtype].size}};
            assert_as_on_cpu(shards, 2, plan, row, (int)random_below((uint64_t)device_count), 0);
        }
        sb_plan_free(plan);
    }
}

static void masked_constants_in_every_dtype_at_every_address(void **state) {
    (void)state;
    sb_plan *plan = parse(
        "{'tensors':[{'name':'w','shape':[9,21],'init':'ones','parts':["
        "{'slice':'1:8,2:11','init':{'type':'sparse','sparsity':0.5,'exact':true,'init':'ones'}},"
        "{'slice':'4:,13:','init':{'type':'sparse','sparsity':0.5,'exact':false,'init':'ones'}}]}]"
        "}");
    sb_shard shards[COUNT(DTYPES)];
    for (size_t i = 0; i < COUNT(DTYPES); i++)
        shards[i] = (sb_shard){0, NULL, DTYPES[i].name, NULL, 9 * 21 * DTYPES[i].size};
    for (size_t shift = 0; shift < 16; shift++)
        assert_as_on_cpu(shards, COUNT(shards), plan, 5, 0, shift);
    sb_plan_free(plan);
}

/* One is larger than a chunk of the copy, and together they are more pieces than a chunk has. */
static void what_the_cpu_makes_is_copied(void **state) {
    (void)state;
    sb_plan *plan = parse("{'tensors':[{'name':'eye','shape':[2100,2100],'init':'identity'},"
                          "{'name':'q','shape':[30,20],'init':'orthogonal'},"
                          "{'name':'n','shape':[30,20],'init':" NORMAL "},"
                          "{'name':'p','shape':[30,20],'init':" NORMAL ",'parts':["
                          " {'slice':'3,1:3','init':{'type':'data','values':[1,2]}}]}]}");
    sb_shard shards[600] = {{0, NULL, "f64", NULL, 2100 * 2100 * 8}};
    for (size_t i = 1; i < COUNT(shards); i++)
        shards[i] = (sb_shard){1 + i % 3, NULL, "bf16", NULL, 30 * 20 * 2};
    assert_as_on_cpu(shards, COUNT(shards), plan, 5, 0, 1);
    sb_plan_free(plan);
}

/* 0.1 * 30 is just above 3 when it is rounded up, which would zero a fourth row. */
static void the_callers_rounding_mode_does_not_matter(void **state) {
    (void)state;
    sb_plan *plan = parse(one_tensor("[30,8]", "{'type':'sparse','sparsity':0.1,'init':'ones'}"));
    sb_shard shard = {0, NULL, NULL, NULL, 30 * 8 * 4};
    fesetround(FE_UPWARD);
    assert_as_on_cpu(&shard, 1, plan, 5, 0, 0);
    fesetround(FE_TONEAREST);
    sb_plan_free(plan);
}

int main(void) {
    device_count = count_devices();
    if (device_count == 0)
        return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_boxes_of_random_tensors),
        cmocka_unit_test(indices_where_the_counter_carries),
        cmocka_unit_test(masked_constants_in_every_dtype_at_every_address),
        cmocka_unit_test(what_the_cpu_makes_is_copied),
        cmocka_unit_test(the_callers_rounding_mode_does_not_matter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
