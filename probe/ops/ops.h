/* What each kind of op does, forward and backward. */
#ifndef SB_OPS_H
#define SB_OPS_H

#include "probe/ops/graph.h"

/* One op at work. Going backward, it has only those of `x` and `y` that its kind reads. */
typedef struct sb_op_pass {
    sb_team *team;
    const sb_graph *graph;
    const sb_op *op;
    size_t samples, rows; /* rows are the positions of all the samples */
    const float *x[SB_MOST_INPUTS];
    float *y;
    float *spent; /* the first `x`, if its kind spends that */
    const float *dy;
    float *dx[SB_MOST_INPUTS];        /* to set */
    float *learned[SB_LEARNED_COUNT]; /* the same for its parameters; NULL for one that it lacks */
    void *scratch;                    /* for its own use, as long as sb_op_scratch says */
} sb_op_pass;

static inline const sb_op *sb_pass_input(const sb_op_pass *pass) {
    return &pass->graph->ops[pass->op->inputs[0]];
}

typedef void sb_pass_fn(sb_op_pass *pass);

/* What the backward pass reads. */
enum {
    SB_READS_FIRST = 1,
    SB_READS_SECOND = 2,
    SB_READS_OUTPUT = 4,
    SB_SPENDS_FIRST =
        8, /* which nothing else may read: it may write there, and its gradient goes there */
};

typedef struct sb_op_traits {
    unsigned input_count;
    unsigned gradient_count; /* so many of its inputs get one */
    unsigned reads;
    bool works_in_place; /* `y` may be the first `x`, and the first `dx` is `dy` */
    sb_pass_fn *forward, *backward;
} sb_op_traits;

sb_op_traits sb_op_traits_of(const sb_op *op);

/* Of one sample's forward pass, in floating-point operations of a matrix product. */
double sb_op_work(const sb_op *op, const sb_op *input);

/* In bytes. */
size_t sb_op_scratch(const sb_op *op, size_t samples);
size_t sb_norm_scratch(const sb_op *op, size_t samples);
size_t sb_recurrent_scratch(const sb_op *op, size_t samples);

/* Each thread at work on an attention op holds this beside the graph's memory. */
size_t sb_attention_task_bytes(const sb_op *op);

/* How many more values it saves for each sample, which follow all of its output. A recurrent op's
   are for its backward pass, and attention's are the share of each head's queries that is SB_SURE
   of one key. */
size_t sb_op_saved(const sb_op *op);

/* Beyond this, the slope of tanh or of softmax is under 2% of its steepest. */
#define SB_SURE 0.99F

sb_pass_fn sb_conv_forward, sb_conv_backward, sb_embedding_forward, sb_embedding_backward;

/* These go backward if the pass has a `dy`. */
sb_pass_fn sb_activation, sb_attention, sb_last_step, sb_norm, sb_pooling, sb_prelu, sb_recurrent,
    sb_softmax;

/* `out` may be `x`. */
void sb_activate(float *out, const float *x, size_t count, const sb_op *op);

/* Whether a function's slope is found from its output, and not its input. */
bool sb_slope_is_from_output(const sb_op *op);

/* `dy` times the slope at `at`. `out` may be `dy`. */
void sb_times_slope(float *out, const float *dy, const float *at, size_t count, const sb_op *op);

/* The first `count` elements, on the job's team. */
void sb_fill_together(void *out, const sb_fill_job *job, size_t count);

void sb_draw_values(sb_team *team, float *out, const sb_graph *graph, const sb_tensor *tensor,
                    size_t count);

/* a + b * factor. `out` may be `a`. */
void sb_add_values(sb_team *team, float *out, const float *a, const float *b, float factor,
                   size_t count);

/* Of x * scale, where the scale is positive. Returns the greatest of `y`, which may be `x`. */
float sb_softmax_row(float *y, const float *x, size_t width, float scale);
void sb_softmax_row_backward(float *dx, const float *dy, const float *y, size_t width, float scale);

#endif
