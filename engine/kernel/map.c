/* A view's map, on a block at a time. Compiled once for each ISA: the operation and the precisions
   are constants in each loop, which the compiler vectorizes, in f32 where that gives the same bits.
 */
#include "engine/kernel/kernel.h"

enum { BLOCK = 512 };

SB_INLINE void apply(void *out, sb_precision to, const void *in, sb_precision from,
                     sb_operation operation, sb_typed_step step, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        sb_precision_store(to, out, i,
                           sb_step_result(operation, step, sb_precision_load(from, in, i)));
}

SB_INLINE void cast_from(void *out, sb_precision to, const void *in, sb_precision from,
                         size_t count) {
#define TO(precision) apply(out, precision, in, from, SB_STEP_CAST, (sb_typed_step){0}, count)
    switch (to) { SB_EACH_PRECISION(TO); }
}

static void cast(void *out, sb_precision to, const void *in, sb_precision from, size_t count) {
#define FROM(precision) cast_from(out, to, in, precision, count)
    switch (from) { SB_EACH_PRECISION(FROM); }
}

SB_INLINE void compute_in(void *out, sb_precision precision, const void *in, sb_typed_step given,
                          size_t count) {
    /* The numbers are rounded already, but now the compiler knows it. */
    sb_typed_step step = {given.operation, precision, sb_precision_round(precision, given.a),
                          sb_precision_round(precision, given.b)};
#define COMPUTE(operation, name, parameter_count)                                                  \
    case operation: apply(out, precision, in, precision, operation, step, count); break;
    switch (step.operation) { SB_EACH_OPERATION(COMPUTE) }
}

static void compute(void *out, const void *in, sb_typed_step step, size_t count) {
    if (step.precision == SB_DOUBLE)
        compute_in(out, SB_DOUBLE, in, step, count);
    else
        compute_in(out, SB_SINGLE, in, step, count);
}

/* A number is rounded to 16 bits by way of f32, so those use its loops, but for the one operation
   that also rounds halfway. */
static void take_step(void *out, const void *in, sb_precision from, sb_typed_step step,
                      size_t count) {
    _Alignas(64) float singles[BLOCK];
    if (step.operation == SB_STEP_CAST) {
        cast(out, step.precision, in, from, count);
    } else if (from == SB_DOUBLE || from == SB_SINGLE) {
        compute(out, in, step, count);
    } else if (step.operation == SB_STEP_INVERSE_SOFTPLUS) {
        apply(out, from, in, from, SB_STEP_INVERSE_SOFTPLUS, step, count);
    } else {
        cast(singles, SB_SINGLE, in, from, count);
        compute(singles, singles, step, count);
        cast(out, from, singles, SB_SINGLE, count);
    }
}

static void map_block(void *out, const sb_map *map, const void *in, size_t count) {
    _Alignas(64) char blocks[2][BLOCK * SB_LARGEST_ELEMENT];
    sb_precision precision = map->from;
    for (size_t i = 0; i < map->step_count; i++) {
        sb_typed_step step = map->steps[i];
        void *results = i + 1 == map->step_count && step.precision == map->to ? out : blocks[i % 2];
        take_step(results, in, precision, step, count);
        in = results;
        precision = step.precision;
    }
    if (in != out)
        cast(out, map->to, in, precision, count);
}

sb_map_fn SB_ISA_SYMBOL;

void SB_ISA_SYMBOL(void *out, const sb_map *map, const void *in, size_t count) {
    for (size_t done = 0; done < count; done += BLOCK)
        map_block((char *)out + done * sb_precision_size(map->to), map,
                  (const char *)in + done * sb_precision_size(map->from),
                  sb_least(count - done, BLOCK));
}
