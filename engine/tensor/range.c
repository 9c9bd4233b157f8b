#include "engine/tensor/range.h"

#include "engine/tensor/view.h"

#include <search.h>
#include <stdlib.h>

typedef struct range {
    double low, high;  /* of the finite values; low > high if there are none */
    bool has_infinity; /* a constant that is meant to be one */
    bool has_atoms;    /* some exact values are likely, unlike those of a continuous draw */
} range;

static const range EMPTY = {.low = INFINITY, .high = -INFINITY};

static void include(range *all, range more) {
    *all = (range){fmin(all->low, more.low), fmax(all->high, more.high),
                   all->has_infinity || more.has_infinity, all->has_atoms || more.has_atoms};
}

static range rounded(range r, sb_precision precision) {
    r.low = sb_precision_round(precision, r.low);
    r.high = sb_precision_round(precision, r.high);
    return r;
}

static range range_of_init(const sb_init *init, sb_dtype dtype) {
    range all = EMPTY;
    if (!sb_init_is_literal(init)) {
        sb_init_bounds(&all.low, &all.high, init);
        all = rounded(all, SB_SINGLE);
        all.has_atoms = all.low == all.high;
    }
    bool is_data = init->primitive == SB_DATA;
    const sb_number *numbers = is_data ? init->values : &init->constant;
    for (size_t i = 0; i < (is_data ? init->value_count : sb_init_is_literal(init)); i++) {
        range one = {numbers[i].value, numbers[i].value, .has_atoms = true};
        include(&all, numbers[i].is_infinite ? (range){INFINITY, -INFINITY, true, true} : one);
    }
    if (init->mask != SB_MASK_NONE || init->primitive == SB_DIAGONAL ||
        (init->primitive == SB_CONSTANT && sb_dtype_components(dtype) > 1))
        include(&all, (range){.has_atoms = true});
    return rounded(all, sb_dtypes[dtype].precision);
}

/* False if the step is not defined for all of the range. Every step is monotonic on each side of
   zero, so its results at the ends and at zero bound the rest. */
static bool take_step(range *r, sb_typed_step step) {
    bool has_zero = r->low <= 0 && r->high >= 0;
    bool is_defined = true;
    bool turns = false;
    switch (step.operation) {
    case SB_STEP_SCALE: r->has_atoms |= step.a == 0; break;
    case SB_STEP_DIVIDE: is_defined = step.a != 0; break;
    case SB_STEP_RECIPROCAL: is_defined = !has_zero; break;
    case SB_STEP_SQUARE:
    case SB_STEP_ABS: turns = has_zero; break;
    case SB_STEP_SQRT: is_defined = r->low >= 0; break;
    case SB_STEP_SIGN:
    case SB_STEP_FLOOR:
    case SB_STEP_ABOVE:
    case SB_STEP_CLAMP: r->has_atoms = true; break;
    case SB_STEP_LOG: is_defined = r->low > 0 || (r->low == 0 && !r->has_atoms); break;
    case SB_STEP_LOG1P: is_defined = r->low > -1; break;
    case SB_STEP_INVERSE_SOFTPLUS: is_defined = r->low > 0; break;
    case SB_STEP_SHIFT:
    case SB_STEP_EXP:
    case SB_STEP_EXPM1:
    case SB_STEP_CAST: break;
    }
    if (!is_defined)
        return false;
    /* The logarithm of a subnormal is below the one that zero is given. */
    double first =
        sb_step_apply(step, step.operation == SB_STEP_LOG && has_zero ? 0x1p-1074 : r->low);
    double last = sb_step_apply(step, r->high);
    r->low = turns ? 0 : fmin(first, last);
    r->high = isnan(first + last) ? NAN : fmax(first, last);
    return true;
}

static bool is_finite(range r) { return isfinite(r.low) && isfinite(r.high); }

static sb_view_fault map_range(range *r, const sb_view *view, sb_dtype from, sb_dtype to) {
    sb_map map;
    if (!sb_view_map(&map, view, from, to))
        return (sb_view_fault){.problem = SB_VIEW_FITS};
    if (!sb_dtype_has_precision(from) || !sb_dtype_has_precision(to))
        return (sb_view_fault){SB_VIEW_NOT_FLOAT, .dtype = sb_dtype_has_precision(to) ? from : to};
    if (r->has_infinity && view->step_count > 0)
        return (sb_view_fault){SB_VIEW_DOMAIN, 0, -INFINITY, INFINITY, from};
    for (size_t i = 0; i <= view->step_count && r->low <= r->high; i++) {
        bool is_last = i == view->step_count;
        sb_typed_step step = is_last ? (sb_typed_step){SB_STEP_CAST, map.to, 0, 0} : map.steps[i];
        if (step.operation == SB_STEP_CAST)
            from = is_last ? to : view->steps[i].dtype;
        sb_view_fault fault = {SB_VIEW_DOMAIN, i, r->low, r->high, from};
        if (!take_step(r, step))
            return fault;
        fault.problem = SB_VIEW_OVERFLOW;
        if (!is_finite(*r))
            return fault;
    }
    return (sb_view_fault){.problem = SB_VIEW_FITS};
}

typedef struct known_source {
    const sb_tensor *tensor;
    sb_dtype dtype;
    sb_view_problem problem;
    range range;
} known_source;

static int compare_sources(const void *left, const void *right) {
    const known_source *a = left;
    const known_source *b = right;
    if (a->tensor != b->tensor)
        return (uintptr_t)a->tensor < (uintptr_t)b->tensor ? -1 : 1;
    return (int)a->dtype - (int)b->dtype;
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than SB_MOST_VIEW_DEPTH */
static sb_view_fault check_view(range *out, sb_view_checker *checker, const sb_view *view,
                                const sb_tensor *owner, sb_dtype dtype);

static void examine(known_source *source, sb_view_checker *checker) {
    const sb_tensor *tensor = source->tensor;
    if (sb_dtype_components(source->dtype) != sb_tensor_components(tensor))
        source->problem = SB_VIEW_SOURCE_MISFIT;
    for (size_t i = tensor->is_tiled; i <= tensor->part_count && !source->problem; i++) {
        const sb_init *init = i ? &tensor->parts[i - 1].init : &tensor->init;
        range own = EMPTY;
        if (init->primitive == SB_VIEW)
            source->problem = check_view(&own, checker, &init->view, tensor, source->dtype).problem;
        else if (sb_init_fits(init, source->dtype))
            own = range_of_init(init, source->dtype);
        else
            source->problem = SB_VIEW_SOURCE_MISFIT;
        include(&source->range, own);
    }
}

static known_source look_up(sb_view_checker *checker, const sb_tensor *tensor, sb_dtype dtype) {
    known_source source = {tensor, dtype, SB_VIEW_FITS, EMPTY};
    void *node = tfind(&source, &checker->known, compare_sources);
    if (node)
        return **(known_source **)node;
    examine(&source, checker);
    if (tensor->part_count == 0 && !sb_init_is_positional(&tensor->init))
        return source; /* as quick to examine as to find */
    known_source *kept = malloc(sizeof *kept);
    if (!kept || !tsearch(memcpy(kept, &source, sizeof source), &checker->known, compare_sources)) {
        free(kept);
        source.problem = SB_VIEW_NO_MEMORY;
    }
    return source; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
}

static sb_view_fault check_view(range *out, sb_view_checker *checker, const sb_view *view,
                                const sb_tensor *owner, sb_dtype dtype) {
    sb_dtype from = sb_source_dtype(view->source, owner, dtype, checker->plan_dtype);
    known_source source = look_up(checker, view->source, from);
    if (source.problem == SB_VIEW_NO_MEMORY)
        return (sb_view_fault){.problem = SB_VIEW_NO_MEMORY};
    if (source.problem != SB_VIEW_FITS)
        return (sb_view_fault){SB_VIEW_SOURCE_MISFIT, .dtype = from};
    *out = source.range;
    return map_range(out, view, from, dtype);
}
/* NOLINTEND(misc-no-recursion) */

sb_view_fault sb_view_check(sb_view_checker *checker, const sb_view *view, const sb_tensor *owner,
                            sb_dtype dtype) {
    range values = EMPTY;
    sb_view_fault fault = check_view(&values, checker, view, owner, dtype);
    if (fault.problem == SB_VIEW_FITS)
        return (sb_view_fault){.low = values.has_infinity ? -INFINITY : values.low,
                               .high = values.high};
    return fault;
}

void sb_view_checker_free(sb_view_checker *checker) {
    tdestroy(checker->known, free);
    checker->known = NULL;
}
