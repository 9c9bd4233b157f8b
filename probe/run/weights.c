/* The plan's own weights, as f32 and in the order in which their ops read them. */
#include "probe/run/session.h"

#include "probe/ops/measure.h"
#include "probe/ops/ops.h"

#include <stdlib.h>

typedef struct making {
    sb_session *session;
    sb_matrix_source matrices;
} making;

static bool is_narrow(sb_dtype dtype) {
    return sb_dtype_is_float(dtype) && sb_dtypes[dtype].size < sizeof(float);
}

/* Calibrating starts from values that are not yet rounded, since a scale is applied before that. */
static sb_dtype dtype_for(const sb_session *t, const sb_entry *entry) {
    sb_dtype dtype = sb_entry_dtype(entry, t->network.plan->dtype);
    return is_narrow(dtype) && t->purpose != SB_TO_PROBE ? SB_F32 : dtype;
}

static void fill(void *out, const making *m, const sb_entry *entry, sb_dtype dtype) {
    const sb_graph *graph = &m->session->program.graph;
    sb_fill_job job = {graph->kernel,
                       &entry->tensor,
                       NULL,
                       dtype,
                       graph->seed,
                       m->matrices,
                       .plan_dtype = m->session->network.plan->dtype};
    sb_fill_together(out, &job, entry->element_count);
}

/* In the order in which the tensor is stored. */
static void fill_floats(float *out, const making *m, const sb_entry *entry) {
    sb_team *team = &m->session->team;
    sb_dtype dtype = dtype_for(m->session, entry);
    size_t size = sb_dtypes[dtype].size;
    void *elements = dtype == SB_F32 ? out : sb_team_allocate(team, entry->element_count, size);
    if (elements)
        fill(elements, m, entry, dtype);
    if (dtype == SB_F32)
        return;
    size_t count = sb_team_goes_on(team) ? entry->element_count : 0;
    if (is_narrow(dtype))
        (void)sb_dtype_convert(out, SB_F32, elements, dtype, count);
    for (size_t i = 0; !is_narrow(dtype) && i < count; i++)
        out[i] = (float)sb_dtype_load(dtype, (const char *)elements + i * size);
    free(elements);
}

static void make(const making *m, const sb_binding *binding) {
    const sb_entry *entry = &m->session->network.plan->entries[binding->entry];
    float *values = sb_binding_values(&m->session->program, binding);
    if (sb_order_is_kept(&binding->order)) {
        fill_floats(values, m, entry);
        return;
    }
    float *stored = sb_team_allocate(&m->session->team, binding->size, sizeof *stored);
    if (stored) {
        fill_floats(stored, m, entry);
        sb_gather(values, stored, &binding->order);
    }
    free(stored);
}

/* A bias has zeros wherever a framework has no tensor. */
static void allocate_parameters(sb_team *team, const sb_graph *graph) {
    for (sb_op *op = graph->ops; op < graph->ops + graph->op_count; op++) {
        for (size_t slot = 0; slot < SB_SLOT_COUNT; slot++) {
            size_t size = op->parameter_sizes[slot];
            op->parameters[slot] = size ? sb_team_allocate(team, size, sizeof(float)) : NULL;
            if (op->parameters[slot] && slot == SB_BIAS)
                sb_set_rows(op->parameters[slot], 1, size, 0, NULL);
        }
    }
}

/* Such a tensor is worth all the threads. */
static bool is_slow(const sb_session *t, const sb_binding *binding) {
    const sb_entry *entry = &t->network.plan->entries[binding->entry];
    return entry->element_count > 1 << 21 && sb_has_orthogonal(&entry->tensor);
}

static void make_if_quick(void *context, uint64_t task) {
    const making *m = context;
    const sb_binding *binding = &m->session->program.bindings[task];
    if (!is_slow(m->session, binding))
        make(m, binding);
}

void sb_session_make_weights(sb_session *session) {
    const sb_program *program = &session->program;
    sb_team *team = &session->team;
    making m = {session, {sb_matrix_cache_create(0, false), team}};
    if (!m.matrices.cache)
        sb_team_fail(team, SB_NO_MEMORY, NULL);
    allocate_parameters(team, &program->graph);
    sb_session_each_binding(session, make_if_quick, &m);
    for (size_t i = 0; i < program->binding_count; i++)
        if (is_slow(session, &program->bindings[i]) && sb_team_goes_on(team))
            make(&m, &program->bindings[i]);
    sb_matrix_cache_free(m.matrices.cache);
}
