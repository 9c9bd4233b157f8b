/* lanes.h on AArch64's NEON. */
#define LANES 4
#include "engine/kernel/lanes.h"

#include <arm_neon.h>

SB_INLINE floats fused(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
SB_INLINE floats root(floats a) { return vsqrtq_f32(a); }

/* Not FMIN and FMAX, which tell the two zeros apart. */
SB_INLINE floats clamp(floats a, floats low, floats high) {
    return pick_below(a, low, low, pick_below(high, a, high, a));
}

SB_INLINE bool any_below(floats a, floats b) { return vmaxvq_u32(vcltq_f32(a, b)); }

SB_INLINE void store_f16(void *out, floats a) {
    vst1_u8(out, vreinterpret_u8_f16(vcvt_f16_f32(a)));
}

SB_INLINE void stream_f32(float *out, floats a) { memcpy(out, &a, sizeof a); }

SB_INLINE void store_bf16(void *out, floats a, floats b, bool are_normal) {
    (void)are_normal;
    uints first = SB_BF16_ROUND((uints)a);
    uints second = SB_BF16_ROUND((uints)b);
    vst1q_u8(out, vreinterpretq_u8_u16(vuzp2q_u16((uint16x8_t)first, (uint16x8_t)second)));
}
