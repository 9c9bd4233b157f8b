/* Functions of f64 with the same bits on every platform. Bounds, scales and views go through them
   on their way to a weight, so they cannot come from libm. docs/spec/stream.md specifies the order
   of every operation. This file is both C and CUDA, and a loop over its functions is vectorized. */
#ifndef SB_SCALAR_H
#define SB_SCALAR_H

#include "engine/dtype/precision.h"

#include <stdbool.h>

/* ln 2, and the same split so that a small multiple of the high part is exact. */
#define SB_LN2 0x1.62e42fefa39efp-1
#define SB_LN2_HIGH 0x1.62e42feep-1
#define SB_LN2_LOW 0x1.a39ef35793c76p-33

/* For a whole k from -1022 to 1023, which the sum leaves in the low bits. */
SB_INLINE double sb_two_to_the(double k) {
    return sb_f64_from_bits(sb_f64_bits(k + (0x1p52 + 1023)) << 52);
}

/* e^x, or e^x - 1, by Taylor's series about the nearest multiple of ln 2. */
SB_INLINE double sb_exp_series(double x, bool less_one) {
    x = x < -1000 ? -1000 : x;
    x = x > 1000 ? 1000 : x;
    double k = floor(x / SB_LN2 + 0.5);
    double r = (x - k * SB_LN2_HIGH) - k * SB_LN2_LOW;
    double sum = 1;
    SB_UNROLL for (int n = 14; n > 1; n--) {
        int twos = n & -n; /* halving is exact, so r / 3 also serves for r / 6 and r / 12 */
        int odd = n / twos;
        sum = 1 + sum * (r / odd / twos);
    }
    double half = floor(k / 2); /* 2^k itself may be no f64, and the first product is exact */
    double power = (1 + sum * r) * sb_two_to_the(half) * sb_two_to_the(k - half);
    if (!less_one)
        return power;
    return k == 0 ? sum * r : power - 1;
}

SB_INLINE double sb_exp(double x) { return sb_exp_series(x, false); }
SB_INLINE double sb_expm1(double x) { return sb_exp_series(x, true); }

/* For a finite x above 0. With x = m 2^k and m near 1, ln m is 2 atanh((m - 1) / (m + 1)). */
SB_INLINE double sb_log(double x) {
    bool is_subnormal = x < 0x1p-1022;
    uint64_t bits = sb_f64_bits(x * (is_subnormal ? 0x1p54 : 1));
    double m = sb_f64_from_bits(bits << 12 >> 12 | sb_f64_bits(1));
    double k = sb_f64_from_bits(bits >> 52 | sb_f64_bits(0x1p52)) - (0x1p52 + 1023);
    k += (m < 1.5 ? 0.0 : 1.0) - (is_subnormal ? 54.0 : 0.0);
    m *= m < 1.5 ? 1 : 0.5;
    double r = (m - 1) / (m + 1);
    double sum = 0;
    SB_UNROLL for (int n = 11; n >= 0; n--) sum = 1.0 / (2 * n + 1) + sum * (r * r);
    return k * SB_LN2_HIGH + (k * SB_LN2_LOW + 2 * r * sum);
}

/* For a finite x above -1. Kahan's ratio undoes the rounding of 1 + x. */
SB_INLINE double sb_log1p(double x) {
    double sum = 1 + x;
    return sum == 1 ? x : sb_log(sum) * (x / (sum - 1));
}

/* Within 2e-13 of the true value, relatively, for z above -16; exactly 0 from there down. */
double sb_normal_cdf(double z);

#endif
