/* What a row is, and what lies before and after it. */
#include "probe/report/diagnosis.h"
#include "support/names.h"

static bool is_one_of(const sb_layer_row *layer, sb_names types) {
    return sb_names_find(types, layer->type) < types.count;
}

bool sb_layer_is(const sb_layer_row *layer, const char *type) {
    return strcmp(layer->type, type) == 0;
}

bool sb_layer_rectifies(const sb_layer_row *layer) {
    static const char *const TYPES[] = {"relu", "leaky_relu", "prelu", "gelu", "silu"};
    return is_one_of(layer, SB_NAMES(TYPES));
}

bool sb_layer_is_plain(const sb_layer_row *layer) {
    return sb_layer_is(layer, "linear") || sb_layer_is(layer, "conv");
}

bool sb_layer_normalises(const sb_layer_row *layer) {
    static const char *const TYPES[] = {"layer_norm", "rms_norm", "group_norm", "instance_norm"};
    return !isnan(layer->values_per_channel) || is_one_of(layer, SB_NAMES(TYPES));
}

bool sb_layer_is_stage(const sb_layer_row *layer) {
    return sb_layer_parameter(layer, "weight") || sb_layer_normalises(layer) ||
           sb_layer_is(layer, "residual");
}

bool sb_parameter_is(const sb_parameter_row *parameter, const char *role) {
    return strcmp(parameter->role, role) == 0;
}

const sb_parameter_row *sb_layer_parameter(const sb_layer_row *layer, const char *role) {
    for (size_t i = 0; i < layer->parameter_count; i++)
        if (sb_parameter_is(&layer->parameters[i], role))
            return &layer->parameters[i];
    return NULL;
}

/* Zeros in another parameter count only if the output shows them: some norms multiply by 1 plus
   their weight. */
static bool is_all_zero(const sb_layer_row *layer) {
    bool is_constant = layer->activation.std == 0 || layer->signal_std == 0;
    for (size_t i = 0; i < layer->parameter_count; i++) {
        const sb_parameter_row *factor = &layer->parameters[i];
        if (sb_parameter_rms(factor) == 0 && !sb_parameter_is(factor, "bias") &&
            (is_constant || sb_parameter_is(factor, "weight")))
            return true;
    }
    return layer->ends_branch && is_constant;
}

static void look_upstream(sb_diagnosis *d, size_t row) {
    static const sb_row_context BATCH = {.stage = SB_NO_ROW, .last_dropout = SB_NO_ROW};
    const sb_layer_row *layer = &d->layers[row];
    bool is_first = layer->source == SB_NO_ROW;
    const sb_row_context *source = is_first ? &BATCH : &d->contexts[layer->source];
    size_t inherited = sb_layer_normalises(layer) ? SB_NO_ROW : source->last_dropout;
    bool follows_stage = !is_first && sb_layer_is_stage(&d->layers[layer->source]);
    d->contexts[row] = (sb_row_context){
        .is_silenced = source->is_silenced || is_all_zero(layer),
        .stage = follows_stage ? layer->source : source->stage,
        .last_dropout = layer->dropout_rate > 0 ? row : inherited,
    };
}

/* Tells a row's source what follows it. */
static void look_downstream(sb_diagnosis *d, size_t row) {
    const sb_layer_row *layer = &d->layers[row];
    if (layer->source == SB_NO_ROW)
        return;
    const sb_row_context *own = &d->contexts[row];
    sb_row_context *source = &d->contexts[layer->source];
    bool has_weights = sb_layer_parameter(layer, "weight") != NULL;
    source->feeds_weights |= has_weights || own->feeds_weights;
    bool passes_to_norm =
        !has_weights && !sb_layer_is(layer, "residual") && own->feeds_norm && !own->feeds_other;
    if (sb_layer_normalises(layer) || passes_to_norm)
        source->feeds_norm = true;
    else
        source->feeds_other = true;
    source->is_rectified |= sb_layer_rectifies(layer) || (!has_weights && own->is_rectified);
    source->is_activated |= sb_layer_rectifies(layer) || sb_layer_is(layer, "tanh");
}

static bool has_tied_head(const sb_diagnosis *d) {
    const sb_parameter_use *head = NULL;
    for (const sb_parameter_use *use = d->uses; use < d->uses + d->use_count; use++)
        head = sb_parameter_is(use->parameter, "weight") ? use : head;
    for (const sb_parameter_use *use = d->uses; head && use < head; use++)
        if (sb_layer_is(&d->layers[use->row], "embedding") &&
            strcmp(sb_parameter_tensor(use->parameter), sb_parameter_tensor(head->parameter)) == 0)
            return true;
    return false;
}

bool sb_diagnosis_begin(sb_diagnosis *out, sb_report *report) {
    *out = (sb_diagnosis){.report = report,
                          .layers = report->layers,
                          .count = report->info.layer_count,
                          .is_pytorch = strcmp(report->info.origin, "pytorch") == 0};
    size_t use_count = 0;
    for (size_t row = 0; row < out->count; row++)
        use_count += out->layers[row].parameter_count;
    out->contexts = sb_arena_array(&report->arena, out->count, sizeof *out->contexts);
    out->uses = sb_arena_array(&report->arena, use_count, sizeof *out->uses);
    if (!out->contexts || !out->uses)
        return false;
    for (size_t row = 0; row < out->count; row++) {
        const sb_layer_row *layer = &out->layers[row];
        look_upstream(out, row);
        out->residual_count += sb_layer_is(layer, "residual");
        for (size_t i = 0; i < layer->parameter_count; i++)
            out->uses[out->use_count++] =
                (sb_parameter_use){.parameter = &layer->parameters[i], .row = row};
    }
    for (size_t row = out->count; row-- > 0;)
        look_downstream(out, row);
    out->has_tied_head = has_tied_head(out);
    return true;
}

size_t sb_blame_rows(size_t *others, sb_diagnosis *d,
                     bool (*has_fault)(const sb_diagnosis *d, size_t row)) {
    size_t first = SB_NO_ROW;
    *others = 0;
    for (size_t row = d->count; row-- > 0;) {
        if (!has_fault(d, row))
            continue;
        d->contexts[row].is_blamed = true;
        *others += first != SB_NO_ROW;
        first = row;
    }
    return first;
}

void sb_end_cause(sb_diagnosis *d, size_t others) {
    sb_text_add(&d->cause, ".");
    if (others)
        sb_text_format(&d->cause, " The same holds in %zu later layer%s.", others,
                       others == 1 ? "" : "s");
}
