/* The primitive initializers, and the f32 numbers that a kernel draws them with. */
#ifndef SB_INIT_H
#define SB_INIT_H

#include "engine/tensor/step.h"

typedef enum sb_primitive {
    SB_CONSTANT,
    SB_UNIFORM,
    SB_NORMAL,
    SB_TRUNCATED_NORMAL,
    SB_LOG_UNIFORM,
    SB_ORTHOGONAL,
    SB_DIAGONAL,
    SB_DATA,
    SB_VIEW,
} sb_primitive;

enum { SB_PRIMITIVE_COUNT = SB_VIEW + 1 }; /* outside the enum, so that no switch needs a case */

typedef struct sb_primitive_traits {
    bool is_literal;    /* its values are written out, and so need not be floats */
    bool is_positional; /* a value depends on the position in the region, and not on the index */
} sb_primitive_traits;

static inline sb_primitive_traits sb_traits_of(sb_primitive primitive) {
    switch (primitive) {
    case SB_CONSTANT: return (sb_primitive_traits){.is_literal = true, .is_positional = false};
    case SB_UNIFORM:
    case SB_NORMAL:
    case SB_TRUNCATED_NORMAL:
    case SB_LOG_UNIFORM: return (sb_primitive_traits){.is_literal = false, .is_positional = false};
    case SB_ORTHOGONAL:
    case SB_VIEW: return (sb_primitive_traits){.is_literal = false, .is_positional = true};
    case SB_DIAGONAL:
    case SB_DATA: return (sb_primitive_traits){.is_literal = true, .is_positional = true};
    }
    __builtin_unreachable();
}

/* Which elements are zero instead. Not for a positional primitive. */
typedef enum sb_mask {
    SB_MASK_NONE,
    SB_MASK_INDEPENDENT,
    SB_MASK_EXACT, /* the same number in each column; the tensor must have two axes */
} sb_mask;

/* A region read as [stacked, rows, blocks, columns]: a matrix for each of the first and third. */
typedef struct sb_matrix_shape {
    uint64_t stacked, rows, blocks, columns;
} sb_matrix_shape;

enum {
    SB_MOST_MATRIX_ELEMENTS = 1 << 28, /* rows * blocks * columns of orthogonal matrices */
    SB_MOST_EXACT_ROWS = 1 << 30,
    SB_MOST_DIGITS = 16,
};

typedef struct sb_digit {
    uint64_t size;
    int64_t stride;
} sb_digit;

/* Position p of a region is map(source[offset + the sum of each digit of p times its stride]). */
typedef struct sb_view {
    const struct sb_tensor *source;
    uint64_t offset;
    const sb_digit *digits; /* the slowest first; their sizes multiply to the region's */
    size_t digit_count;
    const sb_step *steps;
    size_t step_count;
} sb_view;

/* A log-uniform's bounds lie within these, which keeps every step a normal f32. */
#define SB_LEAST_LOG_BOUND 1e-30
#define SB_MOST_LOG_BOUND 1e30

/* The steps between a word and its value. A draw takes the shortest formula that gives its bits,
   so a uniform that cannot leave its bounds skips the clamp. */
typedef enum sb_formula {
    SB_FORMULA_LINEAR,
    SB_FORMULA_CLAMPED_LINEAR,
    SB_FORMULA_QUANTILE,
    SB_FORMULA_WINDOWED_QUANTILE,
    SB_FORMULA_EXPONENTIAL,
    SB_FORMULA_INVERSE_SOFTPLUS,
    SB_FORMULA_SCALED, /* the word is already an f32 value */
} sb_formula;

/* For the cases of a switch that gives each formula code of its own. */
#define SB_EACH_FORMULA(X)                                                                         \
    X(SB_FORMULA_LINEAR)                                                                           \
    X(SB_FORMULA_CLAMPED_LINEAR)                                                                   \
    X(SB_FORMULA_QUANTILE)                                                                         \
    X(SB_FORMULA_WINDOWED_QUANTILE)                                                                \
    X(SB_FORMULA_EXPONENTIAL)                                                                      \
    X(SB_FORMULA_INVERSE_SOFTPLUS)                                                                 \
    X(SB_FORMULA_SCALED)

typedef struct sb_draw {
    sb_formula formula;
    float shift, scale;      /* the centre and half-width, or the mean and std */
    float low, high;         /* the clamp */
    float mass, middle;      /* the window covers middle - mass to middle + mass of (-1, 1) */
    float low_gap, high_gap; /* what it leaves out at each end, to full precision */
    float octaves;           /* a log-uniform spans twice this many */
    float ends[2];           /* its low and high */
    float log_ends[2];
    bool skips_cache; /* a hint to the CPU's kernels, which a fill may set in a copy */
} sb_draw;

/* Fields that the primitive does not use are zero. */
typedef struct sb_init {
    sb_primitive primitive;
    sb_mask mask;
    double sparsity;
    sb_number constant; /* the value, or the gain of the matrices */
    double mean, std, low, high;
    bool inverse_softplus; /* then high is at most 1 */
    sb_matrix_shape matrices;
    const sb_number *values; /* one for each element of the region */
    size_t value_count;
    sb_view view;
    sb_draw draw; /* set by sb_init_prepare */
} sb_init;

/* Derives `draw` from parameters that are finite, with std >= 0 and low <= high. Returns false for
   a window that holds less than 2^-30 of the mass. */
bool sb_init_prepare(sb_init *init);

/* The first of an initializer's literal numbers that `dtype` cannot hold, or NULL. */
const sb_number *sb_init_misfit(const sb_init *init, sb_dtype dtype);

static inline bool sb_init_is_literal(const sb_init *init) {
    return sb_traits_of(init->primitive).is_literal;
}

static inline bool sb_init_is_positional(const sb_init *init) {
    return sb_traits_of(init->primitive).is_positional;
}

/* Whether each value comes from its own word, by `draw`. */
static inline bool sb_init_is_drawn(const sb_init *init) {
    return !sb_init_is_literal(init) && !sb_init_is_positional(init);
}

/* Every value of a draw or of an orthogonal matrix is within these, once they are rounded alike. */
void sb_init_bounds(double *low, double *high, const sb_init *init);

/* No value of a random initializer is larger in magnitude than this. */
double sb_init_reach(const sb_init *init);

/* How large a value usually is, or 0 if that is not for a dtype to spoil. */
double sb_init_magnitude(const sb_init *init);

/* Whether every value is finite, or exact, in `dtype`. Only then may it be filled in `dtype`.
   For a view, ask sb_view_check. */
bool sb_init_fits(const sb_init *init, sb_dtype dtype);

#endif
