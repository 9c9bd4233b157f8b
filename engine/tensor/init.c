#include "engine/tensor/init.h"

#include "engine/tensor/scalar.h"

#include <math.h>

/* The end words are 2^-33 of the mass from the ends: 6.34 sigmas out for the whole normal, and
   9.01 at most for a window of the least mass. */
static const double LEAST_MASS = 0x1p-30;
static const double NORMAL_REACH = 6.4;
static const double WINDOW_REACH = 9.1;
static const double ORTHOGONAL_REACH = 1.001; /* a unit vector, with room for its rounding */

static sb_draw uniform_draw(const sb_init *init) {
    sb_draw draw = {
        .shift = (float)(init->low / 2 + init->high / 2),
        .scale = (float)(init->high / 2 - init->low / 2),
        .low = (float)init->low,
        .high = (float)init->high,
    };
    /* Rounding is monotonic, so only the two ends need a look. */
    bool escapes = draw.shift - draw.scale < draw.low || draw.shift + draw.scale > draw.high;
    draw.formula = escapes ? SB_FORMULA_CLAMPED_LINEAR : SB_FORMULA_LINEAR;
    return draw;
}

static sb_draw normal_draw(const sb_init *init) {
    return (sb_draw){
        .formula = SB_FORMULA_QUANTILE,
        .shift = (float)init->mean,
        .scale = (float)init->std,
        .mass = 1,
    };
}

static bool window_draw(sb_draw *draw, const sb_init *init) {
    if (init->std == 0)
        return false;
    double a = (init->low - init->mean) / init->std;
    double b = (init->high - init->mean) / init->std;
    double below = sb_normal_cdf(a);
    double above = sb_normal_cdf(-b);
    /* Subtract on the side where both terms are small, or a window in a tail loses its digits. */
    double mass = a >= 0 ? sb_normal_cdf(-a) - above : sb_normal_cdf(b) - below;

    *draw = normal_draw(init);
    draw->formula = SB_FORMULA_WINDOWED_QUANTILE;
    draw->low = (float)init->low;
    draw->high = (float)init->high;
    draw->mass = (float)mass;
    draw->middle = (float)(below - above);
    draw->low_gap = (float)(2 * below);
    draw->high_gap = (float)(2 * above);
    return mass >= LEAST_MASS;
}

/* ln(e^t - 1), by the series that the kernels use. */
static double inverse_softplus(double t) {
    double u = t * t;
    return sb_log(t) + (t / 2 + u * (1.0 / 24 + u * (-1.0 / 2880 + u * (1.0 / 181440))));
}

static sb_draw log_uniform_draw(const sb_init *init) {
    bool inverse = init->inverse_softplus;
    double log_low = sb_log(init->low);
    double log_high = sb_log(init->high);
    return (sb_draw){
        .formula = inverse ? SB_FORMULA_INVERSE_SOFTPLUS : SB_FORMULA_EXPONENTIAL,
        .scale = 1,
        .low = (float)(inverse ? inverse_softplus(init->low) : init->low),
        .high = (float)(inverse ? inverse_softplus(init->high) : init->high),
        .octaves = (float)((log_high - log_low) / (2 * M_LN2)),
        .ends = {(float)init->low, (float)init->high},
        .log_ends = {(float)log_low, (float)log_high},
    };
}

bool sb_init_prepare(sb_init *init) {
    switch (init->primitive) {
    case SB_UNIFORM: init->draw = uniform_draw(init); break;
    case SB_NORMAL: init->draw = normal_draw(init); break;
    case SB_TRUNCATED_NORMAL: return window_draw(&init->draw, init);
    case SB_LOG_UNIFORM: init->draw = log_uniform_draw(init); break;
    case SB_ORTHOGONAL:
        init->draw = (sb_draw){.formula = SB_FORMULA_SCALED, .scale = (float)init->constant.value};
        break;
    case SB_CONSTANT:
    case SB_DIAGONAL:
    case SB_DATA:
    case SB_VIEW: break;
    }
    return true;
}

void sb_init_bounds(double *low, double *high, const sb_init *init) {
    *low = init->inverse_softplus ? init->draw.low : init->low;
    *high = init->inverse_softplus ? init->draw.high : init->high;
    if (init->primitive == SB_NORMAL) {
        *low = init->mean - NORMAL_REACH * init->std;
        *high = init->mean + NORMAL_REACH * init->std;
    } else if (init->primitive == SB_TRUNCATED_NORMAL) {
        *low = fmax(*low, init->mean - WINDOW_REACH * init->std);
        *high = fmin(*high, init->mean + WINDOW_REACH * init->std);
    } else if (init->primitive == SB_ORTHOGONAL) {
        *high = ORTHOGONAL_REACH * fabs(init->constant.value);
        *low = -*high;
    }
}

double sb_init_reach(const sb_init *init) {
    double low;
    double high;
    sb_init_bounds(&low, &high, init);
    return fmax(fabs(low), fabs(high));
}

double sb_init_magnitude(const sb_init *init) {
    double bound = fmax(fabs(init->low), fabs(init->high));
    switch (init->primitive) {
    case SB_UNIFORM:
    case SB_LOG_UNIFORM: return init->inverse_softplus ? 0 : bound;
    case SB_NORMAL: return fmax(fabs(init->mean), init->std);
    case SB_TRUNCATED_NORMAL: return fmin(fmax(fabs(init->mean), init->std), bound);
    case SB_ORTHOGONAL:
        return init->constant.value /
               sqrt(fmax((double)init->matrices.rows, (double)init->matrices.columns));
    case SB_CONSTANT:
    case SB_DIAGONAL: return fabs(init->constant.value);
    case SB_DATA:
        for (size_t i = 0; i < init->value_count; i++)
            bound = fmax(bound, fabs(init->values[i].value));
        return bound;
    case SB_VIEW: return 0;
    }
    __builtin_unreachable();
}

const sb_number *sb_init_misfit(const sb_init *init, sb_dtype dtype) {
    if (init->primitive != SB_DATA)
        return sb_dtype_holds(dtype, &init->constant) ? NULL : &init->constant;
    for (const sb_number *value = init->values; value < init->values + init->value_count; value++)
        if (!sb_dtype_holds(dtype, value))
            return value;
    return NULL;
}

bool sb_init_fits(const sb_init *init, sb_dtype dtype) {
    if (sb_init_is_literal(init))
        return !sb_init_misfit(init, dtype);
    if (init->primitive == SB_ORTHOGONAL && sb_dtype_components(dtype) > 1)
        return false;
    /* Every draw is made in f32, so f64 has no more room than f32. */
    return sb_dtype_has_precision(dtype) && isfinite(init->draw.shift) &&
           isfinite(init->draw.scale) && (float)sb_init_reach(init) < sb_dtypes[dtype].overflow;
}
