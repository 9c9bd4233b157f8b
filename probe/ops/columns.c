#include "probe/ops/measure.h"

#include <stdlib.h>
#include <string.h>

enum { STRIP = 1024 };

typedef struct summing {
    sb_array rows;
    size_t strips, bands;
    float *out; /* a row for each band */
} summing;

SB_VECTORIZED static void sum_tiles(void *context, sb_loop_chunk chunk) {
    const summing *s = context;
    for (size_t tile = chunk.begin; tile < chunk.end; tile++) {
        sb_loop_chunk band = sb_chunk_of(s->rows.count, tile / s->strips, s->bands);
        size_t column = tile % s->strips * STRIP;
        size_t width = sb_least(STRIP, s->rows.width - column);
        double sums[STRIP] = {0};
        for (size_t row = band.begin; row < band.end; row++) {
            const float *x = s->rows.values + row * s->rows.width + column;
#pragma omp simd
            for (size_t i = 0; i < width; i++)
                sums[i] += x[i];
        }
        for (size_t i = 0; i < width; i++)
            s->out[band.index * s->rows.width + column + i] = (float)sums[i];
    }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the chunks write to it
static void sum_bands(sb_team *team, float *out, sb_array rows, size_t bands) {
    summing s = {rows, sb_divide_up(rows.width, STRIP), bands, out};
    sb_team_split(team, s.strips * bands, rows.count / bands * sb_least(STRIP, rows.width),
                  sum_tiles, &s);
}

/* A narrow matrix has too few strips to split, so its rows are first summed in bands. */
void sb_sum_rows(sb_team *team, float *out, const float *values, size_t count, size_t width) {
    sb_array rows = {values, count, width};
    size_t bands = width <= STRIP ? sb_chunk_count(count, width) : 1;
    float *parts = bands > 1 ? sb_team_allocate(team, bands * width, sizeof *parts) : NULL;
    if (parts) {
        sum_bands(team, parts, rows, bands);
        rows = (sb_array){parts, bands, width};
    }
    sum_bands(team, out, rows, 1);
    free(parts);
}

typedef struct search {
    sb_array rows;
    _Atomic size_t zero_columns;
} search;

/* A strip is left as soon as all its columns have shown a value, which is usually at once. */
SB_VECTORIZED static void search_strips(void *context, sb_loop_chunk chunk) {
    search *s = context;
    for (size_t column = chunk.begin * STRIP; column < chunk.end * STRIP; column += STRIP) {
        size_t width = sb_least(STRIP, s->rows.width - column);
        uint32_t has_value[STRIP] = {0};
        uint32_t found = 0;
        for (size_t row = 0; row < s->rows.count && found < width; row++) {
            const float *x = s->rows.values + row * s->rows.width + column;
            found = 0;
#pragma omp simd reduction(+ : found)
            for (size_t i = 0; i < width; i++) {
                has_value[i] |= x[i] != 0;
                found += has_value[i];
            }
        }
        s->zero_columns += width - found;
    }
}

size_t sb_count_zero_columns(sb_team *team, sb_array rows) {
    search s = {rows, 0};
    sb_team_split(team, sb_divide_up(rows.width, STRIP), rows.count * STRIP, search_strips, &s);
    return s.zero_columns;
}

typedef struct rescaling {
    float *values;
    size_t width, stride;
    float scale;
    const float *shift;
} rescaling;

SB_VECTORIZED static void rescale_rows(void *context, sb_loop_chunk chunk) {
    const rescaling r = *(const rescaling *)context;
    for (size_t row = chunk.begin; row < chunk.end; row++) {
        float *x = r.values + row * r.stride;
#pragma omp simd
        for (size_t i = 0; i < r.width; i++)
            x[i] *= r.scale;
        if (r.shift)
            sb_add_row(x, r.shift, 1, r.width);
    }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the chunks write to it
void sb_rescale(sb_team *team, float *values, size_t count, size_t width, size_t stride,
                float scale, const float *shift) {
    sb_team_split(team, count, width, rescale_rows,
                  &(rescaling){values, width, stride, scale, shift});
}

SB_VECTORIZED static void add_row(float *out, const float *in, float factor, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        out[i] += in[i] * factor;
}

void sb_add_row(float *out, const float *in, float factor, size_t count) {
    add_row(out, in, factor, count);
}

void sb_set_rows(float *out, size_t rows, size_t width, size_t stride, const float *bias) {
    for (size_t row = 0; row < rows; row++) {
        if (bias)
            memcpy(out + row * stride, bias, width * sizeof *out);
        else
            memset(out + row * stride, 0, width * sizeof *out);
    }
}
