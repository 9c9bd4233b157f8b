/* Self-attention, on an input that has each position's queries, keys and values side by side. A
   head's weights are made a few queries at a time, and again in the backward pass, so the memory
   does not grow with the square of the length. */
#include "probe/ops/measure.h"
#include "probe/ops/ops.h"
#include "probe/product/product.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_QUERIES = 12, MOST_WEIGHTS = 48 << 10 }; /* at a time */

/* The second factors that all the tiles of a head share. Only a backward pass has the last. */
enum { KEYS_ACROSS, VALUES, KEYS_DOWN, PACKED_COUNT };

/* Some queries of one head of one sample. */
typedef struct tile {
    const sb_op_pass *pass;
    size_t length, size; /* of the sequence, and of the head */
    float scale;         /* of the products of queries and keys */
    size_t queries, most;
    size_t query, key, value; /* where they start in the input */
    size_t output;
    size_t stride;              /* of these two, which is no power of two: */
    float *weights, *gradients; /* [queries][length] */
    float *sums;                /* [length][2][size] */
    float *packed[PACKED_COUNT];
    size_t room; /* for each of those */
} tile;

static sb_factor input(const tile *t, size_t at, bool is_transposed) {
    return (sb_factor){t->pass->x[0] + at, 3 * t->pass->op->width, is_transposed};
}

static void pack_head(const tile *t) {
    sb_pack(t->packed[KEYS_ACROSS], input(t, t->key, true), t->size, t->length);
    if (t->pass->dy) {
        sb_pack(t->packed[VALUES], input(t, t->value, true), t->size, t->length);
        sb_pack(t->packed[KEYS_DOWN], input(t, t->key, false), t->length, t->size);
    } else {
        sb_pack(t->packed[VALUES], input(t, t->value, false), t->length, t->size);
    }
}

/* Gives a row for each query, and a column for each position. */
// NOLINTNEXTLINE(readability-non-const-parameter): the product writes to it
static void compare(const tile *t, float *out, sb_factor rows, size_t packed) {
    sb_multiply_packed(t->pass->team,
                       (sb_product){out, t->stride, t->queries, t->length, t->size, false, NULL},
                       rows, t->packed[packed]);
}

/* Takes such a matrix, and sums the positions by it. */
// NOLINTNEXTLINE(readability-non-const-parameter): the product writes to it
static void mix(const tile *t, float *out, size_t stride, const float *shares, size_t packed) {
    sb_multiply_packed(t->pass->team,
                       (sb_product){out, stride, t->queries, t->size, t->length, false, NULL},
                       (sb_factor){shares, t->stride, false}, t->packed[packed]);
}

/* Sums the queries by it. */
// NOLINTNEXTLINE(readability-non-const-parameter): the product writes to it
static void mix_back(const tile *t, float *sums, const float *shares, sb_factor rows, bool adds) {
    sb_multiply(t->pass->team,
                (sb_product){sums, 2 * t->size, t->length, t->size, t->queries, adds, NULL},
                (sb_factor){shares, t->stride, true}, rows);
}

/* Returns how many of the queries are saturated. */
static size_t find_weights(const tile *t) {
    compare(t, t->weights, input(t, t->query, false), KEYS_ACROSS);
    size_t saturated = 0;
    for (float *row = t->weights; row < t->weights + t->queries * t->stride; row += t->stride)
        saturated += sb_softmax_row(row, row, t->length, t->scale) > SB_SURE;
    return saturated;
}

/* The input's gradient takes the input's place. Every tile of a head adds to the gradients of its
   keys and values, so those wait in `sums`. */
static void attend_backward(const tile *t, bool adds) {
    sb_factor dy = {t->pass->dy + t->output, t->pass->op->width, false};
    mix_back(t, t->sums + t->size, t->weights, dy, adds);
    compare(t, t->gradients, dy, VALUES);
    for (size_t at = 0; at < t->queries * t->stride; at += t->stride)
        sb_softmax_row_backward(t->gradients + at, t->gradients + at, t->weights + at, t->length,
                                t->scale);
    mix_back(t, t->sums, t->gradients, input(t, t->query, false), adds);
    mix(t, t->pass->dx[0] + t->query, 3 * t->pass->op->width, t->gradients, KEYS_DOWN);
}

static void store_sums(const tile *t) {
    for (size_t i = 0; i < 2 * t->length; i++)
        sb_set_rows(t->pass->dx[0] + (i % 2 ? t->value : t->key) + i / 2 * 3 * t->pass->op->width,
                    1, t->size, 0, t->sums + i * t->size);
}

static tile tile_of(const sb_op *op) {
    tile t = {.length = op->positions, .size = op->width / op->groups};
    t.scale = 1 / sqrtf((float)t.size);
    t.stride = sb_padded_columns(t.length) + SB_PANEL_MULTIPLE / 2;
    t.most = sb_least(sb_most(MOST_WEIGHTS / t.length, LEAST_QUERIES), t.length);
    t.room = sb_most(sb_padded_columns(t.length) * t.size, t.length * sb_padded_columns(t.size));
    return t;
}

size_t sb_attention_task_bytes(const sb_op *op) {
    tile t = tile_of(op);
    return (2 * t.most * t.stride + PACKED_COUNT * t.room + 2 * t.length * t.size) * sizeof(float);
}

static void run_heads(void *context, sb_loop_chunk chunk) {
    const sb_op_pass *pass = context;
    size_t width = pass->op->width;
    size_t heads = pass->op->groups;
    tile t = tile_of(pass->op);
    t.pass = pass;
    t.weights = sb_team_allocate(pass->team, sb_attention_task_bytes(pass->op), 1);
    if (!t.weights)
        return;
    t.gradients = t.weights + t.most * t.stride;
    for (size_t i = 0; i < PACKED_COUNT; i++)
        t.packed[i] = t.gradients + t.most * t.stride + i * t.room;
    t.sums = t.packed[0] + PACKED_COUNT * t.room;
    for (size_t head = chunk.begin; head < chunk.end && sb_team_goes_on(pass->team); head++) {
        size_t row = head / heads * t.length;
        size_t column = head % heads * t.size;
        size_t saturated = 0;
        t.key = row * 3 * width + width + column;
        t.value = t.key + width;
        pack_head(&t);
        for (size_t first = 0; first < t.length && sb_team_goes_on(pass->team); first += t.most) {
            t.queries = sb_least(t.most, t.length - first);
            t.query = (row + first) * 3 * width + column;
            t.output = (row + first) * width + column;
            saturated += find_weights(&t);
            if (pass->dy)
                attend_backward(&t, first > 0);
            else
                mix(&t, pass->y + t.output, width, t.weights, VALUES);
        }
        if (pass->dy)
            store_sums(&t);
        else
            pass->y[pass->rows * width + head] = (float)saturated / (float)t.length;
    }
    free(t.weights);
}

void sb_attention(sb_op_pass *pass) {
    const sb_op *op = pass->op;
    sb_team_split(pass->team, pass->samples * op->groups,
                  op->positions * (op->positions + op->width / op->groups), run_heads, pass);
}
