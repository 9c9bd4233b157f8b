#include "api/layout/initializers/region.h"

#include "api/layout/views/views.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The std of a standard normal cut at 2 sigmas, which variance scaling makes up for. */
static const double TRUNCATED_STD = 0.87962566103423978;

static const sb_init ZEROS = {.constant = {0, 0, true, false}};
static const sb_init ONES = {.constant = {1, 1, true, false}};

typedef struct extents {
    size_t rank;
    uint64_t sizes[SB_MOST_AXES];
    uint64_t volume;
} extents;

static void measure(extents *out, const sb_region *region, sb_axes left_out) {
    out->rank = 0;
    out->volume = 1;
    for (size_t axis = 0; axis < region->entry->tensor.rank; axis++)
        if (!(left_out >> axis & 1))
            out->volume *= out->sizes[out->rank++] = sb_extent(region->box[axis]);
}

static sb_status misfit(const sb_region *region, const char *need, sb_error *error) {
    extents shape;
    measure(&shape, region, region->dropped);
    return SB_FAIL(error, SB_INVALID_LAYOUT, region->path,
                   "%s does not fit the shape %s: it needs %s", region->initializer->name,
                   SB_SHOW_SHAPE(shape.sizes, shape.rank), need);
}

static sb_status refuse_stack(const sb_region *region, sb_error *error) {
    const sb_tensor *tensor = &region->entry->tensor;
    sb_geometry g = sb_geometry_complete(region->geometry, tensor->rank, region->framework);
    extents kernel = {0};
    for (size_t axis = 0; axis < tensor->rank; axis++)
        if (!((g.in | g.out | g.batch) >> axis & 1))
            kernel.sizes[kernel.rank++] = tensor->shape[axis];
    return SB_FAIL(
        error, SB_INVALID_LAYOUT, region->path,
        "%s would take the shape %s for a convolution with a kernel of %s. If it stacks layers or "
        "experts, give the tensor \"batch_axis\", and for heads a list as \"in_axis\" or "
        "\"out_axis\". If it is a convolution, give \"%s\": %d",
        region->initializer->name, SB_SHOW_SHAPE(tensor->shape, tensor->rank),
        SB_SHOW_SHAPE(kernel.sizes, kernel.rank), region->geometry.in ? "out_axis" : "in_axis",
        __builtin_ctz(region->geometry.in ? g.out : g.in));
}

static sb_status fit_variance(sb_init *out, const sb_region *region, sb_error *error) {
    const sb_initializer *initializer = region->initializer;
    double in = region->entry->fan_in;
    double fan_out = region->entry->fan_out;
    if ((in == 0 && initializer->mode != SB_FAN_OUT) ||
        (fan_out == 0 && initializer->mode != SB_FAN_IN))
        return misfit(region, "an input and an output axis, or \"fan_in\" and \"fan_out\"", error);
    if (region->declared->may_be_stack &&
        ((region->geometry.fan_in == 0 && initializer->mode != SB_FAN_OUT) ||
         (region->geometry.fan_out == 0 && initializer->mode != SB_FAN_IN)))
        return refuse_stack(region, error);
    const double fans[] = {[SB_FAN_IN] = in,
                           [SB_FAN_OUT] = fan_out,
                           [SB_FAN_AVERAGE] = (in + fan_out) / 2,
                           [SB_FAN_GEOMETRIC] = sqrt(in * fan_out)};
    if (out->primitive == SB_UNIFORM) {
        out->high = initializer->gain * sqrt(3 / fans[initializer->mode]);
    } else {
        out->std = initializer->gain / sqrt(fans[initializer->mode]);
        if (out->primitive == SB_TRUNCATED_NORMAL) {
            out->std /= TRUNCATED_STD;
            out->high = 2 * out->std;
        }
    }
    out->low = -out->high;
    return SB_OK;
}

/* An axis that a part's slice drops means nothing to its matrices, and a part that cuts the
   channels is one matrix. */
static sb_geometry geometry_within(const sb_region *region, const uint64_t *sizes) {
    const sb_tensor *tensor = &region->entry->tensor;
    sb_geometry g = region->geometry;
    g.in &= ~region->dropped;
    g.out &= ~region->dropped;
    g.batch |= region->dropped;
    g = sb_geometry_complete(g, tensor->rank, region->framework);
    sb_axes cut = g.out | sb_geometry_grouped_axes(&g, tensor->rank, region->framework);
    if (region->dropped & ~region->geometry.batch ||
        sb_axes_size(cut, sizes) != sb_axes_size(cut, tensor->shape))
        g.groups = g.blocks = 1;
    return g;
}

/* For even kernels, PyTorch's Dirac takes the later middle, and JAX's delta the earlier. */
static void cut_to_centre(sb_span *box, uint64_t *sizes, sb_axes kernel, bool later) {
    for (; kernel; kernel &= kernel - 1) {
        int axis = __builtin_ctz(kernel);
        box[axis].start += (sizes[axis] - !later) / 2;
        box[axis].stop = box[axis].start + 1;
        sizes[axis] = 1;
    }
}

static sb_status derive_matrices(sb_fitting *out, const sb_region *region, extents *shape,
                                 sb_error *error) {
    bool at_centre = region->initializer->kind == SB_INITIALIZER_CENTRE_TAP;
    bool diagonal = out->init.primitive == SB_DIAGONAL;
    sb_geometry g = geometry_within(region, shape->sizes);
    sb_axes kernel = ((1U << shape->rank) - 1) & ~(g.in | g.out | g.batch);
    if (at_centre && (!kernel || __builtin_popcount(kernel) > 3))
        return misfit(region, "input and output channels, and a kernel of 1 to 3 axes", error);
    if (!g.in || !g.out)
        return misfit(region, "an input and an output axis", error);
    if (diagonal && kernel && !at_centre)
        return misfit(region, "a matrix; for a convolution use dirac", error);
    if (shape->volume == 0)
        return SB_OK;
    if (kernel && !at_centre && region->declared->may_be_stack)
        return refuse_stack(region, error);
    if (at_centre) {
        out->inset_count = 1;
        memcpy(out->insets[0], region->box, shape->rank * sizeof *region->box);
        cut_to_centre(out->insets[0], shape->sizes, kernel, diagonal);
    }
    if (!sb_geometry_view(&out->init.matrices, &g, shape->sizes, shape->rank, region->framework,
                          at_centre ? kernel : 0))
        return misfit(
            region,
            "any batch axes first, and its outputs or inputs first or last of the others; "
            "or else give each matrix a part",
            error);
    return SB_OK;
}

static sb_status fit_matrices(sb_fitting *out, const sb_region *region, sb_error *error) {
    extents shape;
    measure(&shape, region, 0);
    const sb_matrix_shape *view = &out->init.matrices;
    uint64_t volume;
    if (!view->rows)
        SB_TRY(derive_matrices(out, region, &shape, error));
    else if (__builtin_mul_overflow(view->stacked, view->rows, &volume) ||
             __builtin_mul_overflow(volume, view->blocks, &volume) ||
             __builtin_mul_overflow(volume, view->columns, &volume) || volume != shape.volume)
        return misfit(region, "a \"view\" with as many elements", error);
    out->inset_init = out->init;
    if (out->inset_count || shape.volume == 0)
        out->init = ZEROS;
    return SB_OK;
}

static sb_status fit_forget_gate(sb_fitting *out, const sb_region *region, sb_error *error) {
    enum { GATES = 4 };
    unsigned roles = region->declared->roles;
    out->init = roles & SB_ROLE_FORGET_GATE ? ONES : ZEROS;
    extents shape;
    measure(&shape, region, 0);
    if (roles & (SB_ROLE_FORGET_GATE | SB_ROLE_NO_FORGET_GATE) || shape.volume == 0)
        return SB_OK;
    size_t axis = 0;
    while (axis < shape.rank && shape.sizes[axis] != shape.volume)
        axis++;
    uint64_t gates = region->geometry.blocks ? region->geometry.blocks : GATES;
    if (axis == shape.rank || (gates != GATES && gates != 2 * GATES) || shape.volume % gates)
        return misfit(region, "an LSTM's bias: one vector of four equal gates", error);

    out->inset_init = ONES;
    for (uint64_t size = shape.volume / gates; out->inset_count < gates / GATES;
         out->inset_count++) {
        sb_span *box = memcpy(out->insets[out->inset_count], region->box, shape.rank * sizeof *box);
        box[axis].start += (out->inset_count * GATES + 1) * size;
        box[axis].stop = box[axis].start + size;
    }
    return SB_OK;
}

static bool has_shape(const sb_region *region, sb_axes left_out) {
    const sb_initializer *initializer = region->initializer;
    extents shape;
    measure(&shape, region, left_out);
    size_t components = sb_tensor_components(&region->entry->tensor);
    if (shape.volume * components != initializer->init.value_count)
        return false;
    if (initializer->data_rank <= 1 || shape.volume == 0)
        return true;
    return shape.rank + (components > 1) == initializer->data_rank &&
           memcmp(shape.sizes, initializer->data_shape, shape.rank * sizeof *shape.sizes) == 0;
}

static sb_status check_data(const sb_region *region, sb_error *error) {
    if (has_shape(region, 0) || has_shape(region, region->dropped))
        return SB_OK;
    sb_status status =
        misfit(region,
               sb_tensor_components(&region->entry->tensor) > 1
                   ? "a real and an imaginary part for each element, flat or nested in pairs"
                   : "one value for each element, flat or nested like that",
               error);
    sb_error_add(error, ", and has %s",
                 SB_SHOW_SHAPE(region->initializer->data_shape, region->initializer->data_rank));
    return status;
}

static sb_status check_exact_mask(const sb_region *region, sb_error *error) {
    if (region->entry->tensor.rank != 2 || region->dropped & 1)
        return misfit(region, "rows and columns, in a tensor of just two axes, or \"exact\": false",
                      error);
    if (sb_extent(region->box[0]) > SB_MOST_EXACT_ROWS)
        return SB_FAIL(error, SB_TOO_LARGE, region->path,
                       "an exact count takes 2^30 rows at most; use \"exact\": false");
    return SB_OK;
}

static sb_status fit_view(sb_init *out, const sb_region *region, sb_error *error) {
    extents own;
    measure(&own, region, region->dropped);
    sb_shape shape = {.rank = own.rank};
    memcpy(shape.sizes, own.sizes, own.rank * sizeof *own.sizes);
    return sb_view_read(out, region->plan, region->entry, shape,
                        &(sb_json){region->initializer->view, *region->path}, error);
}

sb_status sb_region_fit(sb_fitting *out, const sb_region *region, sb_error *error) {
    out->init = region->initializer->init;
    out->inset_count = 0;
    if (out->init.mask == SB_MASK_EXACT)
        SB_TRY(check_exact_mask(region, error));
    if (region->initializer->kind == SB_INITIALIZER_VIEW)
        return fit_view(&out->init, region, error);
    if (region->initializer->kind == SB_INITIALIZER_VARIANCE)
        return fit_variance(&out->init, region, error);
    if (region->initializer->kind == SB_INITIALIZER_FORGET_GATE)
        return fit_forget_gate(out, region, error);
    if (out->init.primitive == SB_ORTHOGONAL || out->init.primitive == SB_DIAGONAL)
        return fit_matrices(out, region, error);
    return out->init.primitive == SB_DATA ? check_data(region, error) : SB_OK;
}
