/* Questions about a finished plan. */
#include "api/plan/plan.h"

#include "support/numerics.h"

#include <stdlib.h>
#include <string.h>

void sb_plan_free(sb_plan *plan) {
    if (!plan)
        return;
    sb_arena_free(&plan->arena);
    free(plan->entries);
    free(plan);
}

void sb_plan_query(sb_plan_info *out, size_t size, const sb_plan *plan) {
    sb_plan_info info = {.seed = plan->seed,
                         .dtype = sb_dtypes[plan->dtype].name,
                         .tensor_count = plan->saved_count,
                         .unsaved_count = plan->public_count - plan->saved_count,
                         .element_count = plan->element_count,
                         .byte_count = plan->byte_count,
                         .sources = plan->hidden,
                         .source_count = plan->hidden_count,
                         .computed_seed = plan->computed_seed};
    memcpy(out, &info, sb_least(size, sizeof info));
}

static void describe_inits(sb_tensor_info *info, const sb_entry *entry) {
    sb_numerics saved = sb_numerics_enter();
    sb_primitive_describe(info->init, sizeof info->init, &entry->tensor.init);
    if (entry->lacks_values)
        strcpy(info->init, "values that the plan does not hold");
    if (info->part_count)
        sb_primitive_describe(info->last_part_init, sizeof info->last_part_init,
                              sb_entry_init(entry, info->part_count));
    sb_numerics_leave(saved);
}

void sb_tensor_query(sb_tensor_info *out, size_t size, const sb_plan *plan, size_t index) {
    const sb_entry *entry = &plan->entries[index];
    sb_tensor_info info = {.name = entry->name,
                           .key = entry->tensor.key,
                           .dtype = sb_dtypes[sb_entry_dtype(entry, plan->dtype)].name,
                           .aliases = entry->aliases,
                           .alias_count = entry->alias_count,
                           .shape = entry->tensor.shape,
                           .rank = entry->tensor.rank,
                           .element_count = entry->element_count,
                           .part_count = entry->tensor.part_count,
                           .has_orthogonal = sb_has_orthogonal(&entry->tensor),
                           .fan_in = entry->fan_in,
                           .fan_out = entry->fan_out,
                           .set_by = entry->set_by,
                           .scaled_by = entry->scaled_by,
                           .sources = entry->sources,
                           .source_count = entry->source_count,
                           .is_view = sb_entry_is_view(entry),
                           .is_computed = entry->needs_seed};
    if (size > offsetof(sb_tensor_info, init)) /* which takes most of the time */
        describe_inits(&info, entry);
    memcpy(out, &info, sb_least(size, sizeof info));
}

void sb_entry_blame(const sb_entry *entry, sb_error *error) {
    if (entry->name)
        sb_error_add(error, " (tensor \"%s\")", SB_SHOW(entry->name));
}

bool sb_entry_is_view(const sb_entry *entry) {
    bool has_view = false;
    for (size_t region = 0; region <= entry->tensor.part_count; region++) {
        if (sb_init_draws(sb_entry_init(entry, region)))
            return false;
        has_view |= sb_entry_init(entry, region)->primitive == SB_VIEW;
    }
    return has_view;
}

bool sb_entry_is_token_table(const sb_entry *entry) {
    static const char *const ENDINGS[] = {
        ".embed_tokens.weight", ".embed_in.weight",       ".word_embeddings.weight",
        ".wte.weight",          ".tok_embeddings.weight", ".token_embedding.weight",
        ".tok_emb.weight",      ".shared.weight",         ".embed.weight"};
    for (size_t i = 0; i < SB_COUNT(ENDINGS) && entry->tensor.rank == 2; i++) {
        size_t length = sb_least(strlen(entry->name), strlen(ENDINGS[i]));
        const char *end = strchr(entry->name, '\0') - length;
        if (strcmp(end, ENDINGS[i]) == 0 || strcmp(entry->name, ENDINGS[i] + 1) == 0)
            return true;
    }
    return false;
}
