/* A value is held only until its last reader has run. If what the backward pass reads would still
   take too much, the graph is cut into segments. Only the value at the end of each is then held,
   and a segment is run again just before the backward pass needs it, which gives the same bits. */
#include "probe/ops/run.h"

#include "probe/ops/ops.h"

#include <math.h>
#include <stdlib.h>

enum { LINE = 16 }; /* values */

static const double MOST_COUNTED_VALUES = 0x1p50; /* so that no offset overflows */

typedef struct value {
    sb_span output, gradient; /* empty while it is not held */
    size_t last_reader;
    bool is_saved;
    bool is_checkpoint;
} value;

typedef struct runner {
    const sb_graph *graph;
    value *values;
    sb_allocator allocator;
    sb_span scratch; /* of the pass in hand */
    double work;
    /* NULL in a dry run: */
    sb_team *team;
    const sb_hooks *hooks;
    float *memory;
} runner;

static sb_span take(runner *r, size_t count) {
    return count ? sb_allocator_take(&r->allocator, sb_divide_up(count, LINE) * LINE)
                 : (sb_span){0};
}

static size_t count_of(const runner *r, size_t op) {
    return r->graph->samples * sb_op_size(&r->graph->ops[op]);
}

static void drop(runner *r, sb_span *span) {
    if (sb_extent(*span))
        sb_allocator_give_back(&r->allocator, *span);
    *span = (sb_span){0};
}

static float *at(const runner *r, sb_span span) {
    return r->memory && sb_extent(span) ? r->memory + span.start : NULL;
}

static bool is_live(const runner *r) { return r->team && sb_team_goes_on(r->team); }

static sb_op_pass begin_pass(runner *r, size_t index, double repeats) {
    const sb_graph *graph = r->graph;
    const sb_op *op = &graph->ops[index];
    r->scratch = take(r, sb_divide_up(sb_op_scratch(op, graph->samples), sizeof(float)));
    sb_op_pass pass = {.scratch = at(r, r->scratch),
                       .team = r->team,
                       .graph = graph,
                       .op = op,
                       .samples = graph->samples,
                       .rows = graph->samples * op->positions,
                       .y = at(r, r->values[index].output)};
    for (size_t i = 0; i < sb_op_traits_of(op).input_count; i++)
        pass.x[i] = at(r, r->values[op->inputs[i]].output);
    if (sb_op_traits_of(op).reads & SB_SPENDS_FIRST)
        pass.spent = at(r, r->values[op->inputs[0]].output);
    r->work += repeats * (double)graph->samples * sb_op_work(op, sb_pass_input(&pass));
    return pass;
}

static sb_span hand_over(sb_span *span) {
    sb_span held = *span;
    *span = (sb_span){0};
    return held;
}

/* Whether nothing will read an op's input after it. `keeps` is whether the backward pass is to
 * come. */
static bool is_spent(const value *input, size_t reader, bool keeps) {
    return input->last_reader == reader && !input->is_checkpoint && !(keeps && input->is_saved);
}

static void step_forward(runner *r, size_t index, bool keeps, bool has_hooks) {
    const sb_op *op = &r->graph->ops[index];
    sb_op_traits traits = sb_op_traits_of(op);
    value *result = &r->values[index];
    value *first = &r->values[op->inputs[0]];
    /* A checkpoint's output is still there the second time, but not what it wrote over its input.
     */
    if (!sb_extent(result->output) || traits.reads & SB_SPENDS_FIRST) {
        sb_op_pass pass = begin_pass(r, index, 1);
        if (!sb_extent(result->output))
            result->output =
                traits.works_in_place && is_spent(first, index, keeps)
                    ? hand_over(&first->output)
                    : take(r, count_of(r, index) + r->graph->samples * sb_op_saved(op));
        pass.y = at(r, result->output);
        if (is_live(r))
            traits.forward(&pass);
        drop(r, &r->scratch);
        if (is_live(r) && has_hooks && r->hooks->output)
            r->hooks->output(r->hooks->context, index, pass.y);
    }
    for (size_t i = 0; i < traits.input_count; i++)
        if (is_spent(&r->values[op->inputs[i]], index, keeps))
            drop(r, &r->values[op->inputs[i]].output);
}

/* A value with two readers gets the sum of their gradients. */
static void hand_back(runner *r, size_t input, sb_span *gradient) {
    sb_span *held = &r->values[input].gradient;
    if (r->graph->ops[input].needs_gradient && !sb_extent(*held)) {
        *held = *gradient;
        return;
    }
    if (sb_extent(*held) && is_live(r))
        sb_add_values(r->team, at(r, *held), at(r, *held), at(r, *gradient), 1, count_of(r, input));
    drop(r, gradient);
}

static void step_backward(runner *r, size_t index) {
    const sb_op *op = &r->graph->ops[index];
    sb_op_traits traits = sb_op_traits_of(op);
    sb_span gradients[SB_MOST_INPUTS] = {{0}};
    sb_span learned[SB_LEARNED_COUNT];
    sb_op_pass pass = begin_pass(r, index, 2);
    pass.dy = at(r, r->values[index].gradient);
    for (size_t i = 0; i < traits.gradient_count; i++) {
        if (i == 0 && traits.works_in_place)
            gradients[i] = hand_over(&r->values[index].gradient);
        else if (i == 0 && traits.reads & SB_SPENDS_FIRST)
            gradients[i] = hand_over(&r->values[op->inputs[i]].output);
        else
            gradients[i] = take(r, count_of(r, op->inputs[i]));
        pass.dx[i] = at(r, gradients[i]);
    }
    for (size_t slot = 0; slot < SB_LEARNED_COUNT; slot++)
        pass.learned[slot] = at(r, learned[slot] = take(r, op->parameter_sizes[slot]));
    if (is_live(r) && r->hooks->gradient)
        r->hooks->gradient(r->hooks->context, index, pass.dy);
    if (is_live(r) && traits.backward)
        traits.backward(&pass);
    drop(r, &r->scratch);
    for (size_t slot = 0; slot < SB_LEARNED_COUNT; slot++) {
        if (pass.learned[slot] && is_live(r))
            r->hooks->learned(r->hooks->context, index, slot, pass.learned[slot]);
        drop(r, &learned[slot]);
    }
    drop(r, &r->values[index].gradient);
    for (size_t i = 0; i < traits.gradient_count; i++)
        hand_back(r, op->inputs[i], &gradients[i]);
}

/* The first op of the segment that ends just before `end`. */
static size_t segment_start(const runner *r, size_t end) {
    size_t start = end - 1;
    while (start > 0 && !r->values[start - 1].is_checkpoint)
        start--;
    return start;
}

static void run_all(runner *r) {
    const sb_graph *graph = r->graph;
    size_t count = graph->op_count;
    size_t last_segment = graph->output_gradient ? segment_start(r, count) : count;
    for (size_t i = 0; i < count; i++)
        step_forward(r, i, i >= last_segment, true);
    if (!graph->output_gradient)
        return;
    if (!r->values[count - 1].is_saved)
        drop(r, &r->values[count - 1].output);
    sb_span seed = r->values[count - 1].gradient = take(r, count_of(r, count - 1));
    if (is_live(r))
        sb_draw_values(r->team, at(r, seed), graph, graph->output_gradient, count_of(r, count - 1));
    for (size_t end = count, start; end > 0; end = start) {
        start = segment_start(r, end);
        for (size_t i = start; end < count && i < end; i++)
            step_forward(r, i, true, false);
        for (size_t i = end; i-- > start;) {
            if (sb_extent(r->values[i].gradient))
                step_backward(r, i);
            drop(r, &r->values[i].output);
        }
    }
}

static void find_readers(runner *r) {
    for (size_t index = 0; index < r->graph->op_count; index++) {
        const sb_op *op = &r->graph->ops[index];
        sb_op_traits traits = sb_op_traits_of(op);
        r->values[index].is_saved = traits.reads & SB_READS_OUTPUT;
        for (size_t i = 0; i < traits.input_count; i++) {
            r->values[op->inputs[i]].last_reader = index;
            r->values[op->inputs[i]].is_saved |= traits.reads >> i & 1;
        }
    }
}

/* Of n values that are saved, about the root of n are checkpoints (Chen et al., Training Deep Nets
   with Sublinear Memory Cost). No op after a checkpoint may read one before it. */
static void choose_checkpoints(runner *r) {
    size_t op_count = r->graph->op_count;
    double total = 0;
    double count = 0;
    for (size_t i = 0; i < op_count; i++) {
        total += r->values[i].is_saved ? (double)count_of(r, i) : 0;
        count += r->values[i].is_saved;
    }
    if (!r->graph->output_gradient || total * sizeof(float) <= r->graph->most_kept_bytes)
        return;
    double segment = 0;
    for (size_t i = 0, reach = 0; i + 1 < op_count; i++) {
        value *v = &r->values[i];
        segment += v->is_saved ? (double)count_of(r, i) : 0;
        bool lasts = !(sb_op_traits_of(&r->graph->ops[v->last_reader]).reads & SB_SPENDS_FIRST);
        v->is_checkpoint = reach <= i && v->is_saved && lasts && segment >= total / sqrt(count);
        segment = v->is_checkpoint ? 0 : segment;
        reach = v->last_reader > reach ? v->last_reader : reach;
    }
}

static bool plan_and_run(runner *r) {
    size_t count = r->graph->op_count;
    r->values = calloc(count, sizeof *r->values);
    r->allocator.gaps =
        calloc(2 * count + SB_MOST_INPUTS + SB_LEARNED_COUNT + 1, sizeof *r->allocator.gaps);
    bool has_memory = r->values && r->allocator.gaps;
    if (has_memory) {
        find_readers(r);
        choose_checkpoints(r);
        run_all(r);
    }
    free(r->values);
    free(r->allocator.gaps);
    return has_memory;
}

bool sb_graph_cost(sb_cost *out, const sb_graph *graph) {
    double values = 0;
    for (const sb_op *op = graph->ops; op < graph->ops + graph->op_count; op++)
        values += (double)graph->samples * (double)sb_op_size(op);
    *out = (sb_cost){values * sizeof(float), values};
    if (values > MOST_COUNTED_VALUES)
        return true;
    runner dry = {.graph = graph};
    bool has_memory = plan_and_run(&dry);
    *out = (sb_cost){(double)dry.allocator.peak * sizeof(float), dry.work};
    return has_memory;
}

void sb_graph_run(sb_team *team, const sb_graph *graph, const sb_hooks *hooks) {
    sb_cost cost;
    runner r = {.graph = graph, .team = team, .hooks = hooks};
    if (sb_graph_cost(&cost, graph))
        r.memory = sb_team_allocate(team, (size_t)cost.bytes, 1);
    if (!r.memory || !plan_and_run(&r))
        sb_team_fail(team, SB_NO_MEMORY, NULL);
    free(r.memory);
}
