/* Singular values are the roots of the eigenvalues of the Gram matrix, which is f64. Only its two
   ends are wanted. Lanczos' method finds the greatest of the matrix, and then that of its inverse,
   through its Cholesky factor. That is a few times less work than finding them all, and ends that
   are near each other take less still. */
#include "probe/ops/spectrum.h"

#include "probe/product/product.h"
#include "support/blas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PANEL = 256, TILE = 256, MOST_STEPS = 512, STEPS_BETWEEN_CHECKS = 8 };
enum { MOST_BAND_VALUES = 1 << 18 };

/* An eigenvalue lies within this fraction of the result. The error is nearer its square. */
static const double TOLERANCE = 1e-5;

/* A Gram matrix that is summed in f32 is off by some 10^-7 of its greatest eigenvalue. That is
   within the tolerance for singular values this near each other, and far from the ends of f32. */
static const double MOST_SINGLE_RATIO = 6;
static const double MOST_SINGLE_VALUE = 1e10;

typedef struct gram {
    sb_team *team;
    int side;
    double *matrix;  /* column-major, the lower triangle */
    double *scratch; /* for a panel, and then for Lanczos' vectors */
} gram;

static size_t scratch_size(size_t side) { return side * (MOST_STEPS + 1); }

/* The matrix from row and column `first` on becomes `factor` * P P' + `kept` times itself. P is
   column-major, or its transpose is. */
typedef struct update {
    const gram *g;
    size_t first;
    const double *panel;
    size_t stride, depth;
    bool is_transposed;
    double factor, kept;
} update;

/* In tiles, which keeps each call short. */
static void update_column(void *context, uint64_t task) {
    const update *u = context;
    size_t side = (size_t)u->g->side;
    size_t rest = side - u->first;
    size_t step = u->is_transposed ? u->stride : 1;
    size_t column = task * TILE;
    int width = (int)sb_least(TILE, rest - column);
    for (size_t row = column; row < rest && sb_team_goes_on(u->g->team); row += TILE) {
        double *out = u->g->matrix + (u->first + column) * side + u->first + row;
        const double *left = u->panel + row * step;
        if (row == column)
            SB_BLAS(cblas_dsyrk, CblasColMajor, CblasLower,
                    u->is_transposed ? CblasTrans : CblasNoTrans, width, (int)u->depth, u->factor,
                    left, (int)u->stride, u->kept, out, (int)side);
        else
            SB_BLAS(cblas_dgemm, CblasColMajor, u->is_transposed ? CblasTrans : CblasNoTrans,
                    u->is_transposed ? CblasNoTrans : CblasTrans, (int)sb_least(TILE, rest - row),
                    width, (int)u->depth, u->factor, left, (int)u->stride, u->panel + column * step,
                    (int)u->stride, u->kept, out, (int)side);
    }
}

static void add_square(update *u) {
    sb_team_compute(u->g->team, sb_divide_up((size_t)u->g->side - u->first, TILE), update_column,
                    u);
}

static void multiply_out(gram *g, sb_array m) {
    bool is_wide = m.count <= m.width;
    size_t length = is_wide ? m.width : m.count;
    for (size_t first = 0; first < length && sb_team_goes_on(g->team); first += PANEL) {
        size_t depth = sb_least(PANEL, length - first);
        size_t rows = is_wide ? m.count : depth;
        size_t columns = is_wide ? depth : m.width;
        const float *corner = m.values + first * (is_wide ? 1 : m.width);
        for (size_t row = 0; row < rows && (row % 32 || sb_team_goes_on(g->team)); row++)
#pragma omp simd
            for (size_t i = 0; i < columns; i++)
                g->scratch[row * columns + i] = corner[row * m.width + i];
        add_square(&(update){g, 0, g->scratch, columns, depth, is_wide, 1, first ? 1 : 0});
    }
}

typedef struct squaring {
    const gram *g;
    sb_array m;
} squaring;

/* One tile of the same, in f32. */
static void multiply_singles(void *context, uint64_t task) {
    const gram *g = ((const squaring *)context)->g;
    sb_array m = ((const squaring *)context)->m;
    size_t side = (size_t)g->side;
    size_t row = task % sb_divide_up(side, TILE) * TILE;
    size_t column = task / sb_divide_up(side, TILE) * TILE;
    size_t height = sb_least(TILE, side - row);
    size_t width = sb_least(TILE, side - column);
    float *sums = row < column ? NULL : sb_team_allocate(g->team, height * width, sizeof *sums);
    if (!sums)
        return;
    bool is_wide = m.count <= m.width;
    sb_factor vectors = {m.values, m.width, is_wide};
    sb_factor across = {m.values, m.width, !is_wide};
    sb_product tile = {sums, height, width, height, is_wide ? m.width : m.count, false, NULL};
    if (row == column)
        sb_square(g->team, tile, sb_factor_from(vectors, 0, row));
    else
        sb_multiply(g->team, tile, sb_factor_from(across, column, 0),
                    sb_factor_from(vectors, 0, row));
    for (size_t i = 0; i < width && g->team->status == SB_OK; i++)
#pragma omp simd
        for (size_t j = row == column ? i : 0; j < height; j++)
            g->matrix[(column + i) * side + row + j] = sums[i * height + j];
    free(sums);
}

/* Cholesky's factor in place, a column of tiles at a time. False if the matrix has none. */
static bool factor(gram *g) {
    int n = g->side;
    for (int first = 0; first < n; first += TILE) {
        int size = n - first < TILE ? n - first : TILE;
        double *corner = g->matrix + (size_t)first * (size_t)(n + 1);
        lapack_int info = -1;
        if (sb_team_goes_on(g->team))
            SB_BLAS(dpotrf_, "L", &size, corner, &n, &info, 1);
        if (info != 0)
            return false;
        for (int row = size; first + row < n && sb_team_goes_on(g->team); row += TILE)
            SB_BLAS(cblas_dtrsm, CblasColMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit,
                    n - first - row < TILE ? n - first - row : TILE, size, 1, corner, n,
                    corner + row, n);
        add_square(&(update){g, (size_t)first + (size_t)size, corner + size, (size_t)n,
                             (size_t)size, false, -1, 1});
    }
    return true;
}

/* How many columns make one call of BLAS that takes well under a millisecond. */
static int band_width(const gram *g) { return MOST_BAND_VALUES / g->side; }

/* Some columns of the lower triangle: a small triangle, and a rectangle below it. */
typedef struct band {
    int first, width, height;
    const double *corner, *below;
} band;

static band band_at(const gram *g, int first) {
    int width = g->side - first < band_width(g) ? g->side - first : band_width(g);
    const double *corner = g->matrix + (size_t)first * (size_t)(g->side + 1);
    return (band){first, width, g->side - first - width, corner, corner + width};
}

/* Adds the rectangle's product with `in` to `out`, or its transpose's, times `sign`. */
static void add_below(double *out, const gram *g, band b, enum CBLAS_TRANSPOSE how, double sign,
                      const double *in) {
    int end = b.first + b.width;
    SB_BLAS(cblas_dgemv, CblasColMajor, how, b.height, b.width, sign, b.below, g->side,
            in + (how == CblasTrans ? end : b.first), 1, 1,
            out + (how == CblasTrans ? b.first : end), 1);
}

static void times_matrix(double *out, const gram *g, const double *in) {
    memset(out, 0, (size_t)g->side * sizeof *out);
    for (int first = 0; first < g->side && sb_team_goes_on(g->team); first += band_width(g)) {
        band b = band_at(g, first);
        SB_BLAS(cblas_dsymv, CblasColMajor, CblasLower, b.width, 1, b.corner, g->side, in + first,
                1, 1, out + first, 1);
        add_below(out, g, b, CblasNoTrans, 1, in);
        add_below(out, g, b, CblasTrans, 1, in);
    }
}

static void times_inverse(double *out, const gram *g, const double *in) {
    int first = 0;
    sb_blas.cblas_dcopy(g->side, in, 1, out, 1);
    for (; first < g->side && sb_team_goes_on(g->team); first += band_width(g)) {
        band b = band_at(g, first);
        SB_BLAS(cblas_dtrsv, CblasColMajor, CblasLower, CblasNoTrans, CblasNonUnit, b.width,
                b.corner, g->side, out + first, 1);
        add_below(out, g, b, CblasNoTrans, -1, out);
    }
    while ((first -= band_width(g)) >= 0 && sb_team_goes_on(g->team)) {
        band b = band_at(g, first);
        add_below(out, g, b, CblasTrans, -1, out);
        SB_BLAS(cblas_dtrsv, CblasColMajor, CblasLower, CblasTrans, CblasNonUnit, b.width, b.corner,
                g->side, out + first, 1);
    }
}

/* Takes from the vector after the first `count` its parts along those from `first` on. Returns the
   last part. */
static double orthogonalise(const gram *g, int first, int count) {
    int n = g->side;
    double overlaps[MOST_STEPS] = {0};
    double *next = g->scratch + (size_t)count * (size_t)n;
    for (; first < count && sb_team_goes_on(g->team); first += band_width(g)) {
        int width = count - first < band_width(g) ? count - first : band_width(g);
        const double *basis = g->scratch + (size_t)first * (size_t)n;
        SB_BLAS(cblas_dgemv, CblasColMajor, CblasTrans, n, width, 1, basis, n, next, 1, 0,
                overlaps + first, 1);
        SB_BLAS(cblas_dgemv, CblasColMajor, CblasNoTrans, n, width, -1, basis, n, overlaps + first,
                1, 1, next, 1);
    }
    return overlaps[count - 1];
}

/* The tridiagonal matrix that Lanczos' method builds. */
typedef struct lanczos {
    int steps;
    double diagonal[MOST_STEPS], beside[MOST_STEPS];
} lanczos;

/* Its eigenvalues lie within those of the whole matrix, and near the ends they close in on them. */
typedef struct estimate {
    double value;
    bool is_near;
} estimate;

/* `rank` is 1 for the least. */
static estimate estimate_of(const lanczos *l, int rank) {
    int n = l->steps;
    double d[MOST_STEPS];
    double e[MOST_STEPS];
    double values[MOST_STEPS] = {NAN};
    double vector[MOST_STEPS];
    double work[5 * MOST_STEPS];
    lapack_int integers[5 * MOST_STEPS];
    lapack_int failures[MOST_STEPS];
    lapack_int found;
    sb_blas.cblas_dcopy(n, l->diagonal, 1, d, 1);
    sb_blas.cblas_dcopy(n, l->beside, 1, e, 1);
    lapack_int info;
    const double zero = 0;
    SB_BLAS(dstevx_, "V", "I", &n, d, e, &zero, &zero, &rank, &rank, &zero, &found, values, vector,
            &n, work, integers, failures, &info, 1, 1);
    double residual = l->beside[n - 1] * (info == 0 ? vector[n - 1] : 1);
    return (estimate){values[0], fabs(residual) <= TOLERANCE * values[0]};
}

/* Any fixed vector will do that has no pattern in common with a matrix. */
static void start_vector(double *out, int n) {
    uint64_t state = 1;
    for (int i = 0; i < n; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U; /* Knuth's */
        out[i] = (double)(state >> 11) * 0x1p-52 - 1;
    }
    sb_blas.cblas_dscal(n, 1 / sb_blas.cblas_dnrm2(n, out, 1), out, 1);
}

typedef void operator_fn(double *out, const gram *g, const double *in);

/* Takes the steps up to the next check. False if there can be no more. */
static bool advance(lanczos *l, const gram *g, operator_fn *apply, bool stays_orthogonal) {
    int n = g->side;
    if (l->steps == 0)
        start_vector(g->scratch, n);
    do {
        int step = l->steps++;
        double *next = g->scratch + (size_t)l->steps * (size_t)n;
        apply(next, g, next - n);
        l->diagonal[step] = orthogonalise(g, step > 1 ? step - 1 : 0, l->steps);
        if (stays_orthogonal)
            l->diagonal[step] += orthogonalise(g, 0, l->steps); /* what rounding has left */
        double rest = l->beside[step] = sb_blas.cblas_dnrm2(n, next, 1);
        if (l->steps == n || l->steps == MOST_STEPS || !(rest > 1e-12 * l->diagonal[0]) ||
            !sb_team_goes_on(g->team))
            return false;
        sb_blas.cblas_dscal(n, 1 / rest, next, 1);
    } while (l->steps % STEPS_BETWEEN_CHECKS);
    return true;
}

static double greatest_eigenvalue(const gram *g, operator_fn *apply) {
    lanczos l = {0};
    for (;;) {
        bool goes_on = advance(&l, g, apply, true);
        estimate top = estimate_of(&l, l.steps);
        if (top.is_near || !goes_on)
            return top.value;
    }
}

static sb_extremes extremes_of(gram *g) {
    sb_extremes out = {0, sqrt(greatest_eigenvalue(g, times_matrix))};
    if (factor(g))
        out.least = fmin(1 / sqrt(greatest_eigenvalue(g, times_inverse)), out.greatest);
    return out;
}

/* Ends that are near each other come from one run, with no factor. Vectors that lose their
   orthogonality only repeat an end that has been found (Paige, 1980). False for any other ends. */
static bool find_near_extremes(sb_extremes *out, const gram *g, sb_array m) {
    size_t tiles = sb_divide_up((size_t)g->side, TILE);
    sb_team_compute(g->team, tiles * tiles, multiply_singles, &(squaring){g, m});
    lanczos l = {0};
    estimate low = {0};
    estimate top = {0};
    for (bool goes_on = true; goes_on && !(low.is_near && top.is_near);) {
        goes_on = advance(&l, g, times_matrix, false);
        low = low.is_near ? low : estimate_of(&l, 1);
        top = top.is_near ? top : estimate_of(&l, l.steps);
        *out = (sb_extremes){sqrt(low.value), sqrt(top.value)};
        if (!(out->greatest < MOST_SINGLE_RATIO * out->least && out->greatest < MOST_SINGLE_VALUE &&
              out->least > 1 / MOST_SINGLE_VALUE))
            return false;
    }
    return low.is_near && top.is_near;
}

sb_extremes sb_singular_extremes(sb_team *team, sb_array matrix) {
    size_t side = sb_least(matrix.count, matrix.width);
    sb_extremes out = {NAN, NAN};
    if (side > SB_MOST_SPECTRUM_SIDE)
        return out;
    gram g = {.team = team, .side = (int)side};
    g.matrix = sb_team_allocate(team, side * side + scratch_size(side), sizeof *g.matrix);
    if (!g.matrix)
        return out;
    g.scratch = g.matrix + side * side;
    /* Only an oblong random matrix has its singular values near each other. */
    bool is_oblong = matrix.count + matrix.width >= 3 * side;
    if (!is_oblong || !find_near_extremes(&out, &g, matrix)) {
        multiply_out(&g, matrix);
        out = extremes_of(&g);
    }
    free(g.matrix);
    return out;
}

double sb_spectrum_work(size_t rows, size_t columns) {
    enum { LANCZOS = 4000, F64 = 2 }; /* for each element of the Gram matrix; and against f32 */
    double side = (double)sb_least(rows, columns);
    if (side > SB_MOST_SPECTRUM_SIDE)
        return 0;
    return side * (F64 * ((double)rows * (double)columns + side * side / 3) + LANCZOS * side);
}

double sb_spectrum_bytes(size_t rows, size_t columns) {
    size_t side = sb_least(rows, columns);
    return side > SB_MOST_SPECTRUM_SIDE
               ? 0
               : (double)((side * side + scratch_size(side)) * sizeof(double));
}
