/* Matrix products of small integers, which are exact in any order, beside plain loops. */
#include "probe/product/product.h"
#include "tests/support/check.h"

typedef struct example {
    sb_product product;
    sb_factor a, b;
    float *expected;
} example;

static float *random_values(size_t count) {
    float *values = scratch(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_below(17) - 8;
    return values;
}

static sb_factor random_factor(size_t rows, size_t columns) {
    bool is_transposed = random_below(2);
    size_t stride = (is_transposed ? rows : columns) + random_below(3);
    return (sb_factor){random_values(stride * (is_transposed ? columns : rows)), stride,
                       is_transposed};
}

/* The gaps between the rows of the result must stay as they are. */
static example random_example(size_t most_rows, size_t most_columns, size_t most_depth) {
    sb_product p = {.rows = 1 + random_below(most_rows),
                    .columns = 1 + random_below(most_columns),
                    .depth = 1 + random_below(most_depth)};
    p.stride = p.columns + random_below(3);
    p.out = random_values(p.rows * p.stride);
    p.adds = random_below(2);
    p.bias = !p.adds && random_below(2) ? random_values(p.columns) : NULL;
    example e = {p, random_factor(p.rows, p.depth), random_factor(p.depth, p.columns),
                 scratch(p.rows * p.stride * sizeof(float))};
    memcpy(e.expected, p.out, p.rows * p.stride * sizeof(float));
    for (size_t row = 0; row < p.rows; row++) {
        for (size_t column = 0; column < p.columns; column++) {
            float *sum = e.expected + row * p.stride + column;
            if (!p.adds)
                *sum = p.bias ? p.bias[column] : 0;
            for (size_t i = 0; i < p.depth; i++)
                *sum +=
                    *sb_factor_from(e.a, row, i).values * *sb_factor_from(e.b, i, column).values;
        }
    }
    return e;
}

static float *room_to_pack(const example *e) {
    return scratch(e->product.depth * sb_padded_columns(e->product.columns) * sizeof(float));
}

static void check(const example *e) {
    for (size_t i = 0; i < e->product.rows * e->product.stride; i++)
        if (e->product.out[i] != e->expected[i])
            fail_msg("element %zu of %zu x %zu x %zu", i, e->product.rows, e->product.columns,
                     e->product.depth);
}

static void check_kernel(const sb_panel_kernel *kernel) {
    for (int turn = 0; turn < 300; turn++) {
        example e = random_example(20, 140, 20);
        float *packed = room_to_pack(&e);
        kernel->pack(packed, e.b, e.product.depth, e.product.columns);
        kernel->multiply(&e.product, e.a, packed, e.product.depth);
        check(&e);
    }
}

static void the_portable_kernel(void **state) {
    (void)state;
    check_kernel(&sb_panels_portable);
}

#ifdef __x86_64__
static void the_avx2_kernel(void **state) {
    (void)state;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        skip();
    check_kernel(&sb_panels_avx2);
}

static void the_avx512_kernel(void **state) {
    (void)state;
    if (!__builtin_cpu_supports("avx512f"))
        skip();
    check_kernel(&sb_panels_avx512);
}
#endif

static void products_of_several_blocks(void **state) {
    (void)state;
    for (int turn = 0; turn < 24; turn++) {
        example e = random_example(40, 300, 1200);
        if (turn % 2) {
            float *packed = room_to_pack(&e);
            sb_pack(packed, e.b, e.product.depth, e.product.columns);
            sb_multiply_packed(&(sb_team){0}, e.product, e.a, packed);
        } else {
            sb_multiply(&(sb_team){0}, e.product, e.a, e.b);
        }
        check(&e);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_portable_kernel),
#ifdef __x86_64__
        cmocka_unit_test(the_avx2_kernel),
        cmocka_unit_test(the_avx512_kernel),
#endif
        cmocka_unit_test(products_of_several_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
