/* lanes.h without intrinsics. */
#define LANES 4
#include "engine/kernel/lanes.h"

#include <float.h>
#include <math.h>

#ifdef FP_FAST_FMAF
SB_INLINE float fused_lane(float a, float b, float c) { return fmaf(a, b, c); }
#else
/* Without the instruction, fmaf is slow. The product is exact in a double, so rounding the sum
   twice goes wrong only if the first rounding lands midway between two floats. */
SB_INLINE float fused_lane(float a, float b, float c) {
    double sum = (double)a * b + c;
    bool may_be_midway = (sb_f64_bits(sum) & 0x1FFFFFFF) == 0x10000000 || fabs(sum) < FLT_MIN;
    return may_be_midway ? fmaf(a, b, c) : (float)sum;
}
#endif

SB_INLINE floats fused(floats a, floats b, floats c) {
    return (floats){fused_lane(a[0], b[0], c[0]), fused_lane(a[1], b[1], c[1]),
                    fused_lane(a[2], b[2], c[2]), fused_lane(a[3], b[3], c[3])};
}

SB_INLINE floats root(floats a) {
    return (floats){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])};
}

SB_INLINE floats clamp(floats a, floats low, floats high) {
    return pick_below(a, low, low, pick_below(high, a, high, a));
}

SB_INLINE bool any_below(floats a, floats b) {
    ints mask = a < b;
    return mask[0] | mask[1] | mask[2] | mask[3];
}

SB_INLINE void store_f16(void *out, floats a) {
    uint16_t halves[LANES];
    for (int i = 0; i < LANES; i++)
        halves[i] = sb_f16_round(a[i]);
    memcpy(out, halves, sizeof halves);
}

SB_INLINE void stream_f32(float *out, floats a) { memcpy(out, &a, sizeof a); }

SB_INLINE void store_bf16(void *out, floats a, floats b, bool are_normal) {
    (void)are_normal;
    uints first = SB_BF16_ROUND((uints)a);
    uints second = SB_BF16_ROUND((uints)b);
    uint16_t halves[2 * LANES];
    for (int i = 0; i < LANES; i++) {
        halves[i] = (uint16_t)(first[i] >> 16);
        halves[LANES + i] = (uint16_t)(second[i] >> 16);
    }
    memcpy(out, halves, sizeof halves);
}
