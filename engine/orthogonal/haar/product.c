/* The products are exact, so cutting them into bands changes no bit. */
#include "engine/orthogonal/haar/product.h"

#include "support/blas.h"

#include <float.h>

void sb_gram(sb_matrix c, sb_matrix v, sb_team *team) {
    for (sb_band band = {0}; sb_band_next(&band, v.rows, v.columns, team);)
        SB_BLAS(cblas_dsyrk, CblasColMajor, CblasUpper, CblasTrans, (int)c.rows,
                (int)(band.end - band.top), 1, v.elements + band.top, (int)v.stride, band.top > 0,
                c.elements, (int)c.stride);
}

void sb_inner_products(sb_matrix c, sb_matrix a, sb_matrix b, sb_team *team) {
    for (sb_band band = {0}; sb_band_next(&band, a.rows, sb_most(a.columns, b.columns), team);)
        SB_BLAS(cblas_dgemm, CblasColMajor, CblasTrans, CblasNoTrans, (int)c.rows, (int)c.columns,
                (int)(band.end - band.top), 1, a.elements + band.top, (int)a.stride,
                b.elements + band.top, (int)b.stride, band.top > 0, c.elements, (int)c.stride);
    sb_matrix_snap(c);
}

/* Whether f64 holds every multiple of 2^-bits up to `bound`. */
static bool fits_f64(double bound, int bits) {
    const double margin = 1 + 0x1p-20; /* the bound was itself rounded */
    return bound * margin < sb_power_of_two(DBL_MANT_DIG - bits);
}

static void add_by_blas(sb_matrix c, sb_matrix a, sb_matrix b) {
    SB_BLAS(cblas_dgemm, CblasColMajor, CblasNoTrans, CblasTrans, (int)c.rows, (int)c.columns,
            (int)a.columns, 1, a.elements, (int)a.stride, b.elements, (int)b.stride, 1, c.elements,
            (int)c.stride);
    sb_matrix_snap(c);
}

void sb_add_product(sb_matrix c, sb_matrix a, sb_matrix b, double bound, sb_team *team) {
    bool is_exact = fits_f64(bound, a.bits + b.bits);
    for (sb_band band = {0}; sb_band_next(&band, c.rows, sb_most(c.columns, a.columns), team);)
        (is_exact ? add_by_blas : sb_add_integer_product)(sb_band_of(c, band), sb_band_of(a, band),
                                                          b);
}
