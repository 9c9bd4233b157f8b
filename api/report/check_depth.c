/* The findings that build up from layer to layer, or from one time step to the next. */
#include "judge.h"

#include <math.h>
#include <string.h>

#define LEAST_SIGNAL 1e-3
#define MOST_STD 100.0
#define MOST_GRADIENT_RATIO 1e3
#define MOST_GRADIENT_RATIO_AT_DEPTH 1e6
#define MOST_GRADIENT_GAIN 1.1
#define LEAST_GRADIENT_THROUGH_TIME 1e-6
#define LEAST_RECURRENT_GAIN 0.8

/* One of the two ways in which the scale can run off. */
typedef struct drift {
    double (*level)(const sb_layer_row *layer);
    double sign; /* of the logarithm of a layer's gain */
    const char *quantity;
} drift;

static double std_of(const sb_layer_row *layer) { return layer->activation.std; }

/* Biases keep the std up long after the input has stopped mattering. */
static double signal_of(const sb_layer_row *layer) {
    return isnan(layer->signal_std) ? layer->activation.std : layer->signal_std;
}

static const drift GROWTH = {std_of, 1, "std"};
static const drift DECAY = {signal_of, -1, "signal"};

static bool is_stage(const sb_layer_row *layer) {
    return sb_layer_parameter(layer, "weight") || sb_layer_normalises(layer) ||
           sb_layer_is(layer, "residual");
}

/* Gains are taken from one stage to the next, so that each has an activation's share in it. */
static size_t stage_before(const sb_judge *judge, size_t row) {
    do
        row = judge->layers[row].source;
    while (row != SB_NO_ROW && !is_stage(&judge->layers[row]));
    return row;
}

/* For SB_NO_ROW it is the batch's, or 1 for tokens. */
static double level_at(const sb_judge *judge, const drift *way, size_t row) {
    double batch_std = judge->report->info.batch_std;
    if (row != SB_NO_ROW)
        return way->level(&judge->layers[row]);
    return isnan(batch_std) ? 1 : batch_std;
}

static double gain_of(const sb_judge *judge, const drift *way, size_t row) {
    return level_at(judge, way, row) / level_at(judge, way, stage_before(judge, row));
}

static double push_of(const sb_judge *judge, const drift *way, size_t row) {
    return way->sign * log(gain_of(judge, way, row));
}

/* Whether what comes before this stage has no bearing on what comes after. */
static bool is_fresh_start(const sb_judge *judge, const drift *way, size_t row) {
    return row == SB_NO_ROW ||
           (sb_layer_normalises(&judge->layers[row]) && fabs(log10(level_at(judge, way, row))) < 1);
}

/* Where the drift that shows at `end` begins: at the stage that pushes hardest, or at the first of
   those just before it that push a third as hard. SB_NO_ROW stands for the batch. */
static size_t find_origin(const sb_judge *judge, const drift *way, size_t end) {
    size_t origin = SB_NO_ROW;
    double hardest = 0;
    size_t row = end;
    for (; !is_fresh_start(judge, way, row); row = stage_before(judge, row)) {
        if (push_of(judge, way, row) > hardest) {
            hardest = push_of(judge, way, row);
            origin = row;
        }
    }
    if (row == SB_NO_ROW && way->sign * log(level_at(judge, way, row)) > hardest)
        return SB_NO_ROW;
    if (origin == SB_NO_ROW)
        return end;
    for (row = stage_before(judge, origin);
         !is_fresh_start(judge, way, row) && push_of(judge, way, row) > hardest / 3;
         row = stage_before(judge, row))
        origin = row;
    return origin;
}

/* Whether a row from the stage of `origin` to `end` already has a finding. */
static bool is_blamed(const sb_judge *judge, size_t origin, size_t end) {
    if (origin != SB_NO_ROW && !is_stage(&judge->layers[origin]))
        origin = stage_before(judge, origin);
    size_t stop = origin == SB_NO_ROW ? origin : stage_before(judge, origin);
    for (size_t row = end; row != stop; row = judge->layers[row].source)
        if (judge->standings[row].is_blamed)
            return true;
    return false;
}

static bool has_idle_batch_norm(const sb_judge *judge, size_t end) {
    for (size_t row = 0; row <= end; row++)
        if (sb_layer_is(&judge->layers[row], "batch_norm"))
            return !sb_layer_normalises(&judge->layers[row]);
    return false;
}

static void advise(sb_text *change, const sb_judge *judge, size_t origin, size_t end) {
    const sb_layer_row *layer = &judge->layers[origin];
    if (has_idle_batch_norm(judge, end))
        sb_text_add(change, "probe in train mode, since batch norm does nothing in eval mode until "
                            "it has running statistics");
    else if (sb_layer_is(layer, "residual"))
        sb_text_add(change, "start each branch small, with the rule {\"place\": \"branch_end\", "
                            "\"scale\": \"1/sqrt(R)\"} or the fixup recipe");
    else if (layer->source != SB_NO_ROW && sb_layer_is(&judge->layers[layer->source], "sigmoid"))
        sb_text_add(change, "use tanh or relu in place of sigmoid, whose slope is 1/4 at most, or "
                            "put a batch norm ahead of each");
    else
        sb_advise_weights(change, judge, origin);
}

static size_t explain(sb_text *cause, sb_text *change, const sb_judge *judge, const drift *way,
                      size_t end) {
    size_t origin = find_origin(judge, way, end);
    if (is_blamed(judge, origin, end))
        return SB_NO_ROW;
    if (origin == SB_NO_ROW)
        sb_text_format(cause, "the batch has a std of %.3g", level_at(judge, way, origin));
    else
        sb_text_format(cause, "it multiplies the %s by %.3g", way->quantity,
                       gain_of(judge, way, origin));
    if (origin == end)
        sb_text_format(cause, ", to %.3g", level_at(judge, way, end));
    else
        sb_text_format(cause, ", and by %s the %s is %.3g", SB_SHOW(judge->layers[end].name),
                       way->quantity, level_at(judge, way, end));
    if (origin == SB_NO_ROW)
        sb_text_add(change, "standardise the batch to a mean of 0 and a std of 1");
    else
        advise(change, judge, origin, end);
    return origin == SB_NO_ROW ? 0 : origin;
}

static bool is_scale_undone(const sb_standing *standing) {
    return standing->feeds_norm && !standing->feeds_other;
}

/* The gradient at the first time step over that at the last, or NaN. */
static double gain_through_time(const sb_judge *judge, size_t row) {
    const sb_layer_row *layer = &judge->layers[row];
    if (layer->step_count == 0 || judge->standings[row].is_blamed)
        return NAN;
    double last = layer->steps[layer->step_count - 1].gradient_std;
    return last > 0 ? layer->steps[0].gradient_std / last : NAN;
}

static size_t explain_time(sb_text *cause, sb_text *change, const sb_judge *judge, size_t row) {
    sb_text_format(cause, "going back through %zu time steps multiplies the gradient by %.3g",
                   judge->layers[row].step_count, gain_through_time(judge, row));
    sb_text_add(change, "give it \"recurrent_init\": \"orthogonal\"");
    return row;
}

size_t sb_check_exploding(sb_judge *judge, sb_text *cause, sb_text *change) {
    for (size_t row = 0; row < judge->count; row++) {
        if (std_of(&judge->layers[row]) > MOST_STD && !is_scale_undone(&judge->standings[row]))
            return explain(cause, change, judge, &GROWTH, row);
        if (gain_through_time(judge, row) > MOST_GRADIENT_RATIO)
            return explain_time(cause, change, judge, row);
    }
    return SB_NO_ROW;
}

/* Any cell forgets in the end. That is the init's fault only if its matrix shrinks the state. */
static bool forgets(const sb_judge *judge, size_t row) {
    const sb_layer_row *layer = &judge->layers[row];
    const sb_parameter_row *matrix = sb_layer_parameter(layer, "recurrent");
    return sb_layer_is(layer, "rnn") && matrix &&
           matrix->std * sqrt(layer->fan_out) < LEAST_RECURRENT_GAIN &&
           gain_through_time(judge, row) < LEAST_GRADIENT_THROUGH_TIME;
}

/* A branch or an output layer may start as small as it likes. */
size_t sb_check_vanishing(sb_judge *judge, sb_text *cause, sb_text *change) {
    for (size_t row = 0; row < judge->count; row++) {
        const sb_standing *standing = &judge->standings[row];
        if (signal_of(&judge->layers[row]) < LEAST_SIGNAL && !judge->layers[row].in_branch &&
            standing->feeds_weights && !standing->is_silenced && !is_scale_undone(standing))
            return explain(cause, change, judge, &DECAY, row);
        if (forgets(judge, row))
            return explain_time(cause, change, judge, row);
    }
    return SB_NO_ROW;
}

static size_t explain_overflow(sb_text *cause, sb_text *change, const sb_judge *judge, size_t row,
                               const sb_spread *spread) {
    const char *dtype = judge->report->info.dtype;
    bool is_half = strcmp(dtype, "f16") == 0;
    const char *what = spread == &judge->layers[row].gradient ? "gradients" : "outputs";
    if (spread->nonfinite > 0)
        sb_text_format(cause, "%.3g%% of its %s are NaN or infinite in %s", 100 * spread->nonfinite,
                       what, SB_SHOW(dtype));
    else
        sb_text_format(cause, "%.3g%% of its %s are past 65504, the most that f16 holds",
                       100 * spread->f16_overflow, what);
    sb_text_add(change, judge->has_bad_signal ? "fix the findings above first"
                                              : "make its weights, or what it takes, smaller");
    if (is_half || !(spread->nonfinite > 0))
        sb_text_add(change, "; bf16 has the range of f32");
    return row;
}

size_t sb_check_overflow(sb_judge *judge, sb_text *cause, sb_text *change) {
    for (size_t row = 0; row < judge->count; row++) {
        const sb_spread *outputs = &judge->layers[row].activation;
        if (outputs->nonfinite > 0 || outputs->f16_overflow > 0)
            return explain_overflow(cause, change, judge, row, outputs);
    }
    /* The size of the backward signal is arbitrary, so it counts only in the model's own dtype. */
    bool is_half = strcmp(judge->report->info.dtype, "f16") == 0;
    for (size_t row = judge->count; row-- > 0;) {
        const sb_spread *gradients = &judge->layers[row].gradient;
        if (gradients->nonfinite > 0 || (is_half && gradients->f16_overflow > 0))
            return explain_overflow(cause, change, judge, row, gradients);
    }
    return SB_NO_ROW;
}

/* NaN for a layer with no matrix, or whose gradient a layer of zeros holds back. */
static double gradient_norm_of(const sb_layer_row *layer) {
    const sb_parameter_row *weight = sb_layer_parameter(layer, "weight");
    return weight && weight->gradient_norm > 0 ? weight->gradient_norm : NAN;
}

/* With batch norm, gradients grow a little at each layer of a sound network too. In ResNet-152
   that comes to some thousands. */
static double most_ratio_between(const sb_judge *judge, size_t first, size_t last) {
    double ratio = 1;
    for (size_t row = first; row < last; row++)
        ratio *= sb_layer_parameter(&judge->layers[row], "weight") ? MOST_GRADIENT_GAIN : 1;
    return fmin(fmax(ratio, MOST_GRADIENT_RATIO), MOST_GRADIENT_RATIO_AT_DEPTH);
}

/* A branch may start with as small a gradient as it likes. */
size_t sb_check_unbalanced(sb_judge *judge, sb_text *cause, sb_text *change) {
    size_t least = SB_NO_ROW;
    size_t most = SB_NO_ROW;
    double low = INFINITY;
    double high = 0;
    for (size_t row = 0; row < judge->count; row++) {
        double norm = gradient_norm_of(&judge->layers[row]);
        if (norm < low && !judge->layers[row].in_branch)
            low = norm, least = row;
        if (norm > high)
            high = norm, most = row;
    }
    if (judge->has_bad_signal || least == SB_NO_ROW || most == SB_NO_ROW)
        return SB_NO_ROW;
    size_t first = least < most ? least : most;
    if (high <= low * most_ratio_between(judge, first, least < most ? most : least))
        return SB_NO_ROW;
    sb_text_format(cause, "the gradient norm is %.3g at %s", high,
                   SB_SHOW(judge->layers[most].name));
    sb_text_format(cause, " and %.3g at %s, so no one learning rate suits both", low,
                   SB_SHOW(judge->layers[least].name));
    sb_text_add(change, "calibrate; if each std is near 1 already, the depth itself makes the "
                        "gradient grow, so use residual blocks whose branches start at zero");
    return first;
}
