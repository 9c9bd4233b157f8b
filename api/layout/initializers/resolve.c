/* From a declaration to the prepared primitives of its entry. */
#include "api/layout/initializers/region.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_VALUES = 1 << 24 }; /* over all data initializers, which rules and repeats multiply */

static sb_status scale_data(sb_init *init, sb_builder *builder, double scale, sb_error *error) {
    sb_number *values = sb_arena_array(&builder->plan->arena, init->value_count, sizeof *values);
    if (!values)
        return SB_FAIL_MEMORY(error);
    for (size_t i = 0; i < init->value_count; i++)
        values[i] = sb_number_of(init->values[i].value * scale);
    init->values = values;
    return SB_OK;
}

static sb_status apply_scale(sb_init *init, sb_builder *builder, double scale, const sb_path *path,
                             sb_error *error) {
    if (scale == 0) {
        *init = (sb_init){.constant = sb_number_of(0)};
        return SB_OK;
    }
    init->constant = sb_number_of(init->constant.value * scale);
    init->mean *= scale;
    init->std *= scale;
    init->low *= scale;
    init->high *= scale;
    if (init->inverse_softplus ||
        (init->primitive == SB_LOG_UNIFORM &&
         (init->low < SB_LEAST_LOG_BOUND || init->high > SB_MOST_LOG_BOUND)))
        return SB_FAIL(error, SB_INVALID_LAYOUT, path,
                       "this log_uniform cannot be scaled by %g; change its bounds instead", scale);
    return init->primitive == SB_DATA ? scale_data(init, builder, scale, error) : SB_OK;
}

/* Gives each distribution one spelling. */
static void normalise(sb_init *init) {
    double *const parameters[] = {&init->mean, &init->std, &init->low, &init->high};
    for (size_t i = 0; i < SB_COUNT(parameters); i++)
        *parameters[i] += 0.0; /* which drops the sign of a zero */
    if (init->primitive == SB_TRUNCATED_NORMAL && init->std == 0 && init->low <= init->mean &&
        init->mean <= init->high)
        *init = (sb_init){
            .mask = init->mask, .sparsity = init->sparsity, .constant = sb_number_of(init->mean)};
}

static sb_status finish(sb_init *init, sb_builder *builder, double scale, const sb_path *path,
                        sb_error *error) {
    SB_TRY(sb_builder_poll(builder, 0, error));
    SB_TRY(sb_builder_count(&builder->value_count, init->value_count, MOST_VALUES, "data values",
                            path, error));
    if (scale != 1 && init->primitive != SB_VIEW) /* which follows its source */
        SB_TRY(apply_scale(init, builder, scale, path, error));
    normalise(init);
    if (!isfinite(init->mean) || !isfinite(init->std) || !isfinite(init->low) ||
        !isfinite(init->high))
        return SB_FAIL(error, SB_INVALID_LAYOUT, path, "its numbers overflow; use smaller ones");
    if (!sb_init_prepare(init))
        return SB_FAIL(error, SB_INVALID_LAYOUT, path,
                       "the window from %g to %g holds less than 2^-30 of a normal with mean %g "
                       "and std %g; widen it, or move it nearer the mean",
                       init->low, init->high, init->mean, init->std);
    return SB_OK;
}

typedef struct resolution {
    sb_entry *entry;
    sb_builder *builder;
    double scale;
    sb_part *parts; /* the entry's, with room for every inset; NULL until there is one */
    size_t part_room;
} resolution;

static sb_status add_part(resolution *r, const sb_span *box, const sb_init *init,
                          const sb_path *path, sb_error *error) {
    sb_tensor *tensor = &r->entry->tensor;
    sb_arena *arena = &r->builder->plan->arena;
    if (tensor->part_count == SB_MOST_PARTS)
        return SB_FAIL(error, SB_TOO_LARGE, path, "too many parts; the limit is %d", SB_MOST_PARTS);
    SB_TRY(sb_builder_count(&r->builder->part_count, 1, SB_MOST_TENSORS, "parts", path, error));
    if (!r->parts) {
        tensor->parts = r->parts = sb_arena_array(arena, r->part_room, sizeof *r->parts);
        r->entry->part_paths = sb_arena_array(arena, r->part_room, sizeof(const sb_path *));
    }
    box = sb_arena_copy(arena, box, tensor->rank * sizeof *box);
    if (!r->parts || !r->entry->part_paths || !box)
        return SB_FAIL_MEMORY(error);
    r->entry->part_paths[tensor->part_count] = path;
    sb_part *part = &r->parts[tensor->part_count++];
    *part = (sb_part){box, *init};
    return finish(&part->init, r->builder, r->scale, path, error);
}

static sb_status resolve_region(resolution *r, const sb_region *region, bool is_part,
                                sb_error *error) {
    sb_fitting fitting;
    SB_TRY(sb_region_fit(&fitting, region, error));
    if (is_part) {
        SB_TRY(add_part(r, region->box, &fitting.init, region->path, error));
    } else {
        r->entry->tensor.init = fitting.init;
        r->entry->init_path = region->path;
        SB_TRY(finish(&r->entry->tensor.init, r->builder, r->scale, region->path, error));
    }
    for (size_t i = 0; i < fitting.inset_count; i++)
        SB_TRY(add_part(r, fitting.insets[i], &fitting.inset_init, region->path, error));
    return SB_OK;
}

static size_t most_insets(const sb_initializer *initializer) {
    bool has_insets = initializer->kind == SB_INITIALIZER_CENTRE_TAP ||
                      initializer->kind == SB_INITIALIZER_FORGET_GATE;
    return has_insets ? SB_MOST_INSETS : 0;
}

bool sb_declared_is_view(const sb_declared *declared) {
    bool has_view = false;
    for (size_t i = 0; i <= declared->part_count; i++) {
        const sb_init *init =
            &(i ? declared->parts[i - 1].initializer : declared->initializer)->init;
        if (sb_init_draws(init))
            return false;
        has_view |= init->primitive == SB_VIEW;
    }
    return has_view;
}

sb_status sb_initializer_resolve(sb_entry *entry, sb_builder *builder, const sb_declared *declared,
                                 const sb_initializer *initializer, double scale, sb_error *error) {
    sb_span whole[SB_MOST_AXES];
    sb_box_whole(whole, entry->tensor.shape, entry->tensor.rank);
    resolution r = {entry, builder, scale, NULL, most_insets(initializer)};
    for (size_t i = 0; i < declared->part_count; i++)
        r.part_room += 1 + most_insets(declared->parts[i].initializer);

    bool is_default = initializer == declared->initializer && declared->framework_geometry;
    sb_region region = {.plan = builder->plan,
                        .entry = entry,
                        .declared = declared,
                        .geometry = is_default ? *declared->framework_geometry : declared->geometry,
                        .framework = builder->framework,
                        .box = whole,
                        .initializer = initializer,
                        .path = initializer->path ? initializer->path : entry->init_path};
    SB_TRY(resolve_region(&r, &region, false, error));
    for (const sb_declared_part *part = declared->parts;
         part && part < declared->parts + declared->part_count; part++) {
        region.box = part->box;
        region.dropped = part->dropped;
        region.initializer = part->initializer;
        region.path = part->initializer->path ? part->initializer->path : entry->path;
        SB_TRY(resolve_region(&r, &region, true, error));
    }
    return SB_OK;
}
