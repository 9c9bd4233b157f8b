#include "probe/ops/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Columns that are followed down the rows together, with their sums in the first-level cache. */
enum { STRIP = 1024, NARROW_STRIP = 256, ROWS = 4 /* at a time */ };

/* The bits of magnitudes, which sort as the magnitudes do. */
enum { F16_FLUSH = 0x33000000, F16_OVERFLOW = 0x477FF000, NONFINITE = 0x7F800000 };

typedef int32_t __attribute__((may_alias)) bits;

/* A column's mean counts from the very first value, and its values from its own first. So equal
   values have a variance of exactly 0, and a large mean costs no digits. */
typedef struct part {
    double means, squared_means, variances;
    int32_t least, greatest; /* as sortable gives them */
    uint64_t nonfinite, f16_overflow, f16_flush;
} part;

typedef struct summarising {
    sb_array rows;
    size_t stride, strip;
    part parts[SB_MOST_CHUNKS];
} summarising;

/* Between a float's bits and an integer that sorts as the float does, either way. */
static inline int32_t sortable(int32_t word) { return word ^ (word < 0 ? INT32_MAX : 0); }

static float value_of(int32_t sorted) {
    int32_t word = sortable(sorted);
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

SB_VECTORIZED static void classify(part *out, const bits *words, size_t count) {
    int32_t least = out->least;
    int32_t greatest = out->greatest;
    uint32_t smallest = UINT32_MAX; /* less 1, so that a zero does not count */
#pragma omp simd reduction(min : least, smallest) reduction(max : greatest)
    for (size_t i = 0; i < count; i++) {
        int32_t sorted = sortable(words[i]);
        uint32_t size = (uint32_t)(words[i] & INT32_MAX) - 1;
        least = sorted < least ? sorted : least;
        greatest = sorted > greatest ? sorted : greatest;
        smallest = size < smallest ? size : smallest;
    }
    out->least = least;
    out->greatest = greatest;
    if (smallest >= F16_FLUSH && greatest < F16_OVERFLOW && ~least < F16_OVERFLOW)
        return;
    uint32_t nonfinite = 0;
    uint32_t overflow = 0;
    uint32_t flush = 0;
#pragma omp simd reduction(+ : nonfinite, overflow, flush)
    for (size_t i = 0; i < count; i++) {
        int32_t size = words[i] & INT32_MAX;
        nonfinite += size >= NONFINITE;
        overflow += (uint32_t)(size - F16_OVERFLOW) <= NONFINITE - F16_OVERFLOW;
        flush += (uint32_t)(size - 1) < F16_FLUSH;
    }
    out->nonfinite += nonfinite;
    out->f16_overflow += overflow;
    out->f16_flush += flush;
}

SB_VECTORIZED static void summarise_strip(part *out, const summarising *s, size_t column,
                                          size_t width) {
    const sb_array *rows = &s->rows;
    double firsts[STRIP];
    double sums[STRIP];
    double squares[STRIP];
    const float *values = rows->values + column;
    for (size_t i = 0; i < width; i++) {
        firsts[i] = values[i];
        sums[i] = squares[i] = 0;
    }
    for (size_t row = 0; row < rows->count; row += ROWS) {
        size_t count = sb_least(ROWS, rows->count - row);
        const float *x[ROWS]; /* past the end they are the first row, which adds nothing */
        for (size_t k = 0; k < ROWS; k++)
            x[k] = values + (k < count ? row + k : 0) * s->stride;
#pragma omp simd
        for (size_t i = 0; i < width; i++) {
            double a = x[0][i] - firsts[i];
            double b = x[1][i] - firsts[i];
            double c = x[2][i] - firsts[i];
            double d = x[3][i] - firsts[i];
            sums[i] += a + b + (c + d);
            squares[i] += a * a + b * b + (c * c + d * d);
        }
        size_t together = width == s->stride ? count : 1;
        for (size_t k = 0; k < count; k += together)
            classify(out, (const bits *)x[k], together * width);
    }
    double per_row = 1 / (double)rows->count;
    part sum = *out;
    for (size_t i = 0; i < width; i++) {
        double offset = sums[i] * per_row;
        double mean = firsts[i] - rows->values[0] + offset;
        sum.means += mean;
        sum.squared_means += mean * mean;
        sum.variances += squares[i] * per_row - offset * offset;
    }
    *out = sum;
}

static void summarise_strips(void *context, sb_loop_chunk chunk) {
    summarising *s = context;
    part sum = {.least = INT32_MAX, .greatest = INT32_MIN};
    for (size_t column = chunk.begin * s->strip; column < chunk.end * s->strip; column += s->strip)
        summarise_strip(&sum, s, column, sb_least(s->strip, s->rows.width - column));
    s->parts[chunk.index] = sum;
}

sb_moments sb_summarise_apart(sb_team *team, sb_array rows, size_t stride) {
    summarising s = {
        .rows = rows, .stride = stride, .strip = rows.width > 4 * STRIP ? STRIP : NARROW_STRIP};
    size_t strips = sb_divide_up(rows.width, s.strip);
    sb_team_split(team, strips, rows.count * s.strip, summarise_strips, &s);
    part all = s.parts[0];
    for (size_t i = 1; i < sb_chunk_count(strips, rows.count * s.strip); i++) {
        const part *p = &s.parts[i];
        all.means += p->means;
        all.squared_means += p->squared_means;
        all.variances += p->variances;
        all.least = p->least < all.least ? p->least : all.least;
        all.greatest = p->greatest > all.greatest ? p->greatest : all.greatest;
        all.nonfinite += p->nonfinite;
        all.f16_overflow += p->f16_overflow;
        all.f16_flush += p->f16_flush;
    }
    sb_moments out = {NAN, NAN, NAN, NAN, NAN, all.nonfinite, all.f16_overflow, all.f16_flush};
    if (all.nonfinite || !sb_team_goes_on(team))
        return out;
    double width = (double)rows.width;
    double offset = all.means / width;
    out.mean = rows.values[0] + offset;
    out.column_variance = fmax(0, all.variances / width);
    out.variance = out.column_variance + fmax(0, all.squared_means / width - offset * offset);
    out.least = value_of(all.least) + 0.0;
    out.greatest = value_of(all.greatest) + 0.0;
    return out;
}

/* Bins are found in vectors, and counted in pairs, which halves the counting. */
enum { BATCH = 1024, PAIR_COUNT = SB_BIN_COUNT * SB_BIN_COUNT, TALLIES = 4 };

typedef struct binning {
    const float *values;
    float shrink, least, scale; /* a bin is (value * shrink - least) * scale */
    _Atomic uint64_t counts[SB_BIN_COUNT];
} binning;

static inline int32_t bin_of(float value, float shrink, float least, float scale) {
    int32_t bin = (int32_t)((value * shrink - least) * scale);
    bin = bin > 0 ? bin : 0;
    return bin < SB_BIN_COUNT - 1 ? bin : SB_BIN_COUNT - 1;
}

SB_VECTORIZED static void bin_chunk(void *context, sb_loop_chunk chunk) {
    binning *b = context;
    float shrink = b->shrink;
    float least = b->least;
    float scale = b->scale;
    /* Taking turns, so that a run of equal values does not wait on one count. */
    uint32_t tallies[TALLIES][PAIR_COUNT + 16] = {{0}};
    uint64_t counts[SB_BIN_COUNT] = {0};
    size_t at = chunk.begin;
    for (; at + 2 * BATCH <= chunk.end; at += 2 * BATCH) {
        const float *x = b->values + at;
        int32_t pairs[BATCH];
#pragma omp simd
        for (size_t i = 0; i < BATCH; i++)
            pairs[i] = bin_of(x[i], shrink, least, scale) * SB_BIN_COUNT +
                       bin_of(x[BATCH + i], shrink, least, scale);
        for (size_t i = 0; i < BATCH; i += TALLIES)
#pragma GCC unroll 4
            for (size_t turn = 0; turn < TALLIES; turn++)
                tallies[turn][pairs[i + turn]]++;
    }
    for (size_t pair = 0; at > chunk.begin && pair < PAIR_COUNT; pair++) {
        uint64_t count = 0;
        for (size_t turn = 0; turn < TALLIES; turn++)
            count += tallies[turn][pair];
        counts[pair / SB_BIN_COUNT] += count;
        counts[pair % SB_BIN_COUNT] += count;
    }
    for (; at < chunk.end; at++)
        counts[bin_of(b->values[at], shrink, least, scale)]++;
    for (size_t bin = 0; bin < SB_BIN_COUNT; bin++)
        b->counts[bin] += counts[bin];
}

void sb_count_bins(sb_team *team, uint64_t out[SB_BIN_COUNT], sb_array rows,
                   const sb_moments *summary) {
    /* A power of two keeps the range, and the scale, well inside what f32 holds. */
    double range = summary->greatest - summary->least;
    double shrink = range > 1 ? 0x1p-32 : 0x1p32;
    binning b = {.values = rows.values};
    if (range > 0) {
        b.shrink = (float)shrink;
        b.least = (float)(summary->least * shrink);
        b.scale = (float)(SB_BIN_COUNT / (range * shrink));
    }
    sb_team_split(team, rows.count * rows.width, 1, bin_chunk, &b);
    for (size_t bin = 0; bin < SB_BIN_COUNT; bin++)
        out[bin] = b.counts[bin];
}

typedef struct bounds {
    const float *values;
    float low, high;
    _Atomic uint64_t outside;
} bounds;

SB_VECTORIZED static void count_chunk(void *context, sb_loop_chunk chunk) {
    bounds *b = context;
    const float *x = b->values;
    float low = b->low;
    float high = b->high;
    uint32_t count = 0;
#pragma omp simd reduction(+ : count)
    for (size_t i = chunk.begin; i < chunk.end; i++)
        count += (uint32_t)((x[i] < low) | (x[i] > high));
    b->outside += count;
}

uint64_t sb_count_outside(sb_team *team, sb_array rows, float low, float high) {
    bounds b = {rows.values, low, high, 0};
    sb_team_split(team, rows.count * rows.width, 1, count_chunk, &b);
    return b.outside;
}
