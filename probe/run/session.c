#include "probe/run/session.h"

#include "api/file/file.h"
#include "probe/run/samples.h"
#include "support/blas.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_SAMPLES = 256 };

static const double DEFAULT_MOST_BYTES = 0x1p33;

static const char *const MODES[] = {"train", "eval"};

static sb_status read_options(sb_session *t, const sb_probe_options *options, sb_error *error) {
    size_t mode = 0;
    if (options->version != 1)
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "unknown version %u of the options; start from SB_PROBE_OPTIONS",
                       options->version);
    if (options->mode)
        SB_TRY(sb_names_choose(&mode, SB_NAMES(MODES), options->mode, "mode", SB_INVALID_ARGUMENT,
                               SB_FIELD(NULL, "mode"), error));
    t->mode = MODES[mode];
    t->most_bytes = options->most_bytes ? (double)options->most_bytes : DEFAULT_MOST_BYTES;
    sb_team_start(&t->team, options->threads);
    sb_crew_start(&t->crew, sb_team_size(&t->team, UINT64_MAX) - 1);
    t->team.crew = &t->crew;
    t->has_own_cancel = options->cancel != NULL;
    if (t->has_own_cancel)
        t->callers_cancel = sb_use_cancel(options->cancel);
    return SB_OK;
}

static sb_status take_batch(sb_session *t, const sb_probe_options *options, sb_error *error) {
    sb_graph *graph = &t->program.graph;
    sb_samples samples;
    SB_TRY(
        sb_samples_open(&samples, options->batch, options->batch_length, &t->network.input, error));
    if (options->batch_size > samples.shape[0])
        return SB_FAIL(error, SB_INVALID_ARGUMENT, SB_FIELD(NULL, "batch_size"),
                       "is %" PRIu64 ", but the batch has only %" PRIu64 " samples",
                       options->batch_size, samples.shape[0]);
    graph->samples = options->batch_size ? options->batch_size : samples.shape[0];
    SB_TRY(sb_session_check_limits(t, options, error));
    graph->ops[0].given = t->batch =
        malloc(graph->samples * sb_op_size(graph->ops) * sizeof *t->batch);
    if (!t->batch)
        return SB_FAIL_MEMORY(error);
    return sb_samples_read(t->batch, &samples, graph->samples, t->program.vocabulary, error);
}

/* Also counts their uses. */
static sb_status check_tensors(sb_session *session, sb_error *error) {
    sb_program *program = &session->program;
    const sb_plan *plan = session->network.plan;
    sb_seed_need need = {0};
    session->use_counts = sb_arena_array(&program->arena, plan->entry_count, sizeof(size_t));
    if (!session->use_counts)
        return SB_FAIL_MEMORY(error);
    for (const sb_binding *b = program->bindings; b < program->bindings + program->binding_count;
         b++) {
        const sb_entry *entry = &plan->entries[b->entry];
        if (sb_entry_dtype(entry, plan->dtype) == SB_C64)
            return SB_FAIL(error, SB_INVALID_LAYOUT, b->node->path,
                           "\"%s\" is complex, and the probe runs only real numbers",
                           SB_SHOW(b->tensor->name));
        SB_TRY(sb_seed_need_add(&need, plan, entry, error));
        session->use_counts[b->entry]++;
    }
    return sb_seed_need_check(&need, program->graph.seed, error);
}

sb_status sb_session_begin(sb_session *out, sb_purpose purpose, const char *layout, size_t length,
                           const sb_probe_options *options, sb_error *error) {
    static const sb_probe_options DEFAULTS = SB_PROBE_OPTIONS;
    options = options ? options : &DEFAULTS;
    *out = (sb_session){.purpose = purpose};
    sb_program *program = &out->program;
    SB_TRY(read_options(out, options, error));
    SB_TRY(sb_network_parse(&out->network, layout, length, error));
    SB_TRY(sb_program_make(program, &out->network, out->mode == MODES[0], error));
    SB_TRY(sb_kernel_choose(&program->graph.kernel, error));
    program->graph.seed = options->seed ? *options->seed : out->network.plan->seed;
    program->graph.most_kept_bytes = out->most_bytes / 4;
    if (purpose != SB_TO_PROBE)
        program->graph.output_gradient = NULL;

    SB_TRY(check_tensors(out, error));
    program->graph.samples = options->batch_size ? options->batch_size : DEFAULT_SAMPLES;
    SB_TRY(options->batch ? take_batch(out, options, error)
                          : sb_session_check_limits(out, options, error));
    SB_TRY(sb_blas_load(error));
    sb_session_make_weights(out);
    return sb_session_status(out, error);
}

void sb_session_free(sb_session *session) {
    sb_crew_end(&session->crew);
    if (session->has_own_cancel)
        sb_use_cancel(session->callers_cancel);
    free(session->batch);
    sb_program_free(&session->program);
    sb_network_free(&session->network);
}

sb_status sb_session_status(const sb_session *session, sb_error *error) {
    return sb_team_status(&session->team, error);
}
