/* From a layout to a plan: the top level. */
#include "api/layout/layout.h"

#include "api/layout/layers/layer.h"
#include "api/layout/layers/network.h"
#include "api/layout/rules/rules.h"
#include "api/layout/views/views.h"
#include "support/numerics.h"

#include <inttypes.h>
#include <stdlib.h>

static sb_status check_version(const sb_json *value, sb_error *error) {
    uint64_t version = SB_PLAN_VERSION;
    if (value->item)
        SB_TRY(sb_json_whole(&version, value, error));
    if (version != SB_PLAN_VERSION)
        return SB_FAIL(error, SB_INVALID_LAYOUT, &value->path,
                       "unknown version %" PRIu64 "; seedbed " SB_VERSION " reads version %d",
                       version, SB_PLAN_VERSION);
    return SB_OK;
}

static sb_status read_tensors(sb_builder *builder, const sb_json *value, sb_error *error) {
    size_t count = 0;
    if (value->item)
        SB_TRY(sb_json_array(&count, value, SB_MOST_TENSORS, error));
    SB_TRY(sb_builder_poll(builder, count, error));
    SB_TRY(sb_builder_reserve(builder, count + 1, error)); /* so that `entries` is never NULL */
    SB_JSON_EACH (tensor, value)
        SB_TRY(sb_tensor_read(builder, &tensor, NULL, error));
    return SB_OK;
}

static sb_status add_up(sb_plan *plan, sb_error *error) {
    for (const sb_entry *entry = plan->entries; entry < plan->entries + plan->saved_count;
         entry++) {
        sb_dtype dtype = sb_entry_dtype(entry, plan->dtype);
        plan->element_count += entry->element_count;
        plan->byte_count += entry->element_count * sb_dtypes[dtype].size;
        if (plan->element_count > SB_MOST_ELEMENTS)
            return SB_FAIL(error, SB_TOO_LARGE, entry->path->parent,
                           "too many elements in all; the limit is 2^59");
    }
    return SB_OK;
}

enum {
    VERSION,
    DTYPE,
    SEED,
    FRAMEWORK,
    TENSORS,
    UNSAVED,
    SOURCES,
    LAYERS,
    INPUT,
    RECIPE,
    RULES,
    KEY_COUNT
};

static const char *const KEYS[KEY_COUNT] = {
    [VERSION] = "version", [DTYPE] = "dtype",     [SEED] = "seed",       [FRAMEWORK] = "framework",
    [TENSORS] = "tensors", [UNSAVED] = "unsaved", [LAYERS] = "layers",   [INPUT] = "input",
    [RECIPE] = "recipe",   [RULES] = "rules",     [SOURCES] = "sources",
};

static sb_status read_defaults(sb_builder *builder, const sb_json *given, sb_error *error) {
    size_t framework = SB_PYTORCH;
    builder->plan->dtype = SB_F32;
    if (given[DTYPE].item)
        SB_TRY(sb_dtype_read(&builder->plan->dtype, &given[DTYPE], error));
    if (given[SEED].item)
        SB_TRY(sb_seed_read(&builder->plan->seed, &given[SEED], error));
    if (given[FRAMEWORK].item)
        SB_TRY(sb_json_choice(&framework, &given[FRAMEWORK], SB_NAMES(sb_framework_names),
                              "framework", error));
    builder->framework = (sb_framework)framework;
    /* A plan's bytes are promised for ever, and the probe is there to find and cure such weights.
     */
    bool is_plan = given[VERSION].item && given[DTYPE].item && !given[FRAMEWORK].item &&
                   !given[LAYERS].item && !given[RECIPE].item && !given[RULES].item;
    builder->plan->underflow =
        is_plan || builder->network ? SB_UNDERFLOW_AS_PLANNED : SB_UNDERFLOW_NOWHERE;
    return SB_OK;
}

/* The other JSON files that lie beside a model's weights. */
static sb_status refuse_other_json(const sb_json *layout, sb_error *error) {
    static const char CONFIG[] = "a model's config.json, which does not list its tensors; make a "
                                 "layout from it with seedbed trace";
    static const struct {
        const char *key, *what;
    } OTHERS[] = {{"model_type", CONFIG},
                  {"architectures", CONFIG},
                  {"_class_name", CONFIG},
                  {"weight_map", "the index of a checkpoint, which holds weights"}};
    for (size_t i = 0; i < SB_COUNT(OTHERS) && !sb_json_member(layout, KEYS[TENSORS]).item; i++)
        if (sb_json_member(layout, OTHERS[i].key).item)
            return SB_FAIL(error, SB_INVALID_LAYOUT, &layout->path,
                           "expected a layout, but this is %s", OTHERS[i].what);
    return SB_OK;
}

static sb_status read_layout(sb_builder *builder, const sb_json *layout, sb_error *error) {
    if (sb_json_type_of(layout) != SB_JSON_OBJECT)
        return SB_JSON_EXPECTED(layout, "a layout such as {\"tensors\": [...]}", error);
    SB_TRY(refuse_other_json(layout, error));
    /* First, since a later version may have keys that this one does not know. */
    sb_json version = sb_json_member(layout, KEYS[VERSION]);
    SB_TRY(check_version(&version, error));

    sb_json given[KEY_COUNT];
    SB_TRY(sb_json_object(given, layout, SB_NAMES(KEYS), error));
    SB_TRY(read_defaults(builder, given, error));
    if (!given[TENSORS].item && !given[LAYERS].item)
        return SB_JSON_EXPECTED(&given[TENSORS], "\"tensors\", \"layers\" or both", error);
    SB_TRY(read_tensors(builder, &given[TENSORS], error));
    SB_TRY(sb_layers_read(builder, &given[LAYERS], &given[INPUT], error));
    sb_plan *plan = builder->plan;
    plan->saved_count = plan->entry_count;
    SB_TRY(read_tensors(builder, &given[UNSAVED], error));
    plan->public_count = plan->entry_count;
    SB_TRY(read_tensors(builder, &given[SOURCES], error));
    SB_TRY(sb_plan_index(plan, error));
    SB_TRY(sb_builder_tie(builder, error));
    SB_TRY(sb_rules_apply(builder, &given[RECIPE], &given[RULES], error));
    SB_TRY(sb_plan_check_keys(plan, error));
    SB_TRY(sb_views_link(builder, error));
    SB_TRY(sb_plan_check_dtype(plan, plan->entries, plan->entry_count, plan->dtype, error));
    return add_up(plan, error);
}

static sb_status build(sb_plan **out, sb_network *network, const sb_json *layout, sb_error *error) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return SB_FAIL_MEMORY(error);
    sb_builder builder = {.plan = *out,
                          .network = network,
                          .document_bytes = sb_json_size(layout) * SB_JSON_BYTES_PER_VALUE};
    sb_status status = read_layout(&builder, layout, error);
    if (network) {
        network->framework = builder.framework;
        network->arena = builder.scratch;
        builder.scratch = (sb_arena){0};
    }
    sb_builder_free(&builder);
    if (status != SB_OK) {
        sb_plan_free(*out);
        *out = NULL;
    }
    return status;
}

sb_status sb_plan_read(sb_plan **out, const sb_json *layout, sb_error *error) {
    return build(out, NULL, layout, error);
}

static sb_status parse(sb_plan **out, sb_network *network, const char *layout, size_t length,
                       sb_error *error) {
    *out = NULL;
    if (length > SB_MOST_LAYOUT_BYTES && sb_foreign_format(layout, length))
        length = SB_FORMAT_MARK_BYTES; /* which is enough for the better message */
    if (length > SB_MOST_LAYOUT_BYTES)
        return SB_FAIL(error, SB_TOO_LARGE, NULL, "the layout is too long; the limit is %d MiB",
                       SB_MOST_LAYOUT_BYTES >> 20);
    sb_numerics saved = sb_numerics_enter();
    sb_json document;
    sb_status status = sb_json_parse(&document, layout, length, error);
    if (status == SB_OK)
        status = build(out, network, &document, error);
    sb_json_free(&document);
    sb_numerics_leave(saved);
    return status;
}

sb_status sb_plan_parse(sb_plan **out, const char *layout, size_t length, sb_error *error) {
    return parse(out, NULL, layout, length, error);
}

sb_status sb_network_parse(sb_network *out, const char *layout, size_t length, sb_error *error) {
    *out = (sb_network){0};
    return parse(&out->plan, out, layout, length, error);
}
