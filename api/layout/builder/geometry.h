/* What a tensor's axes mean: its fans, and its matrices. */
#ifndef SB_GEOMETRY_H
#define SB_GEOMETRY_H

#include "api/plan/slice.h"

/* Whose names, axis order and defaults a layout uses. */
typedef enum sb_framework {
    SB_PYTORCH,
    SB_KERAS,
    SB_FLAX,
    SB_MATLAB,
    SB_FRAMEWORK_COUNT
} sb_framework;

extern const char *const sb_framework_names[SB_FRAMEWORK_COUNT];

/* A set of axes, with a bit for each. */
typedef uint32_t sb_axes;

/* A field that is 0 was not declared. The axes of no set are a kernel's. */
typedef struct sb_geometry {
    sb_axes in, out, batch;
    uint64_t groups, blocks;
    double fan_in, fan_out;
} sb_geometry;

/* Gives `in` and `out` the framework's axes where they were not declared, if any are left. */
sb_geometry sb_geometry_complete(sb_geometry declared, size_t rank, sb_framework framework);

/* The same, and fills in the fans that were not declared. They stay 0 without the axes. */
sb_geometry sb_geometry_with_fans(sb_geometry geometry, const uint64_t *shape, size_t rank,
                                  sb_framework framework);

/* Whether axes that would count as a kernel's could as well be layers, experts or heads. */
bool sb_geometry_may_be_stack(sb_geometry declared, const uint64_t *shape, size_t rank,
                              sb_framework framework);

/* The rest take a completed geometry. */

/* The side that lists the channels of all groups. The other lists one group's. */
sb_axes sb_geometry_grouped_axes(const sb_geometry *geometry, size_t rank, sb_framework framework);

uint64_t sb_axes_size(sb_axes axes, const uint64_t *shape);

/* The matrices of a shape, one for each batch index, group and block. False if the axes are in an
   order that gives none. `ignored` axes must have size 1. */
bool sb_geometry_view(sb_matrix_shape *out, const sb_geometry *geometry, const uint64_t *shape,
                      size_t rank, sb_framework framework, sb_axes ignored);

#endif
