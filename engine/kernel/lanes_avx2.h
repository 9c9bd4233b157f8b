/* lanes.h on AVX2, FMA and F16C. */
#define LANES 8
#include "engine/kernel/lanes.h"

#include <immintrin.h>

SB_INLINE floats fused(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
SB_INLINE floats root(floats a) { return _mm256_sqrt_ps(a); }

/* Given equal operands, min and max return the second. */
SB_INLINE floats clamp(floats a, floats low, floats high) {
    return _mm256_min_ps(high, _mm256_max_ps(low, a));
}

/* The difference's sign is the answer, and Zen subtracts on units that the polynomial leaves
   idle. Neither operand is ever a negative zero. */
SB_INLINE bool any_below(floats a, floats b) { return _mm256_movemask_ps(a - b); }

SB_INLINE void store_f16(void *out, floats a) {
    _mm_storeu_si128(out, _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

SB_INLINE void stream_f32(float *out, floats a) {
    _mm_stream_ps(out, _mm256_castps256_ps128(a));
    _mm_stream_ps(out + 4, _mm256_extractf128_ps(a, 1));
}

/* The halves are parted first, so that one vector's work rounds both. A high half goes up if the
   low one has its top bit set, after 1 is taken from it where the high one is even. */
SB_INLINE void store_bf16(void *out, floats a, floats b, bool are_normal) {
    (void)are_normal;
    __m256i parting = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    __m256i first = _mm256_shuffle_epi8((__m256i)a, parting);
    __m256i second = _mm256_shuffle_epi8((__m256i)b, parting);
    __m256i high = _mm256_unpackhi_epi64(first, second);
    __m256i low = _mm256_subs_epu16(_mm256_unpacklo_epi64(first, second),
                                    _mm256_andnot_si256(high, _mm256_set1_epi16(1)));
    high = _mm256_sub_epi16(high, _mm256_cmpgt_epi16(_mm256_setzero_si256(), low));
    _mm256_storeu_si256(out, _mm256_permute4x64_epi64(high, _MM_SHUFFLE(3, 1, 2, 0)));
}
