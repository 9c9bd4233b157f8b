/* Hooks into a program as it runs, and fills in a report's rows. */
#include "probe/ops/measure.h"
#include "probe/ops/ops.h"
#include "probe/ops/run.h"
#include "probe/run/parameters.h"
#include "support/numerics.h"

#include <math.h>
#include <stdlib.h>

_Static_assert((int)SB_BIN_COUNT == (int)SB_HISTOGRAM_BINS, "the engine counts a report's bins");

typedef struct probing {
    sb_session *session;
    sb_report *report;
    sb_parameter_rows parameters;
} probing;

static sb_array samples_of(const probing *p, size_t op, const float *values) {
    const sb_graph *graph = &p->session->program.graph;
    return (sb_array){values, graph->samples, sb_op_size(&graph->ops[op])};
}

static sb_spread spread_of(const sb_moments *summary, sb_array rows) {
    double count = (double)rows.count * (double)rows.width;
    return (sb_spread){summary->mean, sqrt(summary->variance), (double)summary->nonfinite / count,
                       (double)summary->f16_overflow / count, (double)summary->f16_flush / count};
}

static double saturated_share(sb_team *team, const sb_node *node, sb_array positions) {
    bool is_tanh = node->type == SB_TANH || (node->type == SB_RNN && !node->settings.has_relu);
    double count = (double)positions.count * (double)positions.width;
    if (is_tanh)
        return (double)sb_count_outside(team, positions, -SB_SURE, SB_SURE) / count;
    if (node->type == SB_SIGMOID)
        return (double)sb_count_outside(team, positions, 0.005F, 0.995F) / count;
    if (node->type == SB_SOFTMAX)
        return (double)sb_count_outside(team, positions, 0, SB_SURE) / (double)positions.count;
    return NAN;
}

static void measure_output(const probing *p, const sb_node *node, const sb_op *op,
                           sb_array samples) {
    sb_team *team = &p->session->team;
    sb_layer_row *row = &p->report->layers[node->index];
    sb_array positions = {samples.values, samples.count * op->positions, op->width};
    sb_moments summary = sb_summarise(team, samples);
    row->units = (double)op->width;
    row->activation = spread_of(&summary, samples);
    row->signal_std = samples.count > 1 ? sqrt(summary.column_variance) : NAN;
    row->histogram.low = summary.least;
    row->histogram.high = summary.greatest;
    if (!summary.nonfinite)
        sb_count_bins(team, row->histogram.counts, samples, &summary);
    if (isnan(row->saturated))
        row->saturated = saturated_share(team, node, positions);
    if (!node->next && op->width > 1) {
        row->loss = sb_starting_loss(team, positions);
        row->classes = (double)op->width;
    }
    if (node->type == SB_RELU)
        row->dead = (double)sb_count_zero_columns(team, positions) / (double)op->width;
    if (node->type == SB_BATCH_NORM && !op->parameters[SB_RUNNING_MEAN])
        row->values_per_channel = (double)positions.count;
}

/* Gates and attention saturate inside their layers, at an op that does not give the output. */
static void measure_inside(const probing *p, size_t index, const float *values) {
    const float STEEP_GATE = 5.2933F; /* where a sigmoid's slope is that of tanh at SB_SURE */
    const sb_program *program = &p->session->program;
    const sb_op *op = &program->graph.ops[index];
    const sb_node *cell = index ? program->notes[index - 1].input_of : NULL;
    sb_array samples = samples_of(p, index, values);
    size_t count = samples.count * samples.width;
    if (cell && cell->type != SB_RNN)
        p->report->layers[cell->index].saturated =
            (double)sb_count_outside(&p->session->team, samples, -STEEP_GATE, STEEP_GATE) /
            (double)count;
    if (op->kind == SB_OP_ATTENTION && op->positions > 1)
        p->report->layers[program->notes[index + 1].output_of->index].saturated =
            sb_summarise(&p->session->team, (sb_array){values + count, samples.count, op->groups})
                .mean;
}

typedef struct stepping {
    sb_team *team;
    sb_array samples;
    size_t width; /* of a step */
    sb_step_row *steps;
    bool is_gradient;
} stepping;

static void measure_some_steps(void *context, sb_loop_chunk chunk) {
    const stepping *s = context;
    for (size_t step = chunk.begin; step < chunk.end; step++) {
        sb_array rows = {s->samples.values + step * s->width, s->samples.count, s->width};
        double std = sqrt(sb_summarise_apart(s->team, rows, s->samples.width).variance);
        *(s->is_gradient ? &s->steps[step].gradient_std : &s->steps[step].activation_std) = std;
    }
}

/* The report lends its steps out as const, and they are still ours to write. */
static void measure_steps(const probing *p, const sb_node *node, const sb_op *op, sb_array samples,
                          bool is_gradient) {
    sb_team *team = &p->session->team;
    sb_layer_row *row = &p->report->layers[node->index];
    sb_step_row *steps =
        row->steps ? (sb_step_row *)row->steps : sb_report_add_steps(p->report, row, op->positions);
    sb_team_fail(team, steps ? SB_OK : SB_NO_MEMORY, NULL);
    sb_team_split(team, op->positions, samples.count * op->width, measure_some_steps,
                  &(stepping){team, samples, op->width, steps, is_gradient});
}

static void on_output(void *context, size_t index, float *values) {
    const probing *p = context;
    const sb_program *program = &p->session->program;
    const sb_note *note = &program->notes[index];
    const sb_op *op = &program->graph.ops[index];
    sb_array samples = samples_of(p, index, values);
    if (index == 0 && !program->vocabulary)
        p->report->info.batch_std = sqrt(sb_summarise(&p->session->team, samples).variance);
    measure_inside(p, index, values);
    if (note->output_of)
        measure_output(p, note->output_of, op, samples);
    if (note->sequence_of)
        measure_steps(p, note->sequence_of, op, samples, false);
}

static void on_gradient(void *context, size_t index, const float *values) {
    const probing *p = context;
    const sb_note *note = &p->session->program.notes[index];
    const sb_op *op = &p->session->program.graph.ops[index];
    sb_array samples = samples_of(p, index, values);
    if (note->output_of) {
        sb_moments summary = sb_summarise(&p->session->team, samples);
        p->report->layers[note->output_of->index].gradient = spread_of(&summary, samples);
    }
    if (note->input_of)
        measure_steps(p, note->input_of, op, samples, true);
}

static void on_learned(void *context, size_t op, size_t slot, const float *gradient) {
    probing *p = context;
    sb_gradients_take(&p->parameters, op, slot, gradient);
}

/* What the layout alone says of a layer. */
static sb_status describe(sb_layer_row *row, sb_report *report, const sb_node *node,
                          sb_error *error) {
    row->type = sb_layer_type_name(node->type);
    row->source = node->input.source ? node->input.source->index : SB_NO_ROW;
    row->in_branch = node->is_in_branch;
    row->ends_branch = sb_node_ends_branch(node);
    if (node->type == SB_DROPOUT)
        row->dropout_rate = node->settings.number;
    if (node->layer && SB_MATRIX_LAYERS >> node->type & 1) {
        row->fan_in = node->tensors->geometry.fan_in;
        row->fan_out = node->tensors->geometry.fan_out;
    }
    sb_text name = {0};
    sb_text_add(&name, node->name);
    if (!node->has_name)
        sb_text_format(&name, "%s#%zu", row->type, node->index);
    row->name = name.failed ? NULL : sb_arena_string(&report->arena, name.data);
    free(name.data);
    return row->name ? SB_OK : SB_FAIL_MEMORY(error);
}

static sb_status probe(probing *p, sb_error *error) {
    sb_session *session = p->session;
    const sb_network *network = &session->network;
    SB_TRY(sb_report_create(&p->report, network->node_count, error));
    sb_report_info *info = &p->report->info;
    info->seed = session->program.graph.seed;
    info->mode = session->mode;
    info->dtype = sb_plan_describe(network->plan).dtype;
    info->batch_size = session->program.graph.samples;
    info->batch_std = NAN;
    for (const sb_node *node = network->first; node; node = node->next)
        SB_TRY(describe(&p->report->layers[node->index], p->report, node, error));
    SB_TRY(sb_parameter_rows_begin(&p->parameters, session, p->report, error));
    sb_graph_run(&session->team, &session->program.graph,
                 &(sb_hooks){p, on_output, on_gradient, on_learned});
    sb_gradients_finish(&p->parameters);
    SB_TRY(sb_session_status(session, error));
    return sb_report_diagnose(p->report, error);
}

sb_status sb_probe(sb_report **out, const char *layout, size_t length,
                   const sb_probe_options *options, sb_error *error) {
    sb_numerics saved = sb_numerics_enter();
    sb_session session;
    probing p = {.session = &session};
    sb_status status = sb_session_begin(&session, SB_TO_PROBE, layout, length, options, error);
    if (status == SB_OK)
        status = probe(&p, error);
    sb_parameter_rows_free(&p.parameters);
    sb_session_free(&session);
    sb_numerics_leave(saved);
    *out = status == SB_OK ? p.report : NULL;
    if (status != SB_OK)
        sb_report_free(p.report);
    return status;
}
