/* Convolutions as matrix products. The wide positions under a narrow one's taps are copied side by
   side into a patch, a few rows at a time, so that the patches are still in cache when they are
   used. */
#include "probe/ops/conv.h"

#include "probe/ops/measure.h"
#include "probe/ops/ops.h"
#include "probe/product/product.h"

#include <stdlib.h>
#include <string.h>

enum {
    TILE_ROWS = 512,
    TILE_COLUMNS = 256,
    MOST_SIDE = 1024, /* of a tile that has no patches to copy */
    MOST_PATCH_VALUES = 1 << 21,
    MOST_PARTIAL_VALUES = 1 << 23,        /* of the weight's gradient, over all bands of rows */
    MOST_DIRECT_PARTIAL_VALUES = 1 << 19, /* without patches, the units are as cheap to split */
};

typedef struct product {
    sb_conv conv;
    bool is_direct; /* so the wide side is its own patches */
    size_t rows, taps;
    size_t wide_units, narrow_units; /* of a group */
    size_t depth;                    /* of a group's patch */
    size_t tile_rows, row_chunks, column_chunks, depth_chunks;
} product;

static product product_of(const sb_conv *conv) {
    product p = {.conv = *conv,
                 .is_direct = sb_window_is_direct(conv->window),
                 .rows = conv->samples * sb_window_narrow_positions(conv->window),
                 .taps = sb_window_taps(conv->window),
                 .wide_units = conv->wide_width / conv->groups,
                 .narrow_units = conv->narrow_width / conv->groups,
                 .tile_rows = TILE_ROWS};
    p.depth = p.taps * p.wide_units;
    if (!p.is_direct)
        p.tile_rows = sb_least(TILE_ROWS, sb_divide_up(MOST_PATCH_VALUES, p.depth * conv->groups));
    p.row_chunks = sb_divide_up(p.rows, p.tile_rows);
    p.column_chunks = sb_divide_up(p.narrow_units, TILE_COLUMNS);
    return p;
}

/* How many parts to cut the rows of a result into, when its columns make `across` tasks of each.
   A part packs the second factor anew, so they are as few as keep all the threads at work. */
static size_t parts_for(const product *p, size_t rows, size_t most, size_t across) {
    enum { LEAST_WORK = 1 << 22 /* multiply-adds */ };
    size_t threads = sb_team_size(p->conv.team, UINT64_MAX);
    double work = (double)p->rows * (double)p->depth * (double)p->conv.narrow_width;
    size_t parts = sb_divide_up(rows, most);
    while (parts * across % threads && parts * across < 8 * threads &&
           (parts + 1) * SB_PANEL_MULTIPLE <= rows &&
           (double)((parts + 1) * across) * LEAST_WORK <= work)
        parts++;
    return parts;
}

/* sb_chunk_of, in whole panels. */
static sb_loop_chunk panels_of(size_t columns, size_t index, size_t count) {
    sb_loop_chunk panels = sb_chunk_of(sb_divide_up(columns, SB_PANEL_MULTIPLE), index, count);
    return sb_chunk_items(panels, SB_PANEL_MULTIPLE, columns);
}

static bool is_depthwise(const sb_conv *conv) {
    return conv->groups > 1 && conv->groups == conv->wide_width &&
           conv->groups == conv->narrow_width;
}

/* One task's patches, as [rows][groups][taps][wide_units], after the cover of one row. */
typedef struct patches {
    size_t *cover;
    float *values;
} patches;

static bool make_scratch(patches *out, const product *p) {
    size_t count = p->is_direct ? 0 : p->tile_rows * p->conv.groups * p->depth;
    out->cover =
        sb_team_allocate(p->conv.team, p->taps * sizeof(size_t) + count * sizeof(float), 1);
    out->values = out->cover ? (float *)(void *)(out->cover + p->taps) : NULL;
    return out->cover != NULL;
}

/* How many taps from this one on can be copied as one. */
static size_t run_length(const product *p, const size_t *cover, size_t tap) {
    size_t length = 1;
    while (p->conv.groups == 1 && cover[tap] != SB_PADDING && tap + length < p->taps &&
           cover[tap + length] == cover[tap] + length)
        length++;
    return length;
}

static const float *gather(const patches *scratch, const product *p, size_t first, size_t rows) {
    const sb_conv *c = &p->conv;
    if (p->is_direct)
        return c->wide + first * c->wide_width;
    float *out = scratch->values;
    for (size_t row = first; row < first + rows; row++) {
        sb_window_cover(scratch->cover, c->window, row);
        for (size_t unit = 0; unit < c->wide_width; unit += p->wide_units) {
            for (size_t tap = 0, taps; tap < p->taps; tap += taps, out += taps * p->wide_units) {
                taps = run_length(p, scratch->cover, tap);
                size_t size = taps * p->wide_units * sizeof *out;
                if (scratch->cover[tap] == SB_PADDING)
                    memset(out, 0, size);
                else
                    memcpy(out, c->wide + scratch->cover[tap] * c->wide_width + unit, size);
            }
        }
    }
    return scratch->values;
}

static void scatter(const patches *scratch, const product *p, size_t first, size_t rows) {
    const sb_conv *c = &p->conv;
    const float *in = scratch->values;
    for (size_t row = first; row < first + rows; row++) {
        sb_window_cover(scratch->cover, c->window, row);
        for (size_t unit = 0; unit < c->wide_width; unit += p->wide_units) {
            for (size_t tap = 0, taps; tap < p->taps; tap += taps, in += taps * p->wide_units) {
                taps = run_length(p, scratch->cover, tap);
                if (scratch->cover[tap] != SB_PADDING)
                    sb_add_row(c->out + scratch->cover[tap] * c->wide_width + unit, in, 1,
                               taps * p->wide_units);
            }
        }
    }
}

static void narrow_tile(void *context, uint64_t task) {
    const product *p = context;
    const sb_conv *c = &p->conv;
    sb_loop_chunk rows = sb_chunk_of(p->rows, task / p->column_chunks, p->row_chunks);
    sb_loop_chunk columns = panels_of(p->narrow_units, task % p->column_chunks, p->column_chunks);
    size_t height = rows.end - rows.begin;
    size_t width = columns.end - columns.begin;
    patches scratch;
    if (!make_scratch(&scratch, p))
        return;
    const float *in = gather(&scratch, p, rows.begin, height);
    for (size_t group = 0; group < c->groups; group++) {
        size_t unit = group * p->narrow_units + columns.begin;
        float *out = c->out + rows.begin * c->narrow_width + unit;
        sb_multiply(c->team,
                    (sb_product){out, c->narrow_width, height, width, p->depth, false,
                                 c->bias ? c->bias + unit : NULL},
                    (sb_factor){in + group * p->depth, c->groups * p->depth, false},
                    (sb_factor){c->weight + unit * p->depth, p->depth, true});
    }
    free(scratch.cover);
}

void sb_conv_to_narrow(sb_conv *conv) {
    product p = product_of(conv);
    p.row_chunks = parts_for(&p, p.rows, p.is_direct ? MOST_SIDE : p.tile_rows, p.column_chunks);
    if (is_depthwise(conv))
        sb_depthwise_to_narrow(conv);
    else
        sb_team_compute(conv->team, p.row_chunks * p.column_chunks, narrow_tile, &p);
}

/* Sets some columns of each group's patches. */
static void spread(float *out, const product *p, size_t first, size_t rows, sb_loop_chunk columns) {
    const sb_conv *c = &p->conv;
    for (size_t group = 0; group < c->groups; group++) {
        size_t unit = group * p->narrow_units;
        sb_multiply(c->team,
                    (sb_product){out + group * p->depth + columns.begin, c->groups * p->depth, rows,
                                 columns.end - columns.begin, p->narrow_units, false, NULL},
                    (sb_factor){c->narrow + first * c->narrow_width + unit, c->narrow_width, false},
                    (sb_factor){c->weight + unit * p->depth + columns.begin, p->depth, false});
    }
}

static void wide_tile(void *context, uint64_t task) {
    const product *p = context;
    sb_loop_chunk rows = sb_chunk_of(p->rows, task / p->depth_chunks, p->row_chunks);
    spread(p->conv.out + rows.begin * p->conv.wide_width, p, rows.begin, rows.end - rows.begin,
           panels_of(p->depth, task % p->depth_chunks, p->depth_chunks));
}

/* Patches overlap, so a task has whole samples. */
static void wide_samples(void *context, uint64_t task) {
    const product *p = context;
    const sb_conv *c = &p->conv;
    sb_loop_chunk samples = sb_chunk_of(c->samples, task, p->row_chunks);
    size_t wide_positions = sb_window_wide_positions(c->window);
    size_t first = samples.begin * (p->rows / c->samples);
    size_t height = samples.end * (p->rows / c->samples) - first;
    patches scratch;
    if (!make_scratch(&scratch, p))
        return;
    sb_set_rows(c->out + samples.begin * wide_positions * c->wide_width,
                (samples.end - samples.begin) * wide_positions, c->wide_width, c->wide_width,
                c->bias);
    size_t tiles = sb_divide_up(height, p->tile_rows);
    for (size_t tile = 0; tile < tiles && sb_team_goes_on(c->team); tile++) {
        sb_loop_chunk rows = sb_chunk_of(height, tile, tiles);
        spread(scratch.values, p, first + rows.begin, rows.end - rows.begin,
               (sb_loop_chunk){.end = p->depth});
        scatter(&scratch, p, first + rows.begin, rows.end - rows.begin);
    }
    free(scratch.cover);
}

void sb_conv_to_wide(sb_conv *conv) {
    product p = product_of(conv);
    if (is_depthwise(conv)) {
        sb_depthwise_to_wide(conv);
    } else if (p.is_direct && !conv->bias) {
        p.depth_chunks = sb_divide_up(p.depth, TILE_COLUMNS);
        p.row_chunks = parts_for(&p, p.rows, MOST_SIDE, p.depth_chunks);
        sb_team_compute(conv->team, p.row_chunks * p.depth_chunks, wide_tile, &p);
    } else {
        p.is_direct = false;
        p.row_chunks = sb_least(p.row_chunks, conv->samples);
        sb_team_compute(conv->team, p.row_chunks, wide_samples, &p);
    }
}

/* What one band of rows gives to some weights of some narrow units. */
static void weight_tile(void *context, uint64_t task) {
    const product *p = context;
    const sb_conv *c = &p->conv;
    sb_loop_chunk depth = panels_of(p->depth, task % p->depth_chunks, p->depth_chunks);
    task /= p->depth_chunks;
    sb_loop_chunk band = sb_chunk_of(p->rows, task / p->column_chunks, p->row_chunks);
    sb_loop_chunk columns = panels_of(p->narrow_units, task % p->column_chunks, p->column_chunks);
    patches scratch;
    if (!make_scratch(&scratch, p))
        return;
    size_t tiles = sb_divide_up(band.end - band.begin, p->tile_rows);
    for (size_t tile = 0; tile < tiles && sb_team_goes_on(c->team); tile++) {
        sb_loop_chunk rows = sb_chunk_of(band.end - band.begin, tile, tiles);
        size_t first = band.begin + rows.begin;
        const float *in = gather(&scratch, p, first, rows.end - rows.begin);
        for (size_t group = 0; group < c->groups; group++) {
            size_t unit = group * p->narrow_units + columns.begin;
            float *out = c->out + (band.index * c->narrow_width + unit) * p->depth + depth.begin;
            sb_multiply(
                c->team,
                (sb_product){out, p->depth, columns.end - columns.begin, depth.end - depth.begin,
                             rows.end - rows.begin, tile > 0, NULL},
                (sb_factor){c->narrow + first * c->narrow_width + unit, c->narrow_width, true},
                (sb_factor){in + group * p->depth + depth.begin, c->groups * p->depth, false});
        }
    }
    free(scratch.cover);
}

void sb_conv_to_weight(sb_conv *conv) {
    if (is_depthwise(conv)) {
        sb_depthwise_to_weight(conv);
        return;
    }
    product p = product_of(conv);
    size_t size = conv->narrow_width * p.depth;
    /* Each band of rows needs a copy of the result, and their number decides how sums are rounded.
     */
    p.row_chunks = sb_least(
        sb_least(sb_divide_up(p.row_chunks, 2), SB_MOST_CHUNKS),
        sb_divide_up(p.is_direct ? MOST_DIRECT_PARTIAL_VALUES : MOST_PARTIAL_VALUES, size));
    p.depth_chunks = p.is_direct ? sb_divide_up(p.depth, MOST_SIDE) : 1;
    p.column_chunks = parts_for(&p, p.narrow_units, TILE_ROWS, p.row_chunks * p.depth_chunks);
    if (p.row_chunks > 1)
        p.conv.out = sb_team_allocate(conv->team, p.row_chunks * size, sizeof *conv->out);
    sb_team_compute(conv->team, p.row_chunks * p.column_chunks * p.depth_chunks, weight_tile, &p);
    if (p.row_chunks > 1) {
        sb_sum_rows(conv->team, conv->out, p.conv.out, p.row_chunks, size);
        free(p.conv.out);
    }
}

static sb_conv conv_of(const sb_op_pass *pass, const float *input, const float *output) {
    const sb_op *op = pass->op;
    size_t input_width = sb_pass_input(pass)->width;
    bool is_transposed = op->kind == SB_OP_CONV_TRANSPOSE;
    return (sb_conv){.team = pass->team,
                     .window = &op->window,
                     .samples = pass->samples,
                     .groups = op->groups,
                     .wide_width = is_transposed ? op->width : input_width,
                     .narrow_width = is_transposed ? input_width : op->width,
                     .wide = is_transposed ? output : input,
                     .narrow = is_transposed ? input : output,
                     .weight = op->parameters[SB_WEIGHT]};
}

void sb_conv_forward(sb_op_pass *pass) {
    sb_conv conv = conv_of(pass, pass->x[0], NULL);
    conv.bias = pass->op->parameters[SB_BIAS];
    conv.out = pass->y;
    (pass->op->kind == SB_OP_CONV ? sb_conv_to_narrow : sb_conv_to_wide)(&conv);
}

void sb_conv_backward(sb_op_pass *pass) {
    sb_conv conv = conv_of(pass, pass->x[0], pass->dy);
    conv.out = pass->learned[SB_WEIGHT];
    sb_conv_to_weight(&conv);
    if (pass->learned[SB_BIAS])
        sb_sum_rows(pass->team, pass->learned[SB_BIAS], pass->dy, pass->rows, pass->op->width);
    conv.out = pass->dx[0];
    if (sb_pass_input(pass)->needs_gradient)
        (pass->op->kind == SB_OP_CONV ? sb_conv_to_wide : sb_conv_to_narrow)(&conv);
}
