/* The plain RNN, the GRU and the LSTM, in one direction or both. The input has already been through
   its own matrix. A task takes some samples through all the steps, so no step waits for a thread.

   With D directions, G gates and H units, a row of the output is [D][H], and a row of the input
   [D][G][H]. The weight is [D][G][H][H], and the bias [D][1 or 2][G][H], where a second is that of
   the recurrent product. The gates take the input's place, and then so does their gradient. */
#include "probe/ops/conv.h"
#include "probe/ops/exponential.h"
#include "probe/ops/measure.h"
#include "probe/ops/ops.h"
#include "probe/product/product.h"

enum { LEAST_SAMPLES = 4, MOST_SAMPLES = 64 }; /* of a task */

enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE }; /* an LSTM's */
enum { CANDIDATE = 2 };                                   /* a GRU's, after reset and update */

typedef struct recurrence {
    const sb_op_pass *pass;
    size_t units, size; /* of a direction, and of all its gates */
    size_t bias_count, tiles;
    size_t depth, columns; /* of the recurrent product, which the backward pass swaps */
    float *gates;
    float *memory; /* after the output: an LSTM's cell state, or a GRU's candidate's product */
    /* In the scratch: */
    float *weights;  /* packed */
    float *zeros;    /* the state before the first step */
    float *products; /* [D][samples][G][H], of the step in hand */
    float *carried;  /* [D][samples][H]: the gradient that goes past the recurrent product */
    float *previous; /* the output, one step late */
    /* [samples + 1][D][G + 1][H]: the gradients of the gates, and of a GRU's memory, summed over
       the steps while they are in the cache. The last is for the sum over the samples. */
    float *totals;
} recurrence;

/* One sample at one step. */
typedef struct cell {
    const sb_op *op;
    size_t units;
    float *gates, *memory, *y, *product, *carried;
    const float *memory_before, *y_before;
    size_t at; /* in arrays like the output */
} cell;

static size_t packed_size(const sb_op *op) {
    return sb_gate_count(op->cell) * op->width * sb_padded_columns(op->width / op->groups);
}

size_t sb_recurrent_scratch(const sb_op *op, size_t samples) {
    size_t rows = 1 + (2 * samples + 1) * (sb_gate_count(op->cell) + 1) + samples * op->positions;
    return (packed_size(op) + rows * op->width) * sizeof(float);
}

static float *weights_of(const recurrence *r, size_t direction, size_t column) {
    return r->weights + (direction * sb_padded_columns(r->columns) + column) * r->depth;
}

static void pack_weights(void *context, sb_loop_chunk panels) {
    const recurrence *r = context;
    const sb_op *op = r->pass->op;
    sb_loop_chunk columns = sb_chunk_items(panels, SB_PANEL_MULTIPLE, r->columns);
    for (size_t direction = 0; direction < op->groups; direction++) {
        sb_factor weight = {op->parameters[SB_WEIGHT] + direction * r->size * r->units, r->units,
                            !r->pass->dy};
        sb_pack(weights_of(r, direction, columns.begin), sb_factor_from(weight, 0, columns.begin),
                r->depth, columns.end - columns.begin);
    }
}

/* The recurrent product of one step. */
typedef struct stepping {
    const recurrence *r;
    size_t direction;
    sb_product product;
    sb_factor from;
} stepping;

static void multiply_panels(void *context, sb_loop_chunk panels) {
    const stepping *s = context;
    sb_loop_chunk columns = sb_chunk_items(panels, SB_PANEL_MULTIPLE, s->r->columns);
    sb_product part = sb_product_from(s->product, 0, columns.begin);
    part.columns = columns.end - columns.begin;
    sb_multiply_packed(s->r->pass->team, part, s->from,
                       weights_of(s->r, s->direction, columns.begin));
}

/* ---- Cells ---- */

SB_VECTORIZED static void open_gates(float *gates, const float *product, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        gates[i] = sb_sigmoid(gates[i] + product[i]);
}

SB_VECTORIZED static void lstm_forward(cell c) {
    const float *in = c.gates + INPUT_GATE * c.units;
    const float *kept = c.gates + FORGET_GATE * c.units;
    const float *product = c.product + CELL_GATE * c.units;
    float *fresh = c.gates + CELL_GATE * c.units;
    float *out = c.gates + OUTPUT_GATE * c.units;
    open_gates(c.gates, c.product, CELL_GATE * c.units);
    open_gates(out, c.product + OUTPUT_GATE * c.units, c.units);
#pragma omp simd
    for (size_t i = 0; i < c.units; i++) {
        fresh[i] = sb_tanhf(fresh[i] + product[i]);
        c.memory[i] = kept[i] * c.memory_before[i] + in[i] * fresh[i];
    }
#pragma omp simd
    for (size_t i = 0; i < c.units; i++)
        c.y[i] = out[i] * sb_tanhf(c.memory[i]);
}

SB_VECTORIZED static void lstm_backward(cell c) {
    float *gates = c.gates;
#pragma omp simd
    for (size_t i = 0; i < c.units; i++) {
        float in = gates[INPUT_GATE * c.units + i];
        float kept = gates[FORGET_GATE * c.units + i];
        float fresh = gates[CELL_GATE * c.units + i];
        float out = gates[OUTPUT_GATE * c.units + i];
        float shown = sb_tanhf(c.memory[i]);
        float dy = c.product[i];
        float gradient = c.carried[i] + dy * out * (1 - shown) * (1 + shown);
        gates[INPUT_GATE * c.units + i] = gradient * fresh * in * (1 - in);
        gates[FORGET_GATE * c.units + i] = gradient * c.memory_before[i] * kept * (1 - kept);
        gates[CELL_GATE * c.units + i] = gradient * in * (1 - fresh) * (1 + fresh);
        gates[OUTPUT_GATE * c.units + i] = dy * shown * out * (1 - out);
        c.carried[i] = gradient * kept;
    }
}

SB_VECTORIZED static void gru_forward(cell c) {
    const float *reset = c.gates + (c.op->updates_first ? c.units : 0);
    const float *update = c.gates + (c.op->updates_first ? 0 : c.units);
    const float *product = c.product + CANDIDATE * c.units;
    float *candidate = c.gates + CANDIDATE * c.units;
    open_gates(c.gates, c.product, CANDIDATE * c.units);
#pragma omp simd
    for (size_t i = 0; i < c.units; i++) {
        float fresh = candidate[i] = sb_tanhf(candidate[i] + reset[i] * product[i]);
        c.memory[i] = product[i];
        c.y[i] = (1 - update[i]) * fresh + update[i] * c.y_before[i];
    }
}

/* The gates get the recurrent product's gradient. The input's differs in the candidate, and that
   waits in the memory. */
SB_VECTORIZED static void gru_backward(cell c) {
    float *reset = c.gates + (c.op->updates_first ? c.units : 0);
    float *update = c.gates + (c.op->updates_first ? 0 : c.units);
    float *candidate = c.gates + CANDIDATE * c.units;
#pragma omp simd
    for (size_t i = 0; i < c.units; i++) {
        float passed = reset[i];
        float kept = update[i];
        float gradient = c.carried[i] + c.product[i];
        float fresh = gradient * (1 - kept) * (1 - candidate[i]) * (1 + candidate[i]);
        reset[i] = fresh * c.memory[i] * passed * (1 - passed);
        update[i] = gradient * (c.y_before[i] - candidate[i]) * kept * (1 - kept);
        candidate[i] = fresh * passed;
        c.memory[i] = fresh;
        c.carried[i] = gradient * kept;
    }
}

static void restore_candidates(void *context, sb_loop_chunk chunk) {
    const recurrence *r = context;
    for (size_t row = chunk.begin; row < chunk.end; row++)
        sb_set_rows(r->gates + row * r->size + CANDIDATE * r->units, 1, r->units, 0,
                    r->memory + row * r->units);
}

/* ---- Steps ---- */

/* `step` counts in the order in which the direction takes them. */
static cell cell_at(const recurrence *r, size_t direction, size_t sample, size_t step) {
    const sb_op *op = r->pass->op;
    size_t position = direction ? op->positions - 1 - step : step;
    size_t at = (sample * op->positions + position) * op->width + direction * r->units;
    size_t before = direction ? at + op->width : at - op->width;
    size_t slot = direction * r->pass->samples + sample;
    return (cell){.op = op,
                  .units = r->units,
                  .gates = r->gates + at * sb_gate_count(op->cell),
                  .memory = r->memory + at,
                  .y = r->pass->y + at,
                  .product = r->products + slot * r->size,
                  .carried = r->carried + slot * r->units,
                  .memory_before = step ? r->memory + before : r->zeros,
                  .y_before = step ? r->pass->y + before : r->zeros,
                  .at = at};
}

static void step_forward(const recurrence *r, cell c, const float *bias) {
    if (bias && c.op->cell == SB_CELL_GRU)
        sb_add_row(c.gates, bias, 1, r->size);
    switch (c.op->cell) {
    case SB_CELL_PLAIN:
        sb_add_row(c.gates, c.product, 1, c.units);
        sb_activate(c.y, c.gates, c.units, c.op);
        break;
    case SB_CELL_GRU: gru_forward(c); break;
    case SB_CELL_LSTM: lstm_forward(c); break;
    }
}

static float *total_of(const recurrence *r, size_t direction, size_t sample) {
    return r->totals + (sample * r->pass->op->groups + direction) * (r->size + r->units);
}

static void step_backward(const recurrence *r, cell c, float *total) {
    sb_add_row(c.product, r->pass->dy + c.at, 1, c.units);
    sb_set_rows(r->previous + c.at, 1, c.units, 0, c.y_before);
    switch (c.op->cell) {
    case SB_CELL_PLAIN: sb_times_slope(c.gates, c.product, c.y, c.units, c.op); break;
    case SB_CELL_GRU: gru_backward(c); break;
    case SB_CELL_LSTM: lstm_backward(c); break;
    }
    if (r->bias_count == 0)
        return;
    sb_add_row(total, c.gates, 1, r->size);
    if (c.op->cell == SB_CELL_GRU)
        sb_add_row(total + r->size, c.memory, 1, c.units);
}

static const float *bias_of(const recurrence *r, size_t direction) {
    const float *biases = r->pass->op->parameters[SB_BIAS];
    return r->bias_count ? biases + direction * r->bias_count * r->size : NULL;
}

/* Sets the samples' scratch for their first step, and gives the product of the later ones. */
static sb_product begin_steps(const recurrence *r, size_t direction, sb_loop_chunk samples) {
    const sb_op *op = r->pass->op;
    bool is_forward = !r->pass->dy;
    size_t rows = samples.end - samples.begin;
    const float *bias = bias_of(r, direction);
    const float *own_bias = r->bias_count == 2 && is_forward ? bias + r->size : NULL;
    cell first = cell_at(r, direction, samples.begin, 0);
    sb_set_rows(first.product, rows, r->columns, r->size, own_bias);
    sb_set_rows(first.carried, rows, r->units, r->units, NULL);
    for (size_t sample = samples.begin; !is_forward && sample < samples.end; sample++)
        sb_set_rows(total_of(r, direction, sample), 1, r->size + r->units, 0, NULL);
    if (!is_forward || op->cell == SB_CELL_GRU)
        return (sb_product){first.product, r->size, rows, r->columns, r->depth, false, own_bias};
    /* The other cells need only the sum. So the product adds to the gates, which hides the wait for
       their memory, and both biases stand in its place. */
    for (size_t row = 0; bias && row < rows; row++)
        sb_add_row(first.product + row * r->size, bias, 1, r->size);
    size_t stride = op->positions * op->groups * r->size;
    return (sb_product){NULL, stride, rows, r->columns, r->depth, true, NULL};
}

static void run_samples(void *context, uint64_t task) {
    enum { WEIGHTS_PER_ELEMENT = 8 }; /* in the time that sb_team_split reckons with */
    const recurrence *r = context;
    const sb_op_pass *pass = r->pass;
    const sb_op *op = pass->op;
    size_t direction = task / r->tiles;
    sb_loop_chunk samples = sb_chunk_of(pass->samples, task % r->tiles, r->tiles);
    stepping s = {.r = r,
                  .direction = direction,
                  .product = begin_steps(r, direction, samples),
                  .from.stride = sb_op_size(op) * r->depth / r->units};
    for (size_t turn = 0; turn < op->positions && sb_team_goes_on(pass->team); turn++) {
        size_t step = pass->dy ? op->positions - 1 - turn : turn;
        cell first = cell_at(r, direction, samples.begin, step);
        if (s.product.adds)
            s.product.out = first.gates;
        if (turn > 0) /* with too few samples for the threads, the idle ones share this */
            sb_team_split(pass->team, sb_divide_up(r->columns, SB_PANEL_MULTIPLE),
                          r->depth * SB_PANEL_MULTIPLE / WEIGHTS_PER_ELEMENT, multiply_panels, &s);
        for (size_t sample = samples.begin; sample < samples.end; sample++) {
            if (pass->dy)
                step_backward(r, cell_at(r, direction, sample, step),
                              total_of(r, direction, sample));
            else
                step_forward(r, cell_at(r, direction, sample, step), bias_of(r, direction));
        }
        s.from.values = pass->dy ? first.gates : first.y;
    }
}

/* The gradient of the recurrent weight is that of a linear layer on the previous output, with a
   group for each direction. */
static void learn(recurrence *r) {
    const sb_op_pass *pass = r->pass;
    const sb_op *op = pass->op;
    sb_conv_to_weight(&(sb_conv){.team = pass->team,
                                 .window = &op->window,
                                 .samples = pass->samples,
                                 .groups = op->groups,
                                 .wide_width = op->width,
                                 .narrow_width = op->groups * r->size,
                                 .wide = r->previous,
                                 .narrow = r->gates,
                                 .out = pass->learned[SB_WEIGHT]});
    if (op->cell == SB_CELL_GRU)
        sb_team_split(pass->team, pass->rows * op->groups, r->units, restore_candidates, r);
    if (r->bias_count == 0)
        return;
    float *sums = total_of(r, 0, pass->samples);
    sb_sum_rows(pass->team, sums, r->totals, pass->samples, op->groups * (r->size + r->units));
    for (size_t direction = 0; direction < op->groups; direction++) {
        float *out = pass->learned[SB_BIAS] + direction * r->bias_count * r->size;
        const float *sum = total_of(r, direction, pass->samples);
        sb_set_rows(out, r->bias_count, r->size, r->size, sum);
        if (op->cell == SB_CELL_GRU)
            sb_set_rows(out + CANDIDATE * r->units, 1, r->units, 0, sum + r->size);
    }
}

void sb_recurrent(sb_op_pass *pass) {
    const sb_op *op = pass->op;
    size_t units = op->width / op->groups;
    size_t size = sb_gate_count(op->cell) * units;
    /* As many tasks for each thread. No bit depends on how the samples are cut. */
    size_t threads = sb_divide_up(sb_team_size(pass->team, UINT64_MAX), op->groups);
    size_t tiles = sb_divide_up(pass->samples, MOST_SAMPLES * threads) * threads;
    recurrence r = {.pass = pass,
                    .units = units,
                    .size = size,
                    .bias_count = op->parameter_sizes[SB_BIAS] / (op->groups * size),
                    .tiles = sb_least(tiles, sb_divide_up(pass->samples, LEAST_SAMPLES)),
                    .depth = pass->dy ? size : units,
                    .columns = pass->dy ? units : size,
                    .gates = pass->spent,
                    .memory = pass->y + pass->rows * op->width,
                    .weights = pass->scratch};
    r.zeros = r.weights + packed_size(op);
    r.products = r.zeros + op->width;
    r.carried = r.products + pass->samples * op->groups * size;
    r.previous = r.carried + pass->samples * op->width;
    r.totals = r.previous + pass->rows * op->width;
    sb_set_rows(r.zeros, 1, units, 0, NULL);
    sb_team_split(pass->team, sb_divide_up(r.columns, SB_PANEL_MULTIPLE),
                  r.depth * SB_PANEL_MULTIPLE, pack_weights, &r);
    sb_team_compute(pass->team, op->groups * r.tiles, run_samples, &r);
    if (pass->dy)
        learn(&r);
}

/* The second of two directions ends at the first position. */
static void last_of_samples(void *context, sb_loop_chunk chunk) {
    const sb_op_pass *p = context;
    size_t width = p->op->width;
    size_t size = sb_op_size(sb_pass_input(p));
    for (size_t sample = chunk.begin; sample < chunk.end; sample++) {
        if (p->dy)
            sb_set_rows(p->dx[0] + sample * size, 1, size, 0, NULL);
        for (size_t i = 0; i < width; i++) {
            size_t at = sample * size + (i < width / p->op->groups ? size - width : 0) + i;
            if (p->dy)
                p->dx[0][at] = p->dy[sample * width + i];
            else
                p->y[sample * width + i] = p->x[0][at];
        }
    }
}

void sb_last_step(sb_op_pass *pass) {
    sb_team_split(pass->team, pass->samples, pass->op->width, last_of_samples, pass);
}
