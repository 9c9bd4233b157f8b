#include "pass.h"

#include SB_ISA_HEADER

#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* The next 2 * LANES elements of a dtype that f32 holds, in any order. */
SB_INLINE void load(floats out[2], sb_dtype dtype, const char *at) {
    uints pairs;
    memcpy(&pairs, at, sizeof pairs);
    if (dtype == SB_F32) {
        out[0] = (floats)pairs;
        memcpy(&out[1], at + sizeof pairs, sizeof pairs);
    } else if (dtype == SB_BF16) {
        out[0] = (floats)(pairs << 16);
        out[1] = (floats)(pairs & 0xFFFF0000);
    } else {
        out[0] = load_f16((const void *)at);
        out[1] = load_f16((const void *)(at + sizeof pairs / 2));
    }
}

/* Each square is exact in f64, so the sums lose next to nothing. */
SB_INLINE sb_sums add_up_floats(sb_dtype dtype, size_t size, const char *at, size_t count) {
    doubles sums[4] = {0};
    doubles squares[4] = {0};
    floats min = INFINITY - (floats){0};
    floats max = -min;
    uints zeros = {0};
    for (const char *end = at + count * size; at < end; at += 2 * LANES * size) {
        floats x[2];
        load(x, dtype, at);
        min = lesser(min, lesser(x[0], x[1]));
        max = greater(max, greater(x[0], x[1]));
        zeros -= (uints)((x[0] == 0) + (x[1] == 0));
        const doubles wide[4] = {low_half(x[0]), high_half(x[0]), low_half(x[1]), high_half(x[1])};
        SB_UNROLL
        for (size_t i = 0; i < 4; i++) {
            sums[i] += wide[i];
            squares[i] = add_square(squares[i], wide[i]);
        }
    }
    doubles sum = sums[0] + sums[1] + sums[2] + sums[3];
    doubles square = squares[0] + squares[1] + squares[2] + squares[3];
    sb_sums total = {.min = INFINITY, .max = -INFINITY};
    for (size_t lane = 0; lane < LANES; lane++) {
        total.sum += lane < LANES / 2 ? sum[lane] : 0;
        total.squares += lane < LANES / 2 ? square[lane] : 0;
        total.min = min[lane] < total.min ? min[lane] : total.min;
        total.max = max[lane] > total.max ? max[lane] : total.max;
        total.zero_count += zeros[lane];
    }
    return total;
}

SB_INLINE double element(sb_dtype dtype, const void *elements, size_t i) {
    switch (dtype) {
    case SB_I64: return (double)((const int64_t *)elements)[i];
    case SB_I32: return ((const int32_t *)elements)[i];
    case SB_I16: return ((const int16_t *)elements)[i];
    case SB_U64: return (double)((const uint64_t *)elements)[i];
    case SB_U32: return ((const uint32_t *)elements)[i];
    case SB_U16: return ((const uint16_t *)elements)[i];
    default: return ((const double *)elements)[i];
    }
}

/* The rarer dtypes are left to the compiler. */
SB_INLINE sb_sums add_up_others(sb_dtype dtype, const void *elements, size_t count) {
    double sum = 0;
    double squares = 0;
    double zeros = 0;
    double min = INFINITY;
    double max = -INFINITY;
#pragma omp simd reduction(+ : sum, squares, zeros) reduction(min : min) reduction(max : max)
    for (size_t i = 0; i < count; i++) {
        double x = element(dtype, elements, i);
        sum += x;
        squares += x * x;
        zeros += x == 0;
        min = x < min ? x : min;
        max = x > max ? x : max;
    }
    return (sb_sums){sum, squares, min, max, (uint64_t)zeros};
}

static sb_sums add_up(sb_dtype dtype, const void *elements, size_t count) {
    switch (dtype) {
    case SB_F32: return add_up_floats(SB_F32, 4, elements, count);
    case SB_F16: return add_up_floats(SB_F16, 2, elements, count);
    case SB_BF16: return add_up_floats(SB_BF16, 2, elements, count);
    case SB_I64: return add_up_others(SB_I64, elements, count);
    case SB_I32: return add_up_others(SB_I32, elements, count);
    case SB_I16: return add_up_others(SB_I16, elements, count);
    case SB_U64: return add_up_others(SB_U64, elements, count);
    case SB_U32: return add_up_others(SB_U32, elements, count);
    case SB_U16: return add_up_others(SB_U16, elements, count);
    default: return add_up_others(SB_F64, elements, count);
    }
}

static sb_digest digest(const void *bytes, size_t length) {
    XXH128_canonical_t canonical;
    sb_digest result;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes, length));
    memcpy(&result, &canonical, sizeof result);
    return result;
}

const sb_pass SB_ISA_SYMBOL = {add_up, digest};
