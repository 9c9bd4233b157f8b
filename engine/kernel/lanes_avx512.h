/* lanes.h on AVX-512 F and BW. */
#define LANES 16
#include "engine/kernel/lanes.h"

#include <immintrin.h>

SB_INLINE floats fused(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
SB_INLINE floats root(floats a) { return _mm512_sqrt_ps(a); }

/* Given equal operands, min and max return the second. */
SB_INLINE floats clamp(floats a, floats low, floats high) {
    return _mm512_min_ps(high, _mm512_max_ps(low, a));
}

SB_INLINE bool any_below(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }

SB_INLINE void store_f16(void *out, floats a) {
    _mm256_storeu_si256(out, _mm512_maskz_cvtps_ph(0xFFFF, a, _MM_FROUND_TO_NEAREST_INT));
}

SB_INLINE void stream_f32(float *out, floats a) {
    _mm_stream_ps(out, _mm512_castps512_ps128(a));
    _mm_stream_ps(out + 4, _mm512_extractf32x4_ps(a, 1));
    _mm_stream_ps(out + 8, _mm512_extractf32x4_ps(a, 2));
    _mm_stream_ps(out + 12, _mm512_extractf32x4_ps(a, 3));
}

/* The halves are parted first, so that one vector's work rounds both. A high half goes up if the
   low one is past the middle, where an odd high half tips a tie. */
SB_INLINE __m512i round_bf16(floats a, floats b) {
    const uints pairs = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    __m512i even = (__m512i)(pairs * 0x40004 + 0x20000); /* 0, 2, 4, ... in 16 bits */
    __m512i one = _mm512_set1_epi16(1);
    __m512i low = _mm512_permutex2var_epi16((__m512i)a, even, (__m512i)b);
    __m512i high = _mm512_permutex2var_epi16((__m512i)a, even | one, (__m512i)b);
    __mmask32 is_past = _mm512_cmpgt_epu16_mask(low | (high & one), _mm512_set1_epi16(INT16_MIN));
    return _mm512_mask_add_epi16(high, is_past, high, one);
}

/* The CPU's own conversion flushes subnormals. Its intrinsic would need a build of its own. */
SB_INLINE void store_bf16(void *out, floats a, floats b, bool are_normal) {
    __m512i rounded;
    if (are_normal && __builtin_cpu_supports("avx512bf16"))
        __asm__ volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(a), "v"(b));
    else
        rounded = round_bf16(a, b);
    _mm512_storeu_si512(out, rounded);
}
