#include "api/layout/builder/geometry.h"

const char *const sb_framework_names[SB_FRAMEWORK_COUNT] = {
    [SB_PYTORCH] = "pytorch", [SB_KERAS] = "keras", [SB_FLAX] = "flax", [SB_MATLAB] = "matlab"};

static sb_axes all_axes(size_t rank) { return (1U << rank) - 1; }
static sb_axes first_of(sb_axes axes) { return axes & (0 - axes); }
static sb_axes last_of(sb_axes axes) { return axes ? 1U << (31 - __builtin_clz(axes)) : 0; }

/* PyTorch has [out, in, kernel...], and Keras and Flax [kernel..., in, out]. MATLAB has the first
   for matrices and the second for kernels. */
static sb_axes next_default(sb_axes available, sb_axes unbatched, sb_framework framework) {
    bool from_start =
        framework == SB_PYTORCH || (framework == SB_MATLAB && __builtin_popcount(unbatched) == 2);
    return from_start ? first_of(available) : last_of(available);
}

sb_geometry sb_geometry_complete(sb_geometry declared, size_t rank, sb_framework framework) {
    sb_geometry g = declared;
    sb_axes unbatched = all_axes(rank) & ~g.batch;
    if (!g.out)
        g.out = next_default(unbatched & ~g.in, unbatched, framework);
    if (!g.in)
        g.in = next_default(unbatched & ~g.out, unbatched, framework);
    g.groups = g.groups ? g.groups : 1;
    g.blocks = g.blocks ? g.blocks : 1;
    return g;
}

/* A transposed convolution has its input channels where a convolution has its outputs. */
sb_axes sb_geometry_grouped_axes(const sb_geometry *geometry, size_t rank, sb_framework framework) {
    sb_axes unbatched = all_axes(rank) & ~geometry->batch;
    bool has_kernel = (geometry->in | geometry->out) != unbatched;
    return has_kernel && geometry->in == next_default(unbatched, unbatched, framework)
               ? geometry->in
               : geometry->out;
}

uint64_t sb_axes_size(sb_axes axes, const uint64_t *shape) {
    uint64_t size = 1;
    for (; axes; axes &= axes - 1)
        size *= shape[__builtin_ctz(axes)];
    return size;
}

static sb_axes kernel_of(sb_geometry declared, size_t rank, sb_framework framework) {
    sb_geometry g = sb_geometry_complete(declared, rank, framework);
    return all_axes(rank) & ~(g.in | g.out | g.batch);
}

/* A stack has its layers, experts or heads first, and its matrices last. So trailing axes are a
   kernel's if they are too small for a matrix. Leading ones can have any size, and only the
   commonest, two small odd sizes, are trusted there. */
static bool is_plain_kernel(sb_axes kernel, bool leads, uint64_t channels, const uint64_t *shape) {
    enum { SMALL = 7, PATCH = 32, COLOURS = 3 };
    uint64_t largest = 0;
    for (sb_axes rest = kernel; rest; rest &= rest - 1)
        largest = sb_most(largest, sb_axes_size(first_of(rest), shape));
    int count = __builtin_popcount(kernel);
    bool is_square = sb_axes_size(last_of(kernel), shape) ==
                     sb_axes_size(last_of(kernel ^ last_of(kernel)), shape);
    bool is_patch = is_square && channels <= COLOURS && largest <= PATCH;
    if (leads)
        return largest == 1 ||
               (count == 2 &&
                (is_patch || (largest <= SMALL && sb_axes_size(kernel, shape) % 2 == 1)));
    return (count == 2 || count == 3) && (is_patch || largest <= SMALL);
}

bool sb_geometry_may_be_stack(sb_geometry declared, const uint64_t *shape, size_t rank,
                              sb_framework framework) {
    sb_axes kernel = kernel_of(declared, rank, framework);
    if (!kernel || (declared.in && declared.out))
        return false;
    if (declared.in || declared.out || declared.groups)
        return kernel != kernel_of((sb_geometry){.batch = declared.batch}, rank, framework);
    sb_axes in = sb_geometry_complete(declared, rank, framework).in;
    return !is_plain_kernel(kernel, kernel < in, sb_axes_size(in, shape), shape);
}

/* Into how many matrices some axes are cut. */
static uint64_t pieces_of(sb_axes side, const sb_geometry *geometry, size_t rank,
                          sb_framework framework) {
    return (side == geometry->out ? geometry->blocks : 1) *
           (side == sb_geometry_grouped_axes(geometry, rank, framework) ? geometry->groups : 1);
}

static double fan_of(sb_axes side, const sb_geometry *geometry, const uint64_t *shape, size_t rank,
                     sb_framework framework) {
    sb_axes kernel = all_axes(rank) & ~(geometry->in | geometry->out | geometry->batch);
    uint64_t fan = sb_axes_size(side | kernel, shape) / pieces_of(side, geometry, rank, framework);
    return fan ? (double)fan : 1; /* an empty tensor has no values to scale */
}

sb_geometry sb_geometry_with_fans(sb_geometry geometry, const uint64_t *shape, size_t rank,
                                  sb_framework framework) {
    geometry = sb_geometry_complete(geometry, rank, framework);
    if (!geometry.in || !geometry.out)
        return geometry;
    if (geometry.fan_in == 0)
        geometry.fan_in = fan_of(geometry.in, &geometry, shape, rank, framework);
    if (geometry.fan_out == 0)
        geometry.fan_out = fan_of(geometry.out, &geometry, shape, rank, framework);
    return geometry;
}

/* The axes that index rows, if `side` comes first or last among `axes`; or else 0. */
static sb_axes rows_beside(sb_axes side, sb_axes axes) {
    sb_axes rest = axes & ~side;
    if (last_of(side) < first_of(rest))
        return side;
    return last_of(rest) < first_of(side) ? rest : 0;
}

bool sb_geometry_view(sb_matrix_shape *out, const sb_geometry *geometry, const uint64_t *shape,
                      size_t rank, sb_framework framework, sb_axes ignored) {
    sb_axes axes = all_axes(rank) & ~(geometry->batch | ignored);
    sb_axes rows = rows_beside(geometry->out, axes);
    if (!rows)
        rows = rows_beside(geometry->in, axes);
    sb_axes columns = axes & ~rows;
    sb_axes late_batch = geometry->batch & ~(first_of(axes) - 1);
    if (!rows || sb_axes_size(late_batch, shape) != 1)
        return false;
    *out = (sb_matrix_shape){sb_axes_size(geometry->batch, shape), sb_axes_size(rows, shape), 1,
                             sb_axes_size(columns, shape)};

    const sb_axes sides[] = {geometry->in, geometry->out};
    for (size_t i = 0; i < SB_COUNT(sides); i++) {
        uint64_t pieces = pieces_of(sides[i], geometry, rank, framework);
        if (first_of(sides[i]) == first_of(rows)) {
            out->stacked *= pieces;
            out->rows /= pieces;
        } else if (first_of(sides[i]) == first_of(columns)) {
            out->blocks *= pieces;
            out->columns /= pieces;
        } else if (pieces > 1) {
            return false;
        }
    }
    return true;
}
