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

SB_INLINE void store_bf16(void *out, floats a, floats b) {
    uints first = SB_BF16_ROUND((uints)a);
    uints second = SB_BF16_ROUND((uints)b);
    __m512i packed = _mm512_packus_epi32((__m512i)(first >> 16), (__m512i)(second >> 16));
    __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
    _mm512_storeu_si512(out, _mm512_permutexvar_epi64(order, packed));
}
