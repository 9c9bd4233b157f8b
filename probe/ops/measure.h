/* Statistics of f32 values. Sums are f64, so they hold for any values that are finite. */
#ifndef SB_MEASURE_H
#define SB_MEASURE_H

#include "probe/ops/chunks.h"

/* A row-major matrix. */
typedef struct sb_array {
    const float *values;
    size_t count, width;
} sb_array;

/* The first five are NaN if any value is not finite. */
typedef struct sb_moments {
    double mean, variance;
    double column_variance; /* the mean over the columns of the variance down each */
    double least, greatest;
    uint64_t nonfinite, f16_overflow, f16_flush; /* counts */
} sb_moments;

/* Of rows that start `stride` values apart. */
sb_moments sb_summarise_apart(sb_team *team, sb_array rows, size_t stride);

static inline sb_moments sb_summarise(sb_team *team, sb_array rows) {
    return sb_summarise_apart(team, rows, rows.width);
}

static inline double sb_mean_square(const sb_moments *summary) {
    return summary->variance + summary->mean * summary->mean;
}

enum { SB_BIN_COUNT = 32 };

/* Equal bins from the summary's least value to its greatest, which must be finite. */
void sb_count_bins(sb_team *team, uint64_t out[SB_BIN_COUNT], sb_array rows,
                   const sb_moments *summary);

uint64_t sb_count_outside(sb_team *team, sb_array rows, float low, float high);

/* The mean cross-entropy of rows of logits, against labels that are drawn evenly. */
double sb_starting_loss(sb_team *team, sb_array logits);

/* ---- Down the columns of a row-major matrix ---- */

/* Sets each of `out` to the sum of a column. */
void sb_sum_rows(sb_team *team, float *out, const float *values, size_t count, size_t width);

size_t sb_count_zero_columns(sb_team *team, sb_array rows);

/* Multiplies by `scale`, and adds `shift` to each row unless it is NULL. */
void sb_rescale(sb_team *team, float *values, size_t count, size_t width, size_t stride,
                float scale, const float *shift);

/* out += in * factor, on this thread. */
void sb_add_row(float *out, const float *in, float factor, size_t count);

/* Sets each row to `bias`, or to zeros for NULL. */
void sb_set_rows(float *out, size_t rows, size_t width, size_t stride, const float *bias);

#endif
