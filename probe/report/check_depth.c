/* The findings that build up from layer to layer, or from one time step to the next. */
#include "probe/report/diagnosis.h"

#include <string.h>

#define LEAST_SIGNAL 1e-3
#define LEAST_FINAL_LENGTH 0.04
#define LEAST_PLAIN_LAYERS 3
#define MOST_STD 100.0
#define MOST_GRADIENT_THROUGH_TIME 1e3
#define LEAST_GRADIENT_THROUGH_TIME 1e-6
#define LEAST_RECURRENT_GAIN 0.8
#define MOST_RECURRENT_GAIN 1.1

/* One of the two ways in which the scale can run off. */
typedef struct drift {
    double (*level)(const sb_layer_row *layer);
    double sign; /* of the logarithm of a layer's gain */
    const char *quantity;
    sb_misfit misfit;
} drift;

static double std_of(const sb_layer_row *layer) { return layer->activation.std; }

/* Biases keep the std up long after the input has stopped mattering. */
static double signal_of(const sb_layer_row *layer) {
    return isnan(layer->signal_std) ? layer->activation.std : layer->signal_std;
}

static const drift GROWTH = {std_of, 1, "std", SB_TOO_LARGE_WEIGHTS};
static const drift DECAY = {signal_of, -1, "signal", SB_TOO_SMALL_WEIGHTS};

/* Gains are taken from one stage to the next, so that each has an activation's share in it. */
static size_t stage_before(const sb_diagnosis *d, size_t row) { return d->contexts[row].stage; }

/* For SB_NO_ROW it is the batch's, or 1 for tokens. */
static double level_at(const sb_diagnosis *d, const drift *way, size_t row) {
    double batch_std = d->report->info.batch_std;
    if (row != SB_NO_ROW)
        return way->level(&d->layers[row]);
    return isnan(batch_std) ? 1 : batch_std;
}

static double gain_of(const sb_diagnosis *d, const drift *way, size_t row) {
    return level_at(d, way, row) / level_at(d, way, stage_before(d, row));
}

static double push_of(const sb_diagnosis *d, const drift *way, size_t row) {
    return way->sign * log(gain_of(d, way, row));
}

/* Whether what comes before this stage has no bearing on what comes after. */
static bool is_fresh_start(const sb_diagnosis *d, const drift *way, size_t row) {
    return row == SB_NO_ROW ||
           (sb_layer_normalises(&d->layers[row]) && fabs(log10(level_at(d, way, row))) < 1);
}

/* Where the drift that shows at `end` begins: at the stage that pushes hardest, or at the first of
   those just before it that push a third as hard. SB_NO_ROW stands for the batch. */
static size_t find_origin(const sb_diagnosis *d, const drift *way, size_t end) {
    size_t origin = SB_NO_ROW;
    double hardest = 0;
    size_t row = end;
    for (; !is_fresh_start(d, way, row); row = stage_before(d, row)) {
        if (push_of(d, way, row) > hardest) {
            hardest = push_of(d, way, row);
            origin = row;
        }
    }
    if (row == SB_NO_ROW && way->sign * log(level_at(d, way, row)) > hardest)
        return SB_NO_ROW;
    if (origin == SB_NO_ROW)
        return end;
    for (row = stage_before(d, origin);
         !is_fresh_start(d, way, row) && push_of(d, way, row) > hardest / 3;
         row = stage_before(d, row))
        origin = row;
    return origin;
}

/* Whether a row from the stage of `origin` to `end` already has a finding. */
static bool is_blamed(const sb_diagnosis *d, size_t origin, size_t end) {
    if (origin != SB_NO_ROW && !sb_layer_is_stage(&d->layers[origin]))
        origin = stage_before(d, origin);
    size_t stop = origin == SB_NO_ROW ? origin : stage_before(d, origin);
    for (size_t row = end; row != stop; row = d->layers[row].source)
        if (d->contexts[row].is_blamed)
            return true;
    return false;
}

static bool has_idle_batch_norm(const sb_diagnosis *d, size_t end) {
    for (size_t row = 0; row <= end; row++)
        if (sb_layer_is(&d->layers[row], "batch_norm"))
            return !sb_layer_normalises(&d->layers[row]);
    return false;
}

static void advise(sb_diagnosis *d, const drift *way, size_t origin, size_t end) {
    size_t source = d->layers[origin].source;
    if (has_idle_batch_norm(d, end))
        sb_text_add(&d->change, "Probe in train mode, since batch norm does nothing in eval mode "
                                "until it has running statistics.");
    else if (way == &DECAY && source != SB_NO_ROW && sb_layer_is(&d->layers[source], "sigmoid"))
        sb_text_add(&d->change, "Use tanh or ReLU in place of sigmoid, whose slope is 1/4 at most, "
                                "or put a batch norm ahead of each.");
    else if (!sb_advise_scales(d, origin, way->misfit))
        sb_text_format(&d->change, "Run %s, or put a norm after it.", sb_calibrate_command(d));
}

static size_t explain(sb_diagnosis *d, const drift *way, size_t end) {
    size_t origin = find_origin(d, way, end);
    if (is_blamed(d, origin, end))
        return SB_NO_ROW;
    if (origin == SB_NO_ROW)
        sb_text_format(&d->cause, "The batch has a std of %.3g", level_at(d, way, origin));
    else
        sb_text_format(&d->cause, "It multiplies the %s by %.3g", way->quantity,
                       gain_of(d, way, origin));
    if (origin == end)
        sb_text_format(&d->cause, ", to %.3g.", level_at(d, way, end));
    else
        sb_text_format(&d->cause, ", and by %s the %s is %.3g.", SB_SHOW(d->layers[end].name),
                       way->quantity, level_at(d, way, end));
    if (origin == SB_NO_ROW)
        sb_text_add(&d->change, "Standardise the batch to a mean of 0 and a std of 1.");
    else
        advise(d, way, origin, end);
    return origin == SB_NO_ROW ? 0 : origin;
}

static bool is_scale_undone(const sb_row_context *context) {
    return context->feeds_norm && !context->feeds_other;
}

/* The least and the greatest gradient of a recurrent layer's steps. Which end each is at depends
   on the layer's direction, and a step that the output does not depend on has none. */
typedef struct step_range {
    double least, most;
} step_range;

static step_range range_through_time(const sb_layer_row *layer) {
    step_range range = {NAN, NAN};
    for (size_t i = 0; i < layer->step_count; i++) {
        double std = layer->steps[i].gradient_std;
        if (std > 0)
            range = (step_range){fmin(range.least, std), fmax(range.most, std)};
    }
    return range;
}

/* What its matrix multiplies a typical state's length by. NaN if there is nothing to report. */
static double recurrent_gain(const sb_diagnosis *d, size_t row) {
    const sb_layer_row *layer = &d->layers[row];
    const sb_parameter_row *matrix = sb_layer_parameter(layer, "recurrent");
    return matrix && !d->contexts[row].is_blamed ? matrix->std * sqrt(layer->fan_out) : NAN;
}

static bool explodes_through_time(const sb_diagnosis *d, size_t row) {
    step_range range = range_through_time(&d->layers[row]);
    return recurrent_gain(d, row) > MOST_RECURRENT_GAIN && range.most > 1 &&
           range.most > MOST_GRADIENT_THROUGH_TIME * range.least;
}

/* Any cell forgets in the end. That is the init's fault only if its matrix shrinks the state. */
static bool forgets(const sb_diagnosis *d, size_t row) {
    step_range range = range_through_time(&d->layers[row]);
    return sb_layer_is(&d->layers[row], "rnn") && recurrent_gain(d, row) < LEAST_RECURRENT_GAIN &&
           range.least < LEAST_GRADIENT_THROUGH_TIME * range.most;
}

static size_t explain_time(sb_diagnosis *d, size_t row) {
    step_range range = range_through_time(&d->layers[row]);
    sb_text_format(&d->cause,
                   "Its recurrent weights have a gain of %.3g, and over %zu time steps the "
                   "gradient's std ranges from %.3g to %.3g.",
                   recurrent_gain(d, row), d->layers[row].step_count, range.least, range.most);
    if (recurrent_gain(d, row) > 1 && sb_advise_scales(d, row, SB_TOO_LARGE_WEIGHTS))
        return row;
    sb_text_add(&d->change, "Make its recurrent weights orthogonal, which keeps a state's length.");
    for (sb_parameter_use *use = d->uses; use < d->uses + d->use_count; use++)
        if (use->row == row && sb_parameter_is(use->parameter, "recurrent"))
            sb_advise_redraw(d, use);
    return row;
}

size_t sb_check_exploding(sb_diagnosis *d) {
    for (size_t row = 0; row < d->count; row++) {
        if (std_of(&d->layers[row]) > MOST_STD && !is_scale_undone(&d->contexts[row]))
            return explain(d, &GROWTH, row);
        if (explodes_through_time(d, row))
            return explain_time(d, row);
    }
    return SB_NO_ROW;
}

/* A step of SGD moves the output by the squared length of what the output layer takes, so a narrow
   network stalls at a signal that a wide one can learn from. Models with embeddings, gates or norms
   near their end are trained with Adam, to which that length does not matter. */
static bool starves(const sb_diagnosis *d, size_t head) {
    const sb_layer_row *layer = &d->layers[head];
    size_t row = head;
    for (int i = 0; i <= LEAST_PLAIN_LAYERS; i++, row = stage_before(d, row))
        if (row == SB_NO_ROW || !sb_layer_is_plain(&d->layers[row]))
            return false;
    return sb_is_output_layer(d, head) && !d->contexts[layer->source].is_silenced &&
           signal_of(&d->layers[layer->source]) * sqrt(layer->fan_in) < LEAST_FINAL_LENGTH;
}

/* A branch or an output layer may start as small as it likes. */
size_t sb_check_vanishing(sb_diagnosis *d) {
    for (size_t row = 0; row < d->count; row++) {
        const sb_row_context *context = &d->contexts[row];
        if (signal_of(&d->layers[row]) < LEAST_SIGNAL && !d->layers[row].in_branch &&
            context->feeds_weights && !context->is_silenced && !is_scale_undone(context))
            return explain(d, &DECAY, row);
        if (starves(d, row))
            return explain(d, &DECAY, d->layers[row].source);
        if (forgets(d, row))
            return explain_time(d, row);
    }
    return SB_NO_ROW;
}

static size_t explain_overflow(sb_diagnosis *d, size_t row, const sb_spread *spread) {
    const char *dtype = d->report->info.dtype;
    const char *what = spread == &d->layers[row].gradient ? "gradients" : "outputs";
    if (spread->nonfinite > 0)
        sb_text_format(&d->cause, "%.3g%% of its %s are NaN or infinite in %s.",
                       100 * spread->nonfinite, what, SB_SHOW(dtype));
    else
        sb_text_format(&d->cause, "%.3g%% of its %s are past 65504, the most that f16 holds.",
                       100 * spread->f16_overflow, what);
    if (d->has_bad_signal)
        sb_text_add(&d->change, "Fix the findings above first.");
    else if (!sb_advise_scales(d, row, SB_TOO_LARGE_WEIGHTS))
        sb_text_add(&d->change, "Make its weights, or its input, smaller.");
    if (strcmp(dtype, "f16") == 0 || !(spread->nonfinite > 0))
        sb_text_add(&d->change, " Unlike f16, bf16 has the range of f32.");
    return row;
}

size_t sb_check_overflow(sb_diagnosis *d) {
    for (size_t row = 0; row < d->count; row++) {
        const sb_spread *outputs = &d->layers[row].activation;
        if (outputs->nonfinite > 0 || outputs->f16_overflow > 0)
            return explain_overflow(d, row, outputs);
    }
    /* The size of the backward signal is arbitrary, so it counts only in the model's own dtype. */
    bool is_half = strcmp(d->report->info.dtype, "f16") == 0;
    for (size_t row = d->count; row-- > 0;) {
        const sb_spread *gradients = &d->layers[row].gradient;
        if (gradients->nonfinite > 0 || (is_half && gradients->f16_overflow > 0))
            return explain_overflow(d, row, gradients);
    }
    return SB_NO_ROW;
}
