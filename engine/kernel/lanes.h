/* Vectors of LANES values, and the operations that C's operators do not give.

   Each lanes_*.h sets LANES, includes this file and defines the functions declared at its end.
   Each must round as IEEE 754 says, so that every target gives the same bits. */
#ifndef SB_LANES_H
#define SB_LANES_H

#include "engine/dtype/precision.h"

#include <stdbool.h>

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t uints __attribute__((vector_size(4 * LANES)));

/* Subtracting zero, unlike adding it, keeps a negative zero. */
SB_INLINE floats splat(float x) { return x - (floats){0}; }
SB_INLINE floats to_floats(ints a) { return __builtin_convertvector(a, floats); }
SB_INLINE ints to_ints(floats a) { return __builtin_convertvector(a, ints); }
SB_INLINE ints bits_of(floats a) { return (ints)a; }
SB_INLINE floats from_bits(ints a) { return (floats)a; }

/* All ones where a comparison holds. */
SB_INLINE uints ones_if(ints comparison) { return (uints)comparison; }

/* a < b ? yes : no */
SB_INLINE floats pick_below(floats a, floats b, floats yes, floats no) {
    ints mask = a < b;
    return from_bits((mask & bits_of(yes)) | (~mask & bits_of(no)));
}

SB_INLINE void store_f64(void *out, floats a) {
    typedef double doubles __attribute__((vector_size(8 * LANES), aligned(1), may_alias));
    *(doubles *)out = __builtin_convertvector(a, doubles);
}

/* a * b + c, rounded once. */
SB_INLINE floats fused(floats a, floats b, floats c);
SB_INLINE floats root(floats a);
/* a < low ? low : a > high ? high : a, to the sign of a zero. */
SB_INLINE floats clamp(floats a, floats low, floats high);
SB_INLINE bool any_below(floats a, floats b);
/* To nearest, ties to even. No value is NaN. */
SB_INLINE void store_f16(void *out, floats a);
/* Likewise. `are_normal` promises that no value is subnormal. */
SB_INLINE void store_bf16(void *out, floats a, floats b, bool are_normal);
/* Past the caches, where the CPU can. `out` is a multiple of 16, and a fence must follow. */
SB_INLINE void stream_f32(float *out, floats a);

#endif
