/* Cuts a product into blocks whose panels stay in the second-level cache. */
#include "probe/product/product.h"

#include "support/inline.h"

#include <stdlib.h>

enum { MOST_DEPTH = 512, MOST_COLUMNS = 128, CACHE_LINE = 64 };

static const sb_panel_kernel *kernel(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return &sb_panels_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &sb_panels_avx2;
#endif
    return &sb_panels_portable;
}

void sb_pack(float *out, sb_factor b, size_t depth, size_t columns) {
    kernel()->pack(out, b, depth, columns);
}

/* Takes a transposed factor a panel at a time, once it has been packed. */
static void multiply_by_panels(sb_product p, const float *a, const float *b,
                               bool starts_at_diagonal) {
    size_t panel = kernel()->panel;
    for (size_t row = 0; row < p.rows; row += panel) {
        size_t column = starts_at_diagonal ? row : 0;
        sb_product part = sb_product_from(p, row, column);
        part.rows = sb_least(panel, part.rows);
        kernel()->multiply(&part, (sb_factor){a + row * p.depth, panel, true}, b + column * p.depth,
                           p.depth);
    }
}

/* Without a `block`, `b` is packed already. With a `copy`, `a` is packed into that. */
static void multiply_blocks(sb_team *team, sb_product p, sb_factor a, sb_factor b, float *block,
                            float *copy) {
    size_t layers = sb_divide_up(p.depth, MOST_DEPTH);
    for (size_t layer = 0; layer < layers; layer++) {
        size_t first = p.depth * layer / layers;
        size_t depth = p.depth * (layer + 1) / layers - first;
        sb_factor left = sb_factor_from(a, 0, first);
        if (copy)
            sb_pack(copy, (sb_factor){left.values, left.stride, false}, depth, p.rows);
        for (size_t column = 0; column < p.columns; column += MOST_COLUMNS) {
            if (!sb_team_goes_on(team))
                return;
            sb_product part = sb_product_from(p, 0, column);
            part.columns = sb_least(MOST_COLUMNS, part.columns);
            part.depth = depth;
            part.adds |= layer > 0;
            if (block)
                sb_pack(block, sb_factor_from(b, first, column), depth, part.columns);
            if (copy)
                multiply_by_panels(part, copy, block, false);
            else if (block)
                kernel()->multiply(&part, left, block, depth);
            else
                kernel()->multiply(&part, left,
                                   b.values + column * p.depth + first * kernel()->panel, p.depth);
        }
    }
}

void sb_multiply_packed(sb_team *team, sb_product product, sb_factor a, const float *b) {
    multiply_blocks(team, product, a, (sb_factor){.values = b}, NULL, NULL);
}

void sb_multiply(sb_team *team, sb_product product, sb_factor a, sb_factor b) {
    size_t depth = sb_least(product.depth, MOST_DEPTH);
    size_t columns = sb_padded_columns(sb_least(product.columns, MOST_COLUMNS));
    /* A transposed factor is packed if it is read often, or its rows would evict each other. */
    bool packs = a.is_transposed && (product.columns > 64 || a.stride % 128 == 0);
    size_t rows = packs ? sb_padded_columns(product.rows) : 0;
    float *block = aligned_alloc(CACHE_LINE, depth * (columns + rows) * sizeof *block);
    if (block)
        multiply_blocks(team, product, a, b, block, rows ? block + depth * columns : NULL);
    else
        sb_team_fail(team, SB_NO_MEMORY, NULL);
    free(block);
}

void sb_square(sb_team *team, sb_product product, sb_factor b) {
    size_t size = sb_least(product.depth, MOST_DEPTH) * sb_padded_columns(product.columns);
    float *block = aligned_alloc(CACHE_LINE, size * sizeof *block);
    sb_team_fail(team, block ? SB_OK : SB_NO_MEMORY, NULL);
    for (size_t first = 0; block && first < product.depth && sb_team_goes_on(team);
         first += MOST_DEPTH) {
        sb_product layer = product;
        layer.depth = sb_least(MOST_DEPTH, product.depth - first);
        layer.adds |= first > 0;
        sb_pack(block, sb_factor_from(b, first, 0), layer.depth, layer.columns);
        multiply_by_panels(layer, block, block, true);
    }
    free(block);
}
