/* The extreme singular values, beside those of LAPACK's whole decomposition. */
#include "probe/ops/spectrum.h"
#include "support/blas.h"
#include "tests/support/check.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>

static float random_value(void) { return (float)(random_bits() >> 40) * 0x1p-23F - 1; }

static float *random_matrix(size_t rows, size_t columns) {
    float *values = scratch(rows * columns * sizeof *values);
    for (size_t i = 0; i < rows * columns; i++)
        values[i] = random_value();
    return values;
}

static void check(const float *values, size_t rows, size_t columns) {
    size_t side = rows < columns ? rows : columns;
    double *copy = scratch(rows * columns * sizeof *copy);
    double *expected = scratch(side * sizeof *expected);
    for (size_t i = 0; i < rows * columns; i++)
        copy[i] = values[i];
    assert_int_equal(LAPACKE_dgesdd(LAPACK_COL_MAJOR, 'N', (int)columns, (int)rows, copy,
                                    (int)columns, expected, NULL, 1, NULL, 1),
                     0);
    sb_extremes actual = sb_singular_extremes(&(sb_team){0}, (sb_array){values, rows, columns});
    double least = expected[side - 1];
    if (!(fabs(actual.greatest - expected[0]) <= 1e-5 * expected[0] &&
          fabs(actual.least - least) <= 1e-5 * least + 1e-7 * expected[0]))
        fail_msg("%zu x %zu: %.9g to %.9g, and not %.9g to %.9g", rows, columns, actual.least,
                 actual.greatest, least, expected[0]);
}

static void random_matrices_of_any_shape(void **state) {
    (void)state;
    for (int turn = 0; turn < 150; turn++) {
        size_t one = 1 + random_below(turn < 130 ? 40 : 300);
        size_t other = turn % 3 ? 1 + random_below(600) : one;
        check(random_matrix(one, other), one, other);
        check(random_matrix(other, one), other, one);
    }
}

static void matrices_at_the_ends_of_f32(void **state) {
    (void)state;
    static const float SCALES[] = {0, 1e-35F, 3e38F};
    for (size_t turn = 0; turn < COUNT(SCALES); turn++) {
        float *values = random_matrix(50, 70);
        for (size_t i = 0; i < 50 * 70; i++)
            values[i] *= SCALES[turn];
        check(values, 50, 70);
    }
}

enum { SIDE = 600 };

static float identity(size_t row, size_t column) { return (float)(row == column); }
static float constant(size_t row, size_t column) {
    (void)row;
    (void)column;
    return 1;
}
static float graded(size_t row, size_t column) {
    return row == column ? powf(0.98F, (float)row) : 0;
}
static float one_just_above(size_t row, size_t column) {
    return row == column ? 1 + (row == 77 ? 1e-3F : 1e-4F * random_value()) : 0;
}
static float differences(size_t row, size_t column) {
    return (float)(row == column) - (float)(row == column + 1);
}

static float one_just_below(size_t row, size_t column) {
    return 2 * identity(row, column) - one_just_above(row, column);
}
static float one_far_below(size_t row, size_t column) {
    return row == column ? (row == 77 ? 0.2F : 1 + 0.5F * random_value()) : 0;
}
static float smoothing(size_t row, size_t column) {
    return identity(row, column) + 0.5F * identity(row, column + 1);
}

/* Equal, crowded, missing and widely spread values, which are hard for Lanczos' method. The part
   of each that is oblong takes the other way. */
static void matrices_with_a_pattern(void **state) {
    (void)state;
    float (*const PATTERNS[])(size_t, size_t) = {identity,       constant,       graded,
                                                 one_just_above, one_just_below, one_far_below,
                                                 smoothing,      differences};
    float *values = scratch(SIDE * SIDE * sizeof *values);
    for (size_t turn = 0; turn < COUNT(PATTERNS); turn++) {
        for (size_t i = 0; i < SIDE * SIDE; i++)
            values[i] = PATTERNS[turn](i / SIDE, i % SIDE);
        check(values, SIDE, SIDE);
        check(values, SIDE / 2, SIDE);
    }
}

/* Oblong matrices start in f32, which must give way wherever it would not be right. */
static void oblong_matrices_of_any_condition(void **state) {
    (void)state;
    static const float SCALES[] = {1, 1e-22F, 1e19F};
    static const float SHRINKS[] = {1, 0.4F, 1e-3F, 0};
    for (size_t turn = 0; turn < COUNT(SCALES) * COUNT(SHRINKS); turn++) {
        size_t rows = turn ? 900 : 20000;
        size_t columns = turn == 3 ? 300 : 40;
        float *values = random_matrix(rows, columns);
        for (size_t i = 0; i < rows * columns; i++)
            values[i] *= SCALES[turn % 3];
        for (size_t i = 0; i < rows * columns; i += columns) /* two columns draw near each other */
            values[i] = values[i + 1] + (values[i] - values[i + 1]) * SHRINKS[turn / 3];
        check(values, rows, columns);
        check(values, columns, rows); /* NOLINT(*-suspicious-call-argument): as a wide matrix */
    }
}

static void equal_rows_are_counted(void **state) {
    (void)state;
    static const float VALUES[] = {1, 2, 0, 5, 1, 3, 1, 2, -0.0F, 5, 7, 7, 1, 2};
    assert_int_equal(sb_count_twins(&(sb_team){0}, (sb_array){VALUES, 7, 2}, NULL), 5);
    assert_int_equal(sb_count_twins(&(sb_team){0}, (sb_array){VALUES, 3, 2}, NULL), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_matrices_of_any_shape),
        cmocka_unit_test(matrices_at_the_ends_of_f32),
        cmocka_unit_test(matrices_with_a_pattern),
        cmocka_unit_test(oblong_matrices_of_any_condition),
        cmocka_unit_test(equal_rows_are_counted),
    };
    openblas_set_num_threads(1); /* the oracle's own team would only slow its small calls */
    if (sb_blas_load(NULL) != SB_OK)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
