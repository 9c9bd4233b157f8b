/* Embeddings: of tokens, and of positions. */
#include "probe/ops/measure.h"
#include "probe/ops/ops.h"

#include <string.h>

static size_t table_rows(const sb_op *op) { return op->parameter_sizes[SB_WEIGHT] / op->width; }

/* The table's row for a row of the output. A table that is too short for the positions is one of
   segments, and they are all in the first. */
static size_t row_for(const sb_op_pass *p, size_t row) {
    const sb_op *op = p->op;
    size_t rows = table_rows(op);
    if (op->kind == SB_OP_POSITIONS)
        return op->positions <= rows ? row % op->positions : 0;
    double token = p->x[0][row];
    return sb_least((size_t)(sb_pass_input(p)->given ? token : token * (double)rows), rows - 1);
}

static void read_rows(void *context, sb_loop_chunk chunk) {
    const sb_op_pass *p = context;
    size_t width = p->op->width;
    for (size_t row = chunk.begin; row < chunk.end; row++) {
        float *y = p->y + row * width;
        memcpy(y, p->op->parameters[SB_WEIGHT] + row_for(p, row) * width, width * sizeof *y);
        if (p->op->kind == SB_OP_POSITIONS)
            sb_add_row(y, p->x[0] + row * width, 1, width);
    }
}

void sb_embedding_forward(sb_op_pass *pass) {
    sb_team_split(pass->team, pass->rows, pass->op->width, read_rows, pass);
}

/* A chunk is of the table's rows, since a token may come anywhere. */
static void learn_rows(void *context, sb_loop_chunk chunk) {
    const sb_op_pass *p = context;
    size_t width = p->op->width;
    float *table = p->learned[SB_WEIGHT];
    sb_set_rows(table + chunk.begin * width, chunk.end - chunk.begin, width, width, NULL);
    for (size_t row = 0; row < p->rows; row++) {
        size_t target = row_for(p, row);
        if (target >= chunk.begin && target < chunk.end && target != p->op->frozen_row)
            sb_add_row(table + target * width, p->dy + row * width, 1, width);
    }
}

void sb_embedding_backward(sb_op_pass *pass) {
    const sb_op *op = pass->op;
    sb_team_split(pass->team, table_rows(op), op->width, learn_rows, pass);
    if (op->kind == SB_OP_POSITIONS)
        memcpy(pass->dx[0], pass->dy, pass->rows * op->width * sizeof *pass->dy);
}
