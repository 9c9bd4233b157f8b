#include "api/layout/rules/rules.h"

#include "api/layout/initializers/initializer.h"

#include <fnmatch.h>
#include <math.h>

enum { MOST_PATTERNS = 256 };
enum { INPUT = 1, HIDDEN = 2, OUTPUT = 4, BRANCH = 8, BRANCH_END = 16, SHORTCUT = 32 };

typedef struct member {
    const char *name;
    unsigned bits;
} member;

static const member ROLES[] = {{"weight", SB_ROLE_WEIGHT},
                               {"recurrent", SB_ROLE_RECURRENT},
                               {"output", SB_ROLE_OUTPUT},
                               {"bias", SB_ROLE_BIAS},
                               {"state", SB_ROLE_STATE}};
static const member PLACES[] = {{"input", INPUT},           {"hidden", HIDDEN},
                                {"output", OUTPUT},         {"branch", BRANCH},
                                {"branch_end", BRANCH_END}, {"shortcut", SHORTCUT}};

static sb_status check_not_empty(const sb_json *value, sb_error *error) {
    if (value->item && !sb_json_first_or_self(value).item)
        return SB_JSON_EXPECTED(value, "at least one", error);
    return SB_OK;
}

/* A name or a list of them. */
static sb_status read_set(unsigned *out, const sb_json *value, sb_names members, const char *what,
                          sb_error *error) {
    SB_JSON_ONE_OR_EACH (item, value) {
        size_t row;
        SB_TRY(sb_json_choice(&row, &item, members, what, error));
        *out |= ((const member *)members.rows)[row].bits;
    }
    return check_not_empty(value, error);
}

static sb_status read_kinds(unsigned *out, const sb_json *value, sb_error *error) {
    member kinds[SB_LAYER_KIND_COUNT + 1] = {[SB_LAYER_KIND_COUNT] = {"norm", SB_NORM_LAYERS}};
    for (sb_layer_kind kind = 0; kind < SB_LAYER_KIND_COUNT; kind++)
        kinds[kind] = (member){sb_layer_type_name(kind), 1U << kind};
    return read_set(out, value, SB_NAMES(kinds), "type of layer with tensors", error);
}

static sb_status read_patterns(sb_rule *out, sb_builder *builder, const sb_json *value,
                               sb_error *error) {
    size_t count = 1;
    if (sb_json_type_of(value) == SB_JSON_ARRAY)
        SB_TRY(sb_json_array(&count, value, MOST_PATTERNS, error));
    out->patterns = sb_arena_array(&builder->scratch, count, sizeof *out->patterns);
    if (!out->patterns)
        return SB_FAIL_MEMORY(error);
    SB_JSON_ONE_OR_EACH (item, value)
        SB_TRY(sb_json_string(&out->patterns[out->pattern_count++].text, &item, error));
    return check_not_empty(value, error);
}

static double unless_zero(double value) { return value == 0 ? NAN : value; }

static sb_status evaluate(double *out, const sb_rule *rule, const sb_builder *builder,
                          const sb_entry *entry, const sb_declared *declared, sb_error *error) {
    static const char DEPTH[] = "a layer, or a name with a number in it such as \"h.3.weight\"";
    static const char WHOLE[] = "the whole stack, from its first layer on and in one \"repeat\"; "
                                "write the model's depth as a number instead";
    static const char FANS[] = "a tensor with an input and an output axis, which a stack of "
                               "matrices names with \"in_axis\" and \"out_axis\"";
    bool is_stack = declared->may_be_stack;
    bool is_partial = declared->has_partial_depth;
    const sb_sequence *branch = declared->layer ? declared->layer->branch : NULL;
    const sb_scale_variable variables[] = {
        {"L", is_partial ? NAN : unless_zero((double)declared->depth_count),
         is_partial ? WHOLE : DEPTH},
        {"l", declared->depth_count ? (double)declared->depth_index : NAN, DEPTH},
        {"R", unless_zero((double)builder->residual_count), "a residual block"},
        {"m", branch ? (double)branch->matrix_layer_count : NAN, "a layer in a residual branch"},
        {"fan_in", unless_zero(is_stack ? declared->geometry.fan_in : entry->fan_in), FANS},
        {"fan_out", unless_zero(is_stack ? declared->geometry.fan_out : entry->fan_out), FANS},
        rule->parameter,
    };
    return sb_expression_evaluate(out, rule->formula, SB_NAMES(variables),
                                  rule->is_in_recipe ? rule->path : SB_FIELD(rule->path, "scale"),
                                  error);
}

static sb_status read_scale(sb_rule *out, const sb_json *value, sb_error *error) {
    out->has_scale = true;
    if (sb_json_string(&out->formula, value, NULL) != SB_OK) {
        if (sb_json_real(&out->scale, value, NULL) != SB_OK || out->scale < 0)
            return SB_JSON_EXPECTED(
                value, "a number of 0 or more, or a formula like \"1/sqrt(2L)\"", error);
        return SB_OK;
    }
    /* A tensor that has every variable shows now whether the formula can be read. */
    const sb_layer layer = {.branch = &(sb_sequence){0}};
    return evaluate(&out->scale, out, &(sb_builder){.residual_count = 1},
                    &(sb_entry){.fan_in = 1, .fan_out = 1},
                    &(sb_declared){.layer = &layer, .depth_count = 1}, error);
}

/* The rule's other keys come before that one. */
static sb_status read_scales(sb_rule *out, sb_builder *builder, const sb_json *given, size_t key,
                             sb_error *error) {
    for (size_t other = 0; other < key; other++)
        if (given[other].item)
            return SB_FAIL(error, SB_INVALID_LAYOUT, &given[other].path,
                           "a rule with \"scales\" has no other key; make this a rule of its own");
    out->has_scale = out->has_matched = true;
    return sb_scales_read(&out->scales, builder, &given[key], error);
}

sb_status sb_rule_read(sb_rule *out, sb_builder *builder, const sb_json *value, sb_error *error) {
    enum { MATCH, LAYER, ROLE, PLACE, INIT, SCALE, SCALES, NEED };
    static const char *const KEYS[] = {
        [MATCH] = "match", [LAYER] = "layer", [ROLE] = "role",     [PLACE] = "place",
        [INIT] = "init",   [SCALE] = "scale", [SCALES] = "scales", [NEED] = "need"};
    sb_json given[SB_COUNT(KEYS)];
    SB_TRY(sb_json_some(given, value, SB_NAMES(KEYS),
                        out->is_in_recipe ? UINT64_MAX : (1U << NEED) - 1, error));
    if (given[SCALES].item)
        return read_scales(out, builder, given, SCALES, error);
    SB_TRY(read_patterns(out, builder, &given[MATCH], error));
    SB_TRY(read_kinds(&out->kinds, &given[LAYER], error));
    SB_TRY(read_set(&out->roles, &given[ROLE], SB_NAMES(ROLES), "role", error));
    SB_TRY(read_set(&out->places, &given[PLACE], SB_NAMES(PLACES), "place", error));
    if (!out->pattern_count && !out->kinds && !out->roles && !out->places)
        return SB_JSON_EXPECTED(&given[MATCH], "\"match\", \"layer\", \"role\" or \"place\"",
                                error);
    if (!given[INIT].item && !given[SCALE].item)
        return SB_JSON_EXPECTED(&given[INIT], "\"init\", \"scale\" or both", error);
    if (!out->pattern_count && !out->roles)
        out->roles = SB_ROLE_WEIGHT;
    /* A rule about weights or places is not about norms, unless it says so. */
    if (!out->kinds && (out->places || out->roles & SB_ROLE_WEIGHT))
        out->kinds = SB_MATRIX_LAYERS;

    if (given[NEED].item)
        SB_TRY(sb_json_string(&out->need, &given[NEED], error));
    if (given[INIT].item)
        SB_TRY(sb_initializer_read(&out->initializer, builder, &given[INIT], error));
    if (out->initializer && out->initializer->view && given[SCALE].item)
        return SB_FAIL(error, SB_INVALID_LAYOUT, &given[SCALE].path,
                       "a rule does not scale a view; put the scale in the view's \"map\"");
    return given[SCALE].item ? read_scale(out, &given[SCALE], error) : SB_OK;
}

/* A branch ends with its last layer of the rule's kinds. */
static unsigned places_of(const sb_layer *layer, unsigned kinds) {
    unsigned places = (layer->is_first_matrix_layer ? INPUT : 0) |
                      (sb_layer_is_last(layer, layer->layout, SB_MATRIX_LAYERS) ? OUTPUT : 0);
    if (!places)
        places = HIDDEN;
    if (layer->branch)
        places |= BRANCH | (sb_layer_is_last(layer, layer->branch, kinds) ? BRANCH_END : 0);
    return places | (layer->is_in_shortcut ? SHORTCUT : 0);
}

bool sb_rule_selects(sb_rule *rule, const sb_entry *entry, const char *name,
                     const sb_declared *declared) {
    const sb_layer *layer = declared->layer;
    if (rule->scales.items)
        return sb_scales_find(&rule->scales, entry) != NULL;
    if ((rule->roles && !(rule->roles & declared->roles)) ||
        (rule->kinds && !(layer && rule->kinds >> layer->kind & 1)) ||
        (rule->places && !(layer && rule->places & places_of(layer, rule->kinds))))
        return false;
    /* A tied output layer cannot be set as a whole, and its bias alone is not what was asked. */
    if (layer && layer->is_tied && rule->places == OUTPUT && rule->roles & SB_ROLE_WEIGHT)
        return false;
    bool selects = rule->pattern_count == 0;
    for (size_t i = 0; i < rule->pattern_count; i++) {
        sb_pattern *pattern = &rule->patterns[i];
        if (!(selects && pattern->has_matched) && fnmatch(pattern->text, name, 0) == 0)
            selects = pattern->has_matched = true;
    }
    rule->has_matched |= selects;
    return selects;
}

sb_status sb_rule_scale(double *out, const sb_rule *rule, const sb_builder *builder,
                        const sb_entry *entry, const sb_declared *declared, sb_error *error) {
    *out = rule->scales.items ? *sb_scales_find(&rule->scales, entry) : rule->scale;
    if (rule->formula)
        SB_TRY(evaluate(out, rule, builder, entry, declared, error));
    if (!isfinite(*out) || *out < 0)
        return SB_FAIL(error, SB_INVALID_LAYOUT, rule->path,
                       "the scale \"%s\" comes to %g; expected a finite number of 0 or more",
                       SB_SHOW(rule->formula ? rule->formula : ""), isnan(*out) ? NAN : *out);
    return SB_OK;
}
