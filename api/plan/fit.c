/* Whether a tensor can be filled in a dtype, and if not, why. */
#include "api/plan/plan.h"

#include "api/json/json.h"
#include "support/numerics.h"
#include "support/threads.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const char *drawn_name(sb_dtype dtype) {
    return dtype == SB_F64 ? "f32, in which all values are drawn" : sb_dtypes[dtype].name;
}

static void explain_integer_misfit(const sb_init *init, sb_dtype dtype, sb_error *error) {
    const sb_dtype_traits *traits = &sb_dtypes[dtype];
    const char *name = sb_dtypes[dtype].name;
    if (!sb_init_is_literal(init)) {
        sb_error_add(error, "%s cannot hold random values; use a float dtype or a constant", name);
        return;
    }
    const sb_number *misfit = sb_init_misfit(init, dtype);
    sb_error_add(error, "%s holds the integers from %s%" PRIu64 " to %" PRIu64 ", not %.17g", name,
                 traits->most_negative ? "-" : "", traits->most_negative, traits->most_positive,
                 misfit->value);
    if (init->primitive != SB_DIAGONAL && !misfit->is_whole && !misfit->is_infinite &&
        fabs(misfit->value) >= (double)SB_JSON_EXACT_LIMIT)
        sb_error_add(error, "; from 2^53 on, write an integer as a string to keep its digits");
}

static sb_status check_overflow(const sb_init *init, sb_dtype dtype, const sb_path *path,
                                sb_error *error) {
    if (sb_init_fits(init, dtype))
        return SB_OK;
    sb_error_set(error, SB_INVALID_LAYOUT, path, "%s", "");
    if (init->primitive == SB_ORTHOGONAL && sb_dtype_components(dtype) > 1) {
        sb_error_add(error, "an orthogonal matrix is real; use a float dtype");
        return SB_INVALID_LAYOUT;
    }
    if (!sb_dtype_has_precision(dtype)) {
        explain_integer_misfit(init, dtype, error);
        return SB_INVALID_LAYOUT;
    }
    double reach = sb_init_is_literal(init)
                       ? sb_init_misfit(init, dtype)->value
                       : fmax(sb_init_reach(init), fmax(fabs(init->mean), init->std));
    sb_error_add(error, "%g would overflow %s; use smaller values%s", reach, drawn_name(dtype),
                 dtype == SB_F16 ? ", or bf16 or f32" : "");
    return SB_INVALID_LAYOUT;
}

/* How large a region's values should be, if they are zeros in `dtype`. Otherwise 0. */
static double lost_magnitude(const sb_tensor *tensor, const sb_init *init, sb_dtype dtype,
                             sb_view_checker *checker) {
    if (!sb_dtype_has_precision(dtype))
        return 0;
    if (init->primitive != SB_VIEW) {
        double magnitude = sb_init_magnitude(init);
        double made = sb_init_is_literal(init) ? magnitude : (float)magnitude;
        return sb_precision_round(sb_dtypes[dtype].precision, made) == 0 ? magnitude : 0;
    }
    if (dtype != SB_F16) /* which alone has less range than the draws */
        return 0;
    sb_view_fault narrow = sb_view_check(checker, &init->view, tensor, dtype);
    if (narrow.problem != SB_VIEW_FITS || narrow.low != 0 || narrow.high != 0)
        return 0;
    sb_view_fault wide = sb_view_check(checker, &init->view, tensor, SB_F32);
    return wide.problem == SB_VIEW_FITS ? fmax(-wide.low, wide.high) : 0;
}

static sb_status check_underflow(const sb_plan *plan, const sb_entry *entry, size_t region,
                                 sb_dtype dtype, sb_view_checker *checker, sb_error *error) {
    const sb_init *init = sb_entry_init(entry, region);
    double magnitude = lost_magnitude(&entry->tensor, init, dtype, checker);
    bool is_meant = plan->underflow == SB_UNDERFLOW_AS_PLANNED ||
                    (sb_init_is_literal(init) && entry->tensor.has_own_dtype);
    if (magnitude == 0 || plan->underflow == SB_UNDERFLOW_ANYWHERE ||
        (is_meant &&
         lost_magnitude(&entry->tensor, init, sb_entry_dtype(entry, plan->dtype), checker) > 0))
        return SB_OK;
    sb_error_set(error, SB_INVALID_LAYOUT, sb_entry_init_path(entry, region),
                 "values of about %g would underflow %s, and be zeros; use larger values%s",
                 magnitude, drawn_name(dtype),
                 dtype == SB_F16 ? ", or bf16 or f32, if only as this tensor's \"dtype\"" : "");
    return sb_blame_entry(SB_INVALID_LAYOUT, entry, error);
}

// NOLINTNEXTLINE(misc-no-recursion): the depth of views is limited
static sb_status check_view(const sb_plan *plan, const sb_entry *entry, size_t region,
                            sb_dtype dtype, sb_view_checker *checker, sb_error *error) {
    const sb_view *view = &sb_entry_init(entry, region)->view;
    const sb_entry *source = sb_entry_of(view->source);
    const sb_path *path = sb_entry_init_path(entry, region);
    sb_view_fault fault = sb_view_check(checker, view, &entry->tensor, dtype);
    const char *step = fault.step < view->step_count
                           ? sb_operations[view->steps[fault.step].operation].name
                           : "rounding";
    switch (fault.problem) {
    case SB_VIEW_FITS: return SB_OK;
    case SB_VIEW_NO_MEMORY: return SB_FAIL_MEMORY(error);
    case SB_VIEW_SOURCE_MISFIT:
        SB_TRY(sb_entry_check_dtype(plan, source, fault.dtype, checker, error));
        return SB_FAIL_MEMORY(error); /* which is all else that could have failed it */
    case SB_VIEW_NOT_FLOAT:
        sb_error_set(error, SB_INVALID_LAYOUT, path,
                     "a view cannot map or convert %s; give it the dtype of \"%s\" and no map, or "
                     "make both floats",
                     sb_dtypes[fault.dtype].name, SB_SHOW(source->name));
        break;
    case SB_VIEW_DOMAIN:
    case SB_VIEW_OVERFLOW:
        sb_error_set(error, SB_INVALID_LAYOUT, path,
                     "%s could %s in %s, since \"%s\" gives it values from %g to %g; narrow them "
                     "first, with a clamp",
                     step, fault.problem == SB_VIEW_DOMAIN ? "give NaN or an infinity" : "overflow",
                     sb_dtypes[fault.dtype].name, SB_SHOW(source->name), fault.low, fault.high);
        break;
    }
    return sb_blame_entry(SB_INVALID_LAYOUT, entry, error);
}

// NOLINTNEXTLINE(misc-no-recursion): the depth of views is limited
sb_status sb_entry_check_dtype(const sb_plan *plan, const sb_entry *entry, sb_dtype dtype,
                               sb_view_checker *checker, sb_error *error) {
    if (entry->valueless) /* which is never filled, and has no range to check */
        return SB_OK;
    if (sb_dtype_components(dtype) != sb_tensor_components(&entry->tensor))
        return sb_blame_entry(SB_FAIL(error, SB_INVALID_LAYOUT, entry->path,
                                      "a tensor is complex if its own \"dtype\" is c64, and then "
                                      "in no other dtype; %s does not fit",
                                      sb_dtypes[dtype].name),
                              entry, error);
    for (size_t region = 0; region <= entry->tensor.part_count; region++) {
        const sb_init *init = sb_entry_init(entry, region);
        const sb_path *path = sb_entry_init_path(entry, region);
        SB_TRY(sb_poll_at((size_t)(entry - plan->entries) + region, error));
        SB_TRY(init->primitive == SB_VIEW
                   ? check_view(plan, entry, region, dtype, checker, error)
                   : sb_blame_entry(check_overflow(init, dtype, path, error), entry, error));
        SB_TRY(check_underflow(plan, entry, region, dtype, checker, error));
    }
    return SB_OK;
}

sb_status sb_plan_check_dtype(const sb_plan *plan, const sb_entry *entries, size_t count,
                              sb_dtype plan_dtype, sb_error *error) {
    size_t *sources;
    size_t source_count;
    SB_TRY(sb_plan_sources(&sources, &source_count, plan, entries, count, false, error));
    sb_view_checker checker = {.plan_dtype = plan_dtype};
    sb_numerics saved = sb_numerics_enter();
    sb_status status = SB_OK;
    for (size_t i = 0; i < count + source_count && status == SB_OK; i++) {
        const sb_entry *entry = i < count ? &entries[i] : &plan->entries[sources[i - count]];
        status = sb_entry_check_dtype(plan, entry, sb_tensor_dtype(&entry->tensor, plan_dtype),
                                      &checker, error);
    }
    sb_numerics_leave(saved);
    sb_view_checker_free(&checker);
    free(sources);
    return status;
}
