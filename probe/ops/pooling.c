/* The greatest or the mean of the positions under a window. */
#include "probe/ops/measure.h"
#include "probe/ops/ops.h"

#include <math.h>
#include <stdlib.h>

/* One task's scratch for a position. */
typedef struct pooling {
    const sb_op_pass *pass;
    size_t width;
    size_t *cover; /* without the padding */
    size_t count;
    float weight; /* of each position in a mean */
    float *greatest;
} pooling;

SB_VECTORIZED static void find_greatest(float *out, const pooling *p) {
    size_t width = p->width;
    for (size_t i = 0; i < width; i++)
        out[i] = -INFINITY;
    for (size_t tap = 0; tap < p->count; tap++) {
        const float *x = p->pass->x[0] + p->cover[tap] * width;
#pragma omp simd
        for (size_t i = 0; i < width; i++)
            out[i] = (x[i] > out[i]) | isnan(x[i]) ? x[i] : out[i];
    }
}

/* Of equal values the first gets the gradient. A NaN then marks the channel as done. */
SB_VECTORIZED static void pass_to_greatest(const float *dy, const pooling *p) {
    size_t width = p->width;
    float *greatest = p->greatest;
    find_greatest(greatest, p);
    for (size_t tap = 0; tap < p->count; tap++) {
        const float *x = p->pass->x[0] + p->cover[tap] * width;
        float *dx = p->pass->dx[0] + p->cover[tap] * width;
#pragma omp simd
        for (size_t i = 0; i < width; i++) {
            float gradient = dy[i];
            float sought = greatest[i];
            dx[i] += x[i] == sought ? gradient : 0;
            greatest[i] = x[i] == sought ? NAN : sought;
        }
    }
}

static void pool_position(const pooling *p, size_t position) {
    const sb_op_pass *pass = p->pass;
    size_t at = position * p->width;
    if (pass->op->kind == SB_OP_MAX_POOL) {
        if (pass->dy)
            pass_to_greatest(pass->dy + at, p);
        else
            find_greatest(pass->y + at, p);
        return;
    }
    if (!pass->dy)
        sb_set_rows(pass->y + at, 1, p->width, 0, NULL);
    for (size_t tap = 0; tap < p->count; tap++) {
        size_t wide = p->cover[tap] * p->width;
        if (pass->dy)
            sb_add_row(pass->dx[0] + wide, pass->dy + at, p->weight, p->width);
        else
            sb_add_row(pass->y + at, pass->x[0] + wide, p->weight, p->width);
    }
}

static void pool_samples(void *context, sb_loop_chunk chunk) {
    const sb_op_pass *pass = context;
    const sb_op *op = pass->op;
    size_t taps = sb_window_taps(&op->window);
    size_t input_size = sb_op_size(sb_pass_input(pass));
    pooling p = {.pass = pass,
                 .width = op->width,
                 .cover = sb_team_allocate(pass->team, taps, sizeof *p.cover),
                 .greatest = sb_team_allocate(pass->team, op->width, sizeof *p.greatest)};
    for (size_t sample = chunk.begin; sample < chunk.end && sb_team_goes_on(pass->team); sample++) {
        if (pass->dy)
            sb_set_rows(pass->dx[0] + sample * input_size, 1, input_size, 0, NULL);
        for (size_t position = sample * op->positions; position < (sample + 1) * op->positions;
             position++) {
            sb_window_cover(p.cover, &op->window, position);
            p.count = 0;
            for (size_t tap = 0; tap < taps; tap++)
                if (p.cover[tap] != SB_PADDING)
                    p.cover[p.count++] = p.cover[tap];
            p.weight = 1 / (float)(op->skips_padding ? p.count : taps);
            pool_position(&p, position);
        }
    }
    free(p.cover);
    free(p.greatest);
}

void sb_pooling(sb_op_pass *pass) {
    sb_team_split(pass->team, pass->samples, sb_op_size(sb_pass_input(pass)), pool_samples, pass);
}
