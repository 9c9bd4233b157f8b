/* What a session will cost, which is known before any of it is spent. */
#include "probe/run/session.h"

#include "probe/ops/ops.h"
#include "probe/ops/run.h"
#include "probe/ops/spectrum.h"

#include <math.h>

static const double GIB = 0x1p30;
static const double MOST_WORK = 2e13;

/* To make a binding's values and to look at them, which holds the memory only for that long. */
static sb_cost cost_of_binding(const sb_session *t, const sb_binding *binding) {
    enum { PER_VALUE = 500, PER_REFLECTION = 12 };
    const sb_entry *entry = &t->network.plan->entries[binding->entry];
    double size = (double)entry->element_count;
    sb_cost cost = {size * (sizeof(double) + sizeof(float)), size * PER_VALUE};
    if (sb_has_orthogonal(&entry->tensor)) {
        double rows = (double)(binding->units ? binding->units : binding->order.sizes[3]);
        cost.bytes += size * 2 * sizeof(double);
        cost.work += size * fmin(rows, size / rows) * PER_REFLECTION;
    }
    if (binding->units && t->purpose == SB_TO_PROBE) {
        size_t columns = entry->element_count / binding->units;
        cost.bytes += sb_spectrum_bytes(binding->units, columns);
        cost.work += sb_spectrum_work(binding->units, columns);
    }
    return cost;
}

/* Its bytes are the most of any one. */
static sb_cost cost_of_bindings(const sb_session *t) {
    sb_cost total = {0, 0};
    for (size_t i = 0; i < t->program.binding_count; i++) {
        sb_cost cost = cost_of_binding(t, &t->program.bindings[i]);
        total = (sb_cost){fmax(total.bytes, cost.bytes), total.work + cost.work};
    }
    return total;
}

void sb_session_each_binding(sb_session *session, sb_task_fn *run, void *context) {
    sb_team *team = &session->team;
    unsigned threads = team->threads;
    double most = fmin(1 + session->spare_bytes / cost_of_bindings(session).bytes, SB_MOST_THREADS);
    team->threads = sb_team_size(team, (uint64_t)most);
    sb_team_compute(team, session->program.binding_count, run, context);
    team->threads = threads;
}

static sb_status cost_of(sb_cost *out, const sb_session *t, size_t samples, bool has_batch,
                         sb_error *error) {
    const sb_program *program = &t->program;
    sb_graph graph = program->graph;
    graph.samples = samples;
    sb_cost weights = cost_of_bindings(t);
    *out = (sb_cost){0, 0};
    /* Counts of elements may overflow in weights that are far too large anyway. */
    if (weights.bytes <= t->most_bytes && !sb_graph_cost(out, &graph))
        return SB_FAIL_MEMORY(error);
    double tasks = 0;
    for (const sb_op *op = graph.ops; op < graph.ops + graph.op_count; op++)
        if (op->kind == SB_OP_ATTENTION)
            tasks = fmax(tasks, (double)sb_attention_task_bytes(op) *
                                    sb_team_size(&t->team, samples * op->groups));
    *out = (sb_cost){fmax(out->bytes + tasks, weights.bytes), out->work + weights.work};
    double held = has_batch ? (double)samples * (double)sb_op_size(graph.ops) : 0;
    for (const sb_binding *b = program->bindings; b < program->bindings + program->binding_count;
         b++) {
        double uses = (double)t->use_counts[b->entry]; /* a tied weight's gradients are summed */
        held += (double)b->size * (uses > 1 ? 1 + 1 / uses : 1);
    }
    out->bytes += held * sizeof(float);
    return SB_OK;
}

static bool fits(const sb_session *t, sb_cost cost) {
    return cost.bytes <= t->most_bytes && cost.work <= MOST_WORK;
}

static sb_status admit(sb_session *t, double bytes, const sb_probe_options *options,
                       sb_error *error) {
    t->spare_bytes = fmin(t->most_bytes / 8, t->most_bytes - bytes);
    if (!options->admit || t->purpose == SB_TO_CALIBRATE_AGAIN)
        return SB_OK;
    return options->admit(options->context, (uint64_t)(bytes + t->spare_bytes), error);
}

sb_status sb_session_check_limits(sb_session *session, const sb_probe_options *options,
                                  sb_error *error) {
    size_t samples = session->program.graph.samples;
    bool has_batch = options->batch != NULL;
    sb_cost asked;
    SB_TRY(cost_of(&asked, session, samples, has_batch, error));
    if (fits(session, asked))
        return admit(session, asked.bytes, options, error);
    size_t fitting = 0;
    for (size_t too_many = samples; fitting + 1 < too_many;) {
        size_t middle = fitting + (too_many - fitting) / 2;
        sb_cost cost;
        SB_TRY(cost_of(&cost, session, middle, has_batch, error));
        *(fits(session, cost) ? &fitting : &too_many) = middle;
    }
    sb_error_set(error, SB_TOO_LARGE,
                 fitting ? SB_FIELD(NULL, "batch_size") : SB_FIELD(NULL, "layers"),
                 "running %zu samples would take ", samples);
    if (asked.bytes > session->most_bytes)
        sb_error_add(error, "%.3g GiB of memory, and the limit is %.3g", asked.bytes / GIB,
                     session->most_bytes / GIB);
    else
        sb_error_add(error, "%.3g operations, and the limit is %g", asked.work, MOST_WORK);
    if (fitting)
        sb_error_add(error, "; a batch size of %zu would fit", fitting);
    else
        sb_error_add(error, "; not even one sample fits, so try fewer or narrower layers");
    return SB_TOO_LARGE;
}
