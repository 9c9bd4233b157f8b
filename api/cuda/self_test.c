/* A few answers that a device must get right before it is used. */
#include "api/cuda/queue.h"

#include <stdlib.h>

#define TENSOR(name, init) "{\"name\":\"" name "\",\"shape\":[300,8589934592],\"init\":{" init "}}"
#define VIEW_OF_NORMAL "\"type\":\"view\",\"source\":\"normal\",\"sizes\":[300,8589934592],"
#define NORMAL "\"type\":\"normal\",\"std\":0.02"

/* Each formula and mask, and views. A row of the normal has about 20 values in its tails. */
/* clang-format off */
static const char LAYOUT[] = "{\"version\":1,\"dtype\":\"f32\",\"tensors\":["
    TENSOR("uniform", "\"type\":\"uniform\",\"bound\":1") ","
    TENSOR("clamped uniform", "\"type\":\"uniform\",\"low\":1,\"high\":1.0000004") ","
    TENSOR("normal", NORMAL) ","
    TENSOR("subnormal", "\"type\":\"normal\",\"std\":1e-39") ","
    TENSOR("truncated normal", "\"type\":\"truncated_normal\",\"std\":1e-4") ","
    TENSOR("far tail", "\"type\":\"truncated_normal\",\"std\":1,\"low\":5,\"high\":9") ","
    TENSOR("log-uniform", "\"type\":\"log_uniform\",\"low\":1e-9,\"high\":99") ","
    TENSOR("softplus", "\"type\":\"log_uniform\",\"low\":1e-3,\"high\":1,\"inverse_softplus\":true") ","
    TENSOR("mask", "\"type\":\"sparse\",\"sparsity\":0.3,\"exact\":false,\"init\":\"ones\"") ","
    TENSOR("exact mask", "\"type\":\"sparse\",\"sparsity\":0.3,\"exact\":true,\"init\":{" NORMAL "}") ","
    TENSOR("transposed", VIEW_OF_NORMAL "\"strides\":[1,300]") ","
    TENSOR("mapped", VIEW_OF_NORMAL "\"strides\":[0,1],\"map\":[\"exp\",{\"divide\":3},\"sqrt\",\"log\","
        "\"expm1\",{\"cast\":\"f64\"},\"log1p\",{\"scale\":-9},\"inverse_softplus\",\"reciprocal\"]")
    "]}";
/* clang-format on */

static const sb_dtype DTYPES[] = {SB_F32, SB_BF16, SB_F16, SB_F64};

/* Both are past index 2^32: whole pages on each side of a carry, and short rows at an odd address.
 */
static const struct {
    uint64_t box[4];
    size_t misalignment;
} PLACES[] = {{{1, 2, 257140, 267147}, 0}, {{3, 290, 5, 12}, 1}};

enum { SUBNORMAL = 3, TENSORS = 12 };
enum { SHARDS = TENSORS * SB_COUNT(DTYPES) * SB_COUNT(PLACES), SEED = 1, GAP = 32 };

typedef struct self_test {
    sb_plan *plan;
    sb_shard shards[SHARDS];
    size_t offsets[SHARDS], size;
} self_test;

static void lay_out(self_test *t) {
    for (size_t i = 0; i < SHARDS; i++) {
        sb_dtype wanted = DTYPES[i / TENSORS % SB_COUNT(DTYPES)];
        bool is_lost = i % TENSORS == SUBNORMAL && wanted == SB_F16; /* and so would be refused */
        const sb_dtype_traits *dtype = &sb_dtypes[is_lost ? SB_F32 : wanted];
        size_t place = i / TENSORS / SB_COUNT(DTYPES);
        const uint64_t *box = PLACES[place].box;
        uint64_t size = (box[1] - box[0]) * (box[3] - box[2]) * dtype->size;
        t->shards[i] = (sb_shard){i % TENSORS, box, dtype->name, NULL, size};
        t->offsets[i] = t->size + PLACES[place].misalignment;
        t->size += (size / GAP + 2) * GAP;
    }
}

static void point_at(self_test *t, uintptr_t memory) {
    for (size_t i = 0; i < SHARDS; i++)
        t->shards[i].out = (void *)(memory + t->offsets[i]); /* NOLINT(performance-no-int-to-ptr) */
}

/* `bytes` goes to the device first, so the gaps between the shards must come back as they were. */
static sb_status fill_on_device(char *bytes, self_test *t, sb_gpu_queue *queue, sb_error *error) {
    const sb_driver *driver = queue->gpu->driver;
    uint64_t memory;
    if (!driver->allocate(&memory, queue, t->size))
        return sb_gpu_status(&queue->fault, error);
    point_at(t, memory);
    sb_status status = driver->upload(queue, memory, bytes, t->size)
                           ? sb_queue_shards(queue, t->shards, SHARDS, t->plan, SEED, 1, error)
                           : sb_gpu_status(&queue->fault, error);
    /* Whatever failed, this waits for what was queued before its memory goes. */
    if (!driver->download(bytes, queue, memory, t->size) && status == SB_OK)
        status = sb_gpu_status(&queue->fault, error);
    driver->release(memory);
    return status;
}

static sb_status compare(char *expected, char *actual, self_test *t, sb_gpu_queue *queue,
                         sb_error *error) {
    SB_TRY(fill_on_device(actual, t, queue, error));
    point_at(t, (uintptr_t)expected);
    SB_TRY(sb_shards_fill(t->shards, SHARDS, t->plan, SEED, 1, error));
    for (size_t i = 0, start = 0, stop; i < SHARDS; i++, start = stop) {
        stop = i + 1 < SHARDS ? t->offsets[i + 1] : t->size;
        if (memcmp(expected + start, actual + start, stop - start) != 0)
            return SB_FAIL(error, SB_MISMATCH, NULL,
                           "%s does not give the CPU's bits for the self-test \"%s\" in %s",
                           SB_SHOW(queue->gpu->name),
                           sb_tensor_describe(t->plan, t->shards[i].tensor).name,
                           t->shards[i].dtype);
    }
    return SB_OK;
}

sb_status sb_gpu_self_test(sb_gpu_queue *queue, sb_error *error) {
    self_test t = {0};
    SB_TRY(sb_plan_parse(&t.plan, LAYOUT, strlen(LAYOUT), error));
    lay_out(&t);
    char *both = malloc(2 * t.size);
    sb_status status =
        both ? compare(memset(both, 0xA5, 2 * t.size), both + t.size, &t, queue, error)
             : SB_FAIL_MEMORY(error);
    free(both);
    sb_plan_free(t.plan);
    return status;
}
