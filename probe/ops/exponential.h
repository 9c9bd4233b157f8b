/* e^x and the functions made of it, without a branch or a call, so that their loops vectorise. Each
   is within a few roundings of f32, and a NaN stays one. */
#ifndef SB_EXPONENTIAL_H
#define SB_EXPONENTIAL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define SB_POINTWISE __attribute__((always_inline)) static inline

/* e^x is power * (1 + rest). */
typedef struct sb_exp_parts {
    float power, rest;
} sb_exp_parts;

/* Cody and Waite's reduction, and then Taylor's series. The power is 0 at the lower bound. */
SB_POINTWISE sb_exp_parts sb_exp_split(float x) {
    const float ROUNDER = 0x1.8p23F; /* leaves the nearest integer in the low bits */
    x = x < -88 ? -88 : x;
    x = x > 88 ? 88 : x;
    float shifted = x * 1.44269504F + ROUNDER;
    float n = shifted - ROUNDER;
    float r = x - n * 0.693359375F + n * 2.12194440e-4F;
    float square = r * r; /* in pairs of terms, so that fewer steps wait for each other */
    float tail = 1 / 24.F + r * (1 / 120.F) + square * (1 / 720.F + r * (1 / 5040.F));
    sb_exp_parts out = {.rest = r + square * (0.5F + r * (1 / 6.F)) + square * square * tail};
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&out.power, &bits, sizeof bits);
    return out;
}

SB_POINTWISE float sb_expf(float x) {
    sb_exp_parts e = sb_exp_split(x);
    return e.power * (1 + e.rest);
}

SB_POINTWISE float sb_expm1f(float x) {
    sb_exp_parts e = sb_exp_split(x);
    return e.power * e.rest + (e.power - 1);
}

SB_POINTWISE float sb_sigmoid(float x) { return 1 / (1 + sb_expf(-x)); }

/* Through e^2x - 1, so that a vanishing signal keeps its digits, as does a distance from 1. */
SB_POINTWISE float sb_tanhf(float x) {
    float e = sb_expm1f(2 * fabsf(x));
    float part = (e > 1 ? 2 : e) / (e + 2);
    return copysignf(e > 1 ? 1 - part : part, x);
}

#endif
