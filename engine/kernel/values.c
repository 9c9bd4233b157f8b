/* Turns words into values of any float dtype. Compiled once for each lanes_*.h.

   `formula` and `precision` are constants wherever the inline functions land, so each pair gets a
   loop of its own with no test inside. */
#include "engine/kernel/kernel.h"

#include SB_ISA_HEADER

#include "engine/kernel/formula.h"
#include "support/error.h"

enum { STEP = 2 * LANES, CACHE_LINE = 64 };
_Static_assert(2 * STEP <= SB_SPARE_WORDS, "the loop reads ahead");

/* Two vectors make a step, because two of f32 pack into one of bf16. */
typedef struct step {
    floats first, second;
} step;

SB_INLINE ints load(const uint32_t *words) {
    ints vector;
    memcpy(&vector, words, sizeof vector);
    return vector;
}

SB_INLINE step positions(const uint32_t *words, const sb_draw *draw, sb_formula formula) {
    return (step){position_of(load(words), draw, formula),
                  position_of(load(words + LANES), draw, formula)};
}

SB_INLINE step standard_values(const uint32_t *words, step y, const sb_draw *draw,
                               sb_formula formula) {
    return (step){standard_value(load(words), y.first, draw, formula),
                  standard_value(load(words + LANES), y.second, draw, formula)};
}

/* Whether no value can be subnormal. A position is at least 2^-32. If a fused multiply-add's
   addend is at least 2^-30, its result is 0 or at least 2^-79. A quantile is larger than its
   position. So these bounds leave each value 0 or at least 2^-109. */
SB_INLINE bool stays_normal(const sb_draw *draw, sb_formula formula) {
    const float terms[] = {draw->scale, draw->shift, draw->low,
                           draw->high,  draw->mass,  draw->middle};
    bool stays = formula == SB_FORMULA_LINEAR || formula == SB_FORMULA_CLAMPED_LINEAR ||
                 formula == SB_FORMULA_QUANTILE || formula == SB_FORMULA_WINDOWED_QUANTILE;
    SB_UNROLL for (size_t i = 0; i < SB_COUNT(terms); i++) {
        stays &= terms[i] == 0 || __builtin_fabsf(terms[i]) >= 0x1p-30F;
    }
    return stays;
}

SB_INLINE void store(char *out, sb_precision precision, bool are_normal, step z,
                     const sb_draw *draw, sb_formula formula) {
    floats first = final_value(z.first, draw, formula);
    floats second = final_value(z.second, draw, formula);
    switch (precision) {
    case SB_DOUBLE:
        store_f64(out, first);
        store_f64(out + LANES * sizeof(double), second);
        break;
    case SB_SINGLE:
        memcpy(out, &first, sizeof first);
        memcpy(out + sizeof first, &second, sizeof second);
        break;
    case SB_HALF:
        store_f16(out, first);
        store_f16(out + LANES * sizeof(uint16_t), second);
        break;
    case SB_BFLOAT: store_bf16(out, first, second, are_normal); break;
    }
}

/* Each turn does a different stage of three steps. One step's whole chain is too long for the CPU
   to overlap with the next. The draw is a copy, which no store to `out` can alias. */
SB_INLINE void convert(char *out, sb_precision precision, sb_draw draw, sb_formula formula,
                       const uint32_t *words, size_t count) {
    size_t size = sb_precision_size(precision);
    bool are_normal = stays_normal(&draw, formula);
    step z = standard_values(words, positions(words, &draw, formula), &draw, formula);
    step y = positions(words + STEP, &draw, formula);
    for (; count > STEP; count -= STEP, out += STEP * size) {
        /* The next page's lines arrive while its words are being made. */
        SB_UNROLL for (size_t line = 0; line < STEP * size; line += CACHE_LINE) {
            __builtin_prefetch(out + SB_PAGE_WORDS * size + line, 1);
        }
        /* Rounding to 16 bits waits for the division, so it comes when that has had longest. */
        if (size > 2)
            store(out, precision, are_normal, z, &draw, formula);
        words += STEP;
        step next_y = positions(words + STEP, &draw, formula);
        step next_z = standard_values(words, y, &draw, formula);
        if (size == 2)
            store(out, precision, are_normal, z, &draw, formula);
        y = next_y;
        z = next_z;
    }
    char last[STEP * SB_LARGEST_ELEMENT];
    store(last, precision, are_normal, z, &draw, formula);
    memcpy(out, last, count * size);
}

/* A function for each, or an unoptimised build would put all their vectors in one huge frame. */
#define CONVERT(precision) convert(out, precision, *draw, formula, words, count)
#define CONVERTER(name)                                                                            \
    __attribute__((noinline)) static void convert_##name(void *out, sb_precision precision,        \
                                                         const sb_draw *draw,                      \
                                                         const uint32_t *words, size_t count) {    \
        const sb_formula formula = name;                                                           \
        switch (precision) { SB_EACH_PRECISION(CONVERT); }                                         \
    }
SB_EACH_FORMULA(CONVERTER)

SB_INLINE size_t stream_by(float *out, sb_draw draw, sb_formula formula, const uint32_t *words,
                           size_t count) {
    size_t done = 0;
    for (; done + LANES <= count; done += LANES)
        stream_f32(out + done,
                   final_value(position_of(load(words + done), &draw, formula), &draw, formula));
    return done;
}

/* Stores what it can past the caches, and returns how many. Only a uniform is quick enough to wait
   for memory, and the other formulas lose by these stores. */
static size_t stream(float *out, const sb_draw *draw, const uint32_t *words, size_t count) {
    if (draw->formula == SB_FORMULA_LINEAR)
        return stream_by(out, *draw, SB_FORMULA_LINEAR, words, count);
    if (draw->formula == SB_FORMULA_CLAMPED_LINEAR)
        return stream_by(out, *draw, SB_FORMULA_CLAMPED_LINEAR, words, count);
    return 0;
}

sb_values_fn SB_ISA_SYMBOL;

void SB_ISA_SYMBOL(void *out, sb_dtype dtype, const sb_draw *draw, const uint32_t *words,
                   size_t count) {
    sb_precision precision = sb_dtypes[dtype].precision;
    if (draw->skips_cache && precision == SB_SINGLE && (uintptr_t)out % 16 == 0) {
        size_t done = stream(out, draw, words, count);
        if (done == count)
            return;
        out = (float *)out + done;
        words += done;
        count -= done;
    }
#define CASE(name)                                                                                 \
    case name: convert_##name(out, precision, draw, words, count); break;
    switch (draw->formula) { SB_EACH_FORMULA(CASE) }
}
