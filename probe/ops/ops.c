/* The table of ops, and those that only draw, copy or add. */
#include "probe/ops/ops.h"

#include <string.h>

typedef struct drawing {
    char *out;
    const sb_fill_job *job;
} drawing;

static void draw_chunk(void *context, sb_loop_chunk chunk) {
    const drawing *d = context;
    char *out = d->out + chunk.begin * sb_dtypes[d->job->dtype].size;
    sb_team_fail(d->job->matrices.team, sb_fill(out, d->job, chunk.begin, chunk.end - chunk.begin),
                 NULL);
}

/* An orthogonal matrix shares out its own work, and would be made again for each chunk. */
void sb_fill_together(void *out, const sb_fill_job *job, size_t count) {
    if (sb_has_orthogonal(job->tensor))
        draw_chunk(&(drawing){out, job}, (sb_loop_chunk){.end = count});
    else
        sb_team_split(job->matrices.team, count, 1, draw_chunk, &(drawing){out, job});
}

void sb_draw_values(sb_team *team, float *out, const sb_graph *graph, const sb_tensor *tensor,
                    size_t count) {
    sb_fill_job job = {.kernel = graph->kernel,
                       .tensor = tensor,
                       .dtype = SB_F32,
                       .seed = graph->seed,
                       .matrices.team = team};
    sb_fill_together(out, &job, count);
}

static void draw(sb_op_pass *p) {
    size_t count = p->rows * p->op->width;
    if (p->op->given)
        memcpy(p->y, p->op->given, count * sizeof *p->y);
    else
        sb_draw_values(p->team, p->y, p->graph, p->op->tensor, count);
}

typedef struct operands {
    float *out;
    const float *a, *b;
    float number;
} operands;

SB_VECTORIZED static void add_chunk(void *context, sb_loop_chunk chunk) {
    const operands o = *(const operands *)context;
#pragma omp simd
    for (size_t i = chunk.begin; i < chunk.end; i++)
        o.out[i] = o.a[i] + o.b[i] * o.number;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the chunks write to it
void sb_add_values(sb_team *team, float *out, const float *a, const float *b, float factor,
                   size_t count) {
    sb_team_split(team, count, 1, add_chunk, &(operands){out, a, b, factor});
}

static void add_forward(sb_op_pass *p) {
    sb_add_values(p->team, p->y, p->x[0], p->x[1], 1, p->rows * p->op->width);
}

static void copy_to_second(void *context, sb_loop_chunk chunk) {
    const sb_op_pass *p = context;
    memcpy(p->dx[1] + chunk.begin, p->dy + chunk.begin, (chunk.end - chunk.begin) * sizeof *p->dy);
}

static void add_backward(sb_op_pass *p) {
    sb_team_split(p->team, p->rows * p->op->width, 1, copy_to_second, p);
}

SB_VECTORIZED static void mask_chunk(void *context, sb_loop_chunk chunk) {
    const operands o = *(const operands *)context;
    float rate = o.number;
    float scale = 1 / (1 - rate);
#pragma omp simd
    for (size_t i = chunk.begin; i < chunk.end; i++)
        o.out[i] = o.a[i] * (o.b[i] < rate ? 0 : scale);
}

static void mask(sb_op_pass *p) {
    operands o = {p->dy ? p->dx[0] : p->y, p->dy ? p->dy : p->x[0], p->x[1], (float)p->op->number};
    sb_team_split(p->team, p->rows * p->op->width, 1, mask_chunk, &o);
}

static void move_samples(void *context, sb_loop_chunk chunk) {
    const sb_op_pass *p = context;
    size_t size = sb_op_size(p->op);
    for (size_t at = chunk.begin * size; at < chunk.end * size; at += size) {
        if (p->dy)
            sb_scatter_add(memset(p->dx[0] + at, 0, size * sizeof *p->dy), p->dy + at,
                           &p->op->order);
        else
            sb_gather(p->y + at, p->x[0] + at, &p->op->order);
    }
}

static void move(sb_op_pass *p) {
    sb_team_split(p->team, p->samples, sb_op_size(p->op), move_samples, p);
}

sb_op_traits sb_op_traits_of(const sb_op *op) {
    /* The next op often reads an output too, so one value is kept in place of two. */
    unsigned slope_from = sb_slope_is_from_output(op) ? SB_READS_OUTPUT : SB_READS_FIRST;
    unsigned spends = SB_READS_FIRST | SB_SPENDS_FIRST;
    switch (op->kind) {
    case SB_OP_DRAW: return (sb_op_traits){0, 0, 0, false, draw, NULL};
    case SB_OP_MOVE: return (sb_op_traits){1, 1, 0, false, move, move};
    case SB_OP_ADD: return (sb_op_traits){2, 2, 0, true, add_forward, add_backward};
    case SB_OP_MASK: return (sb_op_traits){2, 1, SB_READS_SECOND, true, mask, mask};
    case SB_OP_LOOKUP:
        return (sb_op_traits){
            1, 0, SB_READS_FIRST, false, sb_embedding_forward, sb_embedding_backward};
    case SB_OP_POSITIONS:
        return (sb_op_traits){1, 1, 0, false, sb_embedding_forward, sb_embedding_backward};
    case SB_OP_CONV:
    case SB_OP_CONV_TRANSPOSE:
        return (sb_op_traits){1, 1, SB_READS_FIRST, false, sb_conv_forward, sb_conv_backward};
    case SB_OP_RECURRENT:
        return (sb_op_traits){1, 1, spends | SB_READS_OUTPUT, false, sb_recurrent, sb_recurrent};
    case SB_OP_LAST: return (sb_op_traits){1, 1, 0, false, sb_last_step, sb_last_step};
    case SB_OP_ATTENTION: return (sb_op_traits){1, 1, spends, false, sb_attention, sb_attention};
    case SB_OP_NORM: return (sb_op_traits){1, 1, SB_READS_FIRST, true, sb_norm, sb_norm};
    case SB_OP_ACTIVATE:
        return (sb_op_traits){1, 1, slope_from, true, sb_activation, sb_activation};
    case SB_OP_PRELU: return (sb_op_traits){1, 1, SB_READS_FIRST, false, sb_prelu, sb_prelu};
    case SB_OP_SOFTMAX: return (sb_op_traits){1, 1, SB_READS_OUTPUT, false, sb_softmax, sb_softmax};
    case SB_OP_MAX_POOL: return (sb_op_traits){1, 1, SB_READS_FIRST, false, sb_pooling, sb_pooling};
    case SB_OP_AVG_POOL: return (sb_op_traits){1, 1, 0, false, sb_pooling, sb_pooling};
    }
    __builtin_unreachable();
}

size_t sb_op_scratch(const sb_op *op, size_t samples) {
    if (op->kind == SB_OP_RECURRENT)
        return sb_recurrent_scratch(op, samples);
    return op->kind == SB_OP_NORM ? sb_norm_scratch(op, samples) : 0;
}

size_t sb_op_saved(const sb_op *op) {
    if (op->kind == SB_OP_RECURRENT)
        return sb_op_size(op);
    return op->kind == SB_OP_ATTENTION ? op->groups : 0;
}

double sb_op_work(const sb_op *op, const sb_op *input) {
    /* What a matrix product would do in the time that these take, roughly. */
    enum { PER_VALUE = 100, PER_POSITION = 1000, PER_TAP = 200, PER_PATCH_VALUE = 20 };
    bool has_window = op->window.axes[0].kernel != 0;
    double positions =
        (double)(op->kind == SB_OP_CONV_TRANSPOSE ? input->positions : op->positions);
    double wide_width = (double)(op->kind == SB_OP_CONV_TRANSPOSE ? op->width : input->width);
    double work = (double)op->positions * ((double)op->width * PER_VALUE + PER_POSITION);
    if (op->kind == SB_OP_ATTENTION)
        work += positions * positions * (4 * (double)op->width + PER_VALUE * (double)op->groups);
    if (has_window)
        work += positions * (double)sb_window_taps(&op->window) *
                (PER_TAP + wide_width * PER_PATCH_VALUE);
    return work + (has_window ? 2 * positions * (double)op->parameter_sizes[SB_WEIGHT] : 0);
}
