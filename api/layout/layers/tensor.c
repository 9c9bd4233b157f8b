#include "api/layout/layers/layer.h"

#include "api/layout/layers/parameters.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

// clang-format off
enum { NAME, SHAPE, INIT, DTYPE, ALIASES, KEY, PARTS,
       IN_AXIS, OUT_AXIS, BATCH_AXIS, GROUPS, BLOCKS, FAN_IN, FAN_OUT, COMPUTED, TYPE, KEY_COUNT };
// clang-format on

static const char *const KEYS[KEY_COUNT] = {
    [NAME] = "name",         [SHAPE] = "shape",
    [INIT] = "init",         [DTYPE] = "dtype",
    [ALIASES] = "aliases",   [KEY] = "key",
    [PARTS] = "parts",       [IN_AXIS] = "in_axis",
    [OUT_AXIS] = "out_axis", [BATCH_AXIS] = "batch_axis",
    [GROUPS] = "groups",     [BLOCKS] = "blocks",
    [FAN_IN] = "fan_in",     [FAN_OUT] = "fan_out",
    [COMPUTED] = "computed", [TYPE] = "type",
};

static sb_status read_label(const char **out, sb_builder *builder, const sb_json *value,
                            const char *prefix, sb_error *error) {
    const char *label;
    SB_TRY(sb_json_string(&label, value, error));
    if (!prefix || !*prefix || !*label)
        return sb_builder_name(out, builder, label, &value->path, error);
    sb_text name = {0};
    sb_text_format(&name, "%s%s", prefix, label);
    sb_status status = name.failed ? SB_FAIL_MEMORY(error)
                                   : sb_builder_name(out, builder, name.data, &value->path, error);
    free(name.data);
    return status;
}

static sb_status read_shape(sb_entry *out, sb_builder *builder, const sb_json *value,
                            sb_error *error) {
    if (sb_json_type_of(value) != SB_JSON_ARRAY)
        return SB_JSON_EXPECTED(value, "an array of sizes, such as [3072, 768]", error);
    uint64_t shape[SB_MOST_AXES];
    size_t rank;
    SB_TRY(sb_json_wholes(shape, &rank, value, SB_MOST_AXES, error));
    return sb_builder_shape(out, builder, shape, rank, &value->path, error);
}

static sb_status read_aliases(sb_entry *out, sb_builder *builder, const sb_json *value,
                              const char *prefix, sb_error *error) {
    SB_TRY(sb_json_array(&out->alias_count, value, SB_MOST_ALIASES, error));
    out->aliases = sb_arena_array(&builder->plan->arena, out->alias_count, sizeof *out->aliases);
    if (!out->aliases)
        return SB_FAIL_MEMORY(error);
    SB_JSON_EACH (alias, value) {
        SB_TRY(sb_builder_poll(builder, 0, error));
        SB_TRY(read_label(&out->aliases[alias.path.index], builder, &alias, prefix, error));
    }
    return SB_OK;
}

static sb_status read_part(sb_declared_part *out, sb_builder *builder, const sb_tensor *tensor,
                           const sb_json *value, sb_error *error) {
    static const char *const PART_KEYS[] = {"slice", "init"};
    sb_json members[SB_COUNT(PART_KEYS)];
    const char *text;
    sb_slice slice;
    SB_TRY(sb_json_object(members, value, SB_NAMES(PART_KEYS), error));
    SB_TRY(sb_json_string(&text, &members[0], error));
    SB_TRY(sb_slice_parse(&slice, text, tensor, SB_INVALID_LAYOUT, &members[0].path, error));
    out->dropped = slice.dropped;
    out->box = sb_arena_copy(&builder->plan->arena, slice.box, tensor->rank * sizeof *slice.box);
    if (!out->box)
        return SB_FAIL_MEMORY(error);
    return sb_initializer_read(&out->initializer, builder, &members[1], error);
}

static sb_status read_parts(sb_declared *out, sb_builder *builder, const sb_tensor *tensor,
                            const sb_json *value, sb_error *error) {
    SB_TRY(sb_json_array(&out->part_count, value, SB_MOST_PARTS, error));
    SB_TRY(sb_builder_count(&builder->declared_part_count, out->part_count, SB_MOST_TENSORS,
                            "parts", &value->path, error));
    sb_declared_part *parts = sb_arena_array(&builder->scratch, out->part_count, sizeof *parts);
    if (!parts)
        return SB_FAIL_MEMORY(error);
    out->parts = parts;
    SB_JSON_EACH (part, value) {
        SB_TRY(sb_builder_poll(builder, 0, error));
        SB_TRY(read_part(&parts[part.path.index], builder, tensor, &part, error));
    }
    return SB_OK;
}

/* An axis or a list of them, which may count from the end. `taken` gathers them all. */
static sb_status read_axes(sb_axes *out, sb_axes *taken, size_t rank, const sb_json *value,
                           sb_error *error) {
    SB_JSON_ONE_OR_EACH (item, value) {
        uint64_t axis;
        SB_TRY(sb_json_index(&axis, &item, rank, error));
        if (*taken >> axis & 1)
            return SB_FAIL(error, SB_INVALID_LAYOUT, &item.path,
                           "axis %" PRIu64 " is named twice; each has one meaning", axis);
        *taken |= 1U << axis;
        *out |= 1U << axis;
    }
    return SB_OK;
}

static sb_status read_fan(double *out, const sb_json *value, sb_error *error) {
    if (value->item && (sb_json_real(out, value, NULL) != SB_OK || *out <= 0))
        return SB_JSON_EXPECTED(value, "a number above 0", error);
    return SB_OK;
}

sb_status sb_check_divides(uint64_t pieces, uint64_t channels, const sb_json *value,
                           sb_error *error) {
    if (channels % pieces == 0)
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_LAYOUT, &value->path,
                   "%" PRIu64 " does not divide the %" PRIu64 " channels", pieces, channels);
}

static sb_status read_geometry(sb_declared *declared, const sb_tensor *tensor,
                               sb_framework framework, const sb_json *given, sb_error *error) {
    const uint64_t most = UINT64_C(1) << 31; /* their product must fit */
    sb_geometry *out = &declared->geometry;
    sb_axes taken = 0;
    SB_TRY(read_axes(&out->in, &taken, tensor->rank, &given[IN_AXIS], error));
    SB_TRY(read_axes(&out->out, &taken, tensor->rank, &given[OUT_AXIS], error));
    SB_TRY(read_axes(&out->batch, &taken, tensor->rank, &given[BATCH_AXIS], error));
    SB_TRY(sb_json_optional_count(&out->groups, &given[GROUPS], 1, most, error));
    SB_TRY(sb_json_optional_count(&out->blocks, &given[BLOCKS], 1, most, error));
    SB_TRY(read_fan(&out->fan_in, &given[FAN_IN], error));
    SB_TRY(read_fan(&out->fan_out, &given[FAN_OUT], error));

    sb_geometry g = sb_geometry_complete(*out, tensor->rank, framework);
    declared->may_be_stack = sb_geometry_may_be_stack(*out, tensor->shape, tensor->rank, framework);
    sb_axes grouped = sb_geometry_grouped_axes(&g, tensor->rank, framework);
    SB_TRY(sb_check_divides(g.blocks, sb_axes_size(g.out, tensor->shape), &given[BLOCKS], error));
    uint64_t channels = sb_axes_size(grouped, tensor->shape) / (grouped == g.out ? g.blocks : 1);
    return sb_check_divides(g.groups, channels, &given[GROUPS], error);
}

static sb_status read_computed(sb_entry *entry, sb_declared *declared, sb_builder *builder,
                               const sb_json *value, sb_error *error) {
    static const char *const RECORD_KEYS[] = {"seed", "from"};
    sb_json members[SB_COUNT(RECORD_KEYS)];
    uint64_t seed;
    SB_TRY(sb_json_object(members, value, SB_NAMES(RECORD_KEYS), error));
    SB_TRY(sb_seed_read(&seed, &members[0], error));
    if (builder->has_computed && seed != builder->plan->computed_seed)
        return SB_FAIL(error, SB_INVALID_LAYOUT, &members[0].path,
                       "an earlier tensor was computed for seed %" PRIu64
                       ", so no seed could give both",
                       builder->plan->computed_seed);
    if (members[1].item)
        SB_TRY(sb_json_array(&(size_t){0}, &members[1], SB_MOST_TENSORS, error));
    builder->plan->computed_seed = seed;
    builder->has_computed = entry->is_computed = true;
    declared->computed_from = members[1].item;
    return SB_OK;
}

static sb_status read_members(sb_entry *entry, sb_declared *declared, sb_builder *builder,
                              const sb_json *given, const char *prefix, sb_error *error) {
    SB_TRY(read_label(&entry->name, builder, &given[NAME], prefix, error));
    SB_TRY(read_shape(entry, builder, &given[SHAPE], error));
    if (given[COMPUTED].item)
        SB_TRY(read_computed(entry, declared, builder, &given[COMPUTED], error));
    declared->initializer = &sb_zeros;
    entry->lacks_values = entry->is_computed && !given[INIT].item && !given[PARTS].item;
    if (!entry->lacks_values)
        SB_TRY(sb_initializer_read_shared(&declared->initializer, builder, &given[INIT], error));
    entry->init_path =
        sb_arena_copy(&builder->plan->arena, SB_FIELD(entry->path, KEYS[INIT]), sizeof(sb_path));
    if (!entry->init_path)
        return SB_FAIL_MEMORY(error);
    entry->tensor.has_own_dtype = given[DTYPE].item != NULL;
    if (entry->tensor.has_own_dtype)
        SB_TRY(sb_dtype_read(&entry->tensor.own_dtype, &given[DTYPE], error));
    if (given[ALIASES].item)
        SB_TRY(read_aliases(entry, builder, &given[ALIASES], prefix, error));
    entry->tensor.key = entry->name;
    if (given[KEY].item)
        SB_TRY(read_label(&entry->tensor.key, builder, &given[KEY], prefix, error));
    if (given[PARTS].item)
        SB_TRY(read_parts(declared, builder, &entry->tensor, &given[PARTS], error));
    return read_geometry(declared, &entry->tensor, builder->framework, given, error);
}

sb_status sb_tensor_read(sb_builder *builder, const sb_json *value, const char *prefix,
                         sb_error *error) {
    sb_json given[KEY_COUNT];
    sb_entry *entry;
    sb_declared *declared;
    SB_TRY(sb_json_object(given, value, (sb_names){KEYS, prefix ? KEY_COUNT : TYPE, sizeof *KEYS},
                          error));
    SB_TRY(sb_builder_add(&entry, &declared, builder, &value->path, error));
    return sb_blame_entry(read_members(entry, declared, builder, given, prefix, error), entry,
                          error);
}
