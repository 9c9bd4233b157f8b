/* The inner loops of a matrix product (Goto and van de Geijn, Anatomy of High-Performance Matrix
   Multiplication). The build compiles this once for each width of vector. A tile of the result is
   summed in registers, from a strip of rows of one factor and a panel of columns of the other. */
#include "probe/product/product.h"
#include "support/inline.h"

/* A tile is as many panels wide as leaves a few registers for the factors. */
#if defined(__AVX512F__)
enum { LANES = 16, VECTORS = 2, MOST_PANELS = 2 };
#elif defined(__AVX2__)
enum { LANES = 8, VECTORS = 2, MOST_PANELS = 1 };
#elif defined(__aarch64__)
enum { LANES = 4, VECTORS = 4, MOST_PANELS = 1 };
#else
enum { LANES = 4, VECTORS = 2, MOST_PANELS = 1 };
#endif
enum { PANEL = LANES * VECTORS, STRIP = 6, AHEAD = 16 * PANEL /* values */ };

_Static_assert(SB_PANEL_MULTIPLE % PANEL == 0, "a packed factor has whole panels");

typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(4), may_alias));

/* Four values from each of four rows become four columns of a panel. */
SB_INLINE void transpose(float *out, const float *in, size_t stride) {
    quad a = *(const quad *)in;
    quad b = *(const quad *)(in + stride);
    quad c = *(const quad *)(in + 2 * stride);
    quad d = *(const quad *)(in + 3 * stride);
    quad pairs[2][2] = {{{a[0], b[0], a[1], b[1]}, {c[0], d[0], c[1], d[1]}},
                        {{a[2], b[2], a[3], b[3]}, {c[2], d[2], c[3], d[3]}}};
    SB_UNROLL
    for (size_t i = 0; i < 2; i++) {
        quad left = pairs[i][0];
        quad right = pairs[i][1];
        *(quad *)(out + 2 * i * PANEL) = (quad){left[0], left[1], right[0], right[1]};
        *(quad *)(out + (2 * i + 1) * PANEL) = (quad){left[2], left[3], right[2], right[3]};
    }
}

/* A cache line of each column at a time. It leaves the rows after the last four. */
static void transpose_panels(float *out, sb_factor b, size_t depth, size_t columns) {
    enum { LINE = 16 };
    for (size_t panel = 0; panel < columns; panel += PANEL) {
        for (size_t first = 0; first < depth; first += LINE) {
            for (size_t i = 0; i < PANEL; i += 4) {
                const float *in = b.values + (panel + i) * b.stride;
                SB_UNROLL
                for (size_t k = 0; k < 4; k++)
                    __builtin_prefetch(in + (PANEL + k) * b.stride + first, 0, 2);
                for (size_t row = first; row + 4 <= sb_least(depth, first + LINE); row += 4)
                    transpose(out + panel * depth + row * PANEL + i, in + row, b.stride);
            }
        }
    }
}

/* A few rows at a time, so that both sides are used in runs. */
static void copy_panels(float *out, sb_factor b, size_t depth, size_t columns) {
    enum { RUN = 8 };
    for (size_t first = 0; first < depth; first += RUN) {
        for (size_t column = 0; column < columns; column += PANEL) {
            for (size_t row = first; row < sb_least(depth, first + RUN); row++) {
                const float *in = b.values + row * b.stride + column;
                __builtin_prefetch(in + RUN * b.stride);
                SB_UNROLL
                for (size_t i = 0; i < VECTORS; i++)
                    ((vector *)(out + column * depth + row * PANEL))[i] = ((const vector *)in)[i];
            }
        }
    }
}

/* What vectors cannot take, which is the last few rows and columns, goes a value at a time. */
static void pack(float *out, sb_factor b, size_t depth, size_t columns) {
    size_t whole = columns / PANEL * PANEL;
    size_t done = b.is_transposed ? depth / 4 * 4 : depth;
    (b.is_transposed ? transpose_panels : copy_panels)(out, b, depth, whole);
    for (size_t column = 0; column < columns; column += PANEL)
        for (size_t row = column < whole ? done : 0; row < depth; row++)
            for (size_t i = 0; i < PANEL; i++)
                out[column * depth + row * PANEL + i] =
                    column + i < columns ? *sb_factor_from(b, row, column + i).values : 0;
}

/* Of the first factor. */
typedef struct strip {
    const float *values;
    size_t down, across;
} strip;

/* One row of a tile. */
SB_INLINE void store(sb_product p, const vector sums[VECTORS]) {
    float edge[PANEL];
    const float *addend = p.adds ? p.out : p.bias;
    bool has_addend = p.adds || p.bias;
    bool is_whole = p.columns == PANEL;
    SB_UNROLL
    for (size_t i = 0; i < VECTORS; i++) {
        vector sum = sums[i];
        if (has_addend && is_whole)
            sum += ((const vector *)addend)[i];
        ((vector *)(is_whole ? p.out : edge))[i] = sum;
    }
    for (size_t i = 0; !is_whole && i < p.columns; i++)
        p.out[i] = has_addend ? edge[i] + addend[i] : edge[i];
}

/* `p` has at most the columns of these panels, which start `apart` values from each other. */
SB_INLINE void multiply_tile(sb_product p, strip a, const float *b, size_t apart, size_t height,
                             size_t panels) {
    vector sums[STRIP][MOST_PANELS][VECTORS];
    SB_UNROLL
    for (size_t row = 0; row < height; row++) {
        SB_UNROLL
        for (size_t i = 0; i < panels * VECTORS; i++) {
            __builtin_prefetch(p.out + row * p.stride + i * LANES + LANES - 1, 1);
            sums[row][i / VECTORS][i % VECTORS] = (vector){0};
        }
    }
    for (const float *end = b + p.depth * PANEL; b != end; b += PANEL) {
        SB_UNROLL
        for (size_t k = 0; k < panels; k++)
            __builtin_prefetch(b + k * apart + AHEAD);
        SB_UNROLL
        for (size_t row = 0; row < height; row++) {
            SB_UNROLL
            for (size_t i = 0; i < panels * VECTORS; i++)
                sums[row][i / VECTORS][i % VECTORS] +=
                    a.values[row * a.down] *
                    ((const vector *)(b + i / VECTORS * apart))[i % VECTORS];
        }
        a.values += a.across;
    }
    SB_UNROLL
    for (size_t row = 0; row < height; row++) {
        SB_UNROLL
        for (size_t k = 0; k < panels; k++) {
            sb_product part = sb_product_from(p, row, k * PANEL);
            part.columns = sb_least(PANEL, part.columns);
            store(part, sums[row][k]);
        }
    }
}

/* The height becomes a constant, so that the sums stay in registers. */
SB_INLINE void multiply_strip(sb_product p, strip a, const float *b, size_t apart, size_t height,
                              size_t panels) {
    switch (height) {
    case 1: multiply_tile(p, a, b, apart, 1, panels); break;
    case 2: multiply_tile(p, a, b, apart, 2, panels); break;
    case 3: multiply_tile(p, a, b, apart, 3, panels); break;
    case 4: multiply_tile(p, a, b, apart, 4, panels); break;
    case 5: multiply_tile(p, a, b, apart, 5, panels); break;
    default: multiply_tile(p, a, b, apart, STRIP, panels);
    }
}

static void multiply(const sb_product *product, sb_factor a, const float *b, size_t b_depth) {
    const sb_product p = *product;
    strip s = {a.values, a.is_transposed ? 1 : a.stride, a.is_transposed ? a.stride : 1};
    for (size_t row = 0, height; row < p.rows; row += height, s.values += height * s.down) {
        /* Evenly, since a low tile has too few sums to hide their latency. */
        height = (p.rows - row) / sb_divide_up(p.rows - row, STRIP);
        for (size_t column = 0; column < p.columns; column += MOST_PANELS * PANEL) {
            sb_product tile = sb_product_from(p, row, column);
            if (tile.columns > (MOST_PANELS - 1) * PANEL)
                multiply_strip(tile, s, b + column * b_depth, PANEL * b_depth, height, MOST_PANELS);
            else
                multiply_strip(tile, s, b + column * b_depth, 0, height, 1);
        }
    }
}

const sb_panel_kernel SB_ISA_SYMBOL = {PANEL, pack, multiply};
