/* Matrix products in f32, on the calling thread. They are not OpenBLAS's, which copies both factors
   into its own order at every call: a recurrent layer uses one matrix at every step, and the
   products of attention are so small that the copies cost as much as the arithmetic.

   An element's sum depends only on its own row and column, so any split gives the same bits. */
#ifndef SB_PRODUCT_H
#define SB_PRODUCT_H

#include "support/threads.h"

/* A row-major matrix, whose rows start `stride` values apart, or its transpose. */
typedef struct sb_factor {
    const float *values;
    size_t stride;
    bool is_transposed;
} sb_factor;

static inline sb_factor sb_factor_from(sb_factor f, size_t row, size_t column) {
    f.values += f.is_transposed ? column * f.stride + row : row * f.stride + column;
    return f;
}

/* out = a * b, or out += a * b. */
typedef struct sb_product {
    float *out;
    size_t stride, rows, columns, depth;
    bool adds;
    const float *bias; /* NULL, or for each row of a product that does not add */
} sb_product;

static inline sb_product sb_product_from(sb_product p, size_t row, size_t column) {
    p.out += row * p.stride + column;
    p.rows -= row;
    p.columns -= column;
    p.bias = p.bias ? p.bias + column : NULL;
    return p;
}

void sb_multiply(sb_team *team, sb_product product, sb_factor a, sb_factor b);

/* The transpose of `b` times `b`, of a few hundred columns. The result is symmetric, so this does
   half of the work, and what it leaves below the diagonal has no meaning. */
void sb_square(sb_team *team, sb_product product, sb_factor b);

/* A packed factor is in panels of a few columns, each of them row-major. Its columns are padded to
   a multiple of this, and from any such multiple on, the rest is a packed factor too. */
enum { SB_PANEL_MULTIPLE = 32 };

static inline size_t sb_padded_columns(size_t columns) {
    return (columns + SB_PANEL_MULTIPLE - 1) / SB_PANEL_MULTIPLE * SB_PANEL_MULTIPLE;
}

void sb_pack(float *out, sb_factor b, size_t depth, size_t columns);
void sb_multiply_packed(sb_team *team, sb_product product, sb_factor a, const float *b);

/* What panels.c gives for one kind of CPU. */
typedef struct sb_panel_kernel {
    size_t panel; /* its columns */
    void (*pack)(float *out, sb_factor b, size_t depth, size_t columns);
    /* The panels of `b` have `b_depth` rows, of which the product may take fewer. */
    void (*multiply)(const sb_product *product, sb_factor a, const float *b, size_t b_depth);
} sb_panel_kernel;

extern const sb_panel_kernel sb_panels_avx512, sb_panels_avx2, sb_panels_portable;

#endif
