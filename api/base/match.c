/* Pairing a plan's tensors with a checkpoint's, by name.

   A pretrained tensor that is drawn anew by mistake gives a model that runs and is wrong, and no
   likeness of names can tell every such mistake. But it always leaves a tensor of the checkpoint
   unused. So while there is one, whatever is drawn must be named. */
#include "api/base/base.h"

#include <inttypes.h>
#include <stdio.h>

enum { LONGEST_LIST = 140 }; /* of names in a message */

/* BERT's checkpoints have these endings, and transformers renames them as it loads. */
static size_t find_by_old_name(const sb_base *base, const char *name) {
    static const char *const ENDINGS[][2] = {{"LayerNorm.weight", "LayerNorm.gamma"},
                                             {"LayerNorm.bias", "LayerNorm.beta"}};
    for (size_t i = 0; i < SB_COUNT(ENDINGS); i++) {
        char old[2048]; /* twice the longest name */
        int stem = (int)strlen(name) - (int)strlen(ENDINGS[i][0]);
        if (stem < 0 || strcmp(name + stem, ENDINGS[i][0]) != 0)
            continue;
        (void)snprintf(old, sizeof old, "%.*s%s", stem, name, ENDINGS[i][1]);
        if (sb_base_find(base, old) == SB_NO_TENSOR)
            return sb_checkpoint_find(base->checkpoint, old);
    }
    return SB_NO_TENSOR;
}

static void pair_entry(sb_base *base, size_t index) {
    const sb_entry *entry = &base->plan->entries[index];
    sb_pairing *pairing = &base->pairings[index];
    for (size_t i = entry->alias_count + 1; i-- > 0;) { /* so that the name wins */
        const char *name = i ? entry->aliases[i - 1] : entry->name;
        size_t found = sb_checkpoint_find(base->checkpoint, name);
        found = found == SB_NO_TENSOR ? find_by_old_name(base, name) : found;
        if (found == SB_NO_TENSOR)
            continue;
        pairing->source = found;
        pairing->is_kept = !pairing->is_named;
        base->users[found] = pairing->is_kept ? index : SB_NO_TENSOR;
    }
}

static const sb_saved_tensor *source_of(const sb_base *base, size_t entry) {
    return base->checkpoint->tensors[base->pairings[entry].source];
}

static bool is_resized(const sb_base *base, size_t entry) {
    const sb_tensor *tensor = &base->plan->entries[entry].tensor;
    return base->pairings[entry].is_kept && !base->pairings[entry].is_grown &&
           !sb_saved_tensor_has_shape(source_of(base, entry), tensor->shape, tensor->rank);
}

static bool can_grow(const sb_saved_tensor *old, const sb_tensor *tensor) {
    bool fits = old->rank == tensor->rank;
    for (size_t axis = 0; axis < old->rank && fits; axis++)
        fits = old->shape[axis] <= tensor->shape[axis];
    return fits;
}

static sb_status check_shape(const sb_base *base, size_t index, const char *redraw,
                             sb_error *error) {
    const sb_entry *entry = &base->plan->entries[index];
    const sb_pairing *pairing = &base->pairings[index];
    if (pairing->may_grow && !pairing->is_kept)
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL, "--grow names \"%s\", %s",
                       SB_SHOW(entry->name),
                       pairing->is_named ? "and so does --redraw" : "which the base does not have");
    if (!is_resized(base, index))
        return SB_OK;
    const sb_saved_tensor *old = source_of(base, index);
    sb_error_set(error, SB_INVALID_ARGUMENT, NULL,
                 "tensor \"%s\" is %s in the layout and %s in the base; ", SB_SHOW(entry->name),
                 SB_SHOW_SHAPE(entry->tensor.shape, entry->tensor.rank),
                 SB_SHOW_SHAPE(old->shape, old->rank));
    if (pairing->may_grow) {
        sb_error_add(error, "--grow keeps all of the old tensor, so it must fit in the new one");
        return SB_INVALID_ARGUMENT;
    }
    sb_error_add(error, "correct the layout, %sor to draw all that differ, ",
                 can_grow(old, &entry->tensor) ? "keep the old values with --grow, " : "");
    sb_patterns_suggest(error, base, redraw, is_resized);
    return SB_INVALID_ARGUMENT;
}

static bool is_grown_vocabulary(const sb_base *base, size_t entry) {
    return base->pairings[entry].is_grown && sb_entry_is_token_table(&base->plan->entries[entry]);
}

/* An axis that joins several matrices or heads has no corner to keep, since all but the first would
   have to move, and a plan does not say which axes do. Only a vocabulary is known to be none. */
static sb_status check_growth(const sb_base *base, sb_error *error) {
    const sb_plan *plan = base->plan;
    sb_span vocabulary = {0}; /* the old size and the new, of the first that grows */
    for (size_t i = plan->saved_count; i-- > 0;)
        if (is_grown_vocabulary(base, i))
            vocabulary = (sb_span){source_of(base, i)->shape[0], plan->entries[i].tensor.shape[0]};
    for (size_t i = 0; i < plan->saved_count; i++) {
        const sb_tensor *tensor = &plan->entries[i].tensor;
        if (!base->pairings[i].is_grown || base->pairings[i].appends)
            continue;
        for (size_t axis = is_grown_vocabulary(base, i); axis < tensor->rank; axis++) {
            sb_span sizes = {source_of(base, i)->shape[axis], tensor->shape[axis]};
            if (sizes.start == sizes.stop ||
                (sizes.start == vocabulary.start && sizes.stop == vocabulary.stop))
                continue;
            return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                           "axis %zu of \"%s\" grows from %" PRIu64 " to %" PRIu64
                           ". If it joins several matrices or heads that each grow, as a fused "
                           "query, key and value do, the old values would land in the wrong ones, "
                           "so name it with --redraw instead. If all that is new comes at its end, "
                           "put " SB_APPEND " after its name or pattern in --grow",
                           axis, SB_SHOW(plan->entries[i].name), sizes.start, sizes.stop);
        }
    }
    return SB_OK;
}

sb_status sb_base_pair(sb_base *base, const char *redraw, const char *grow, sb_error *error) {
    const sb_plan *plan = base->plan;
    base->pairings = sb_arena_array(&base->arena, plan->entry_count, sizeof *base->pairings);
    base->users = sb_arena_array(&base->arena, base->checkpoint->tensor_count, sizeof *base->users);
    if (!base->pairings || !base->users)
        return SB_FAIL_MEMORY(error);
    for (size_t i = 0; i < plan->entry_count; i++)
        base->pairings[i].source = SB_NO_TENSOR;
    for (size_t i = 0; i < base->checkpoint->tensor_count; i++)
        base->users[i] = SB_NO_TENSOR;
    if (redraw)
        SB_TRY(sb_patterns_read(base, redraw, false, error));
    if (grow)
        SB_TRY(sb_patterns_read(base, grow, true, error));
    for (size_t i = 0; i < plan->saved_count; i++) {
        pair_entry(base, i);
        base->pairings[i].is_grown = base->pairings[i].may_grow && is_resized(base, i) &&
                                     can_grow(source_of(base, i), &plan->entries[i].tensor);
    }
    for (size_t i = 0; i < plan->saved_count; i++)
        SB_TRY(check_shape(base, i, redraw, error));
    return check_growth(base, error);
}

/* How many names there are, and the first few. */
typedef struct short_list {
    size_t count, shown;
    char text[LONGEST_LIST + sizeof ", \"...\", ..."];
} short_list;

static void note(short_list *list, const char *name) {
    if (list->shown != list->count++)
        return;
    size_t used = strlen(list->text);
    sb_printable shown = sb_text_printable(name);
    char *end = stpcpy(list->text + used, used ? ", " : "");
    if (used + strlen(shown.text) > LONGEST_LIST) {
        stpcpy(end, "...");
        return;
    }
    stpcpy(stpcpy(stpcpy(end, "\""), shown.text), "\"");
    list->shown++;
}

static bool is_unasked(const sb_base *base, size_t entry) {
    return !base->pairings[entry].is_kept && !base->pairings[entry].is_named;
}

sb_status sb_base_check_drawn(const sb_base *base, const char *redraw, sb_error *error) {
    short_list drawn = {0};
    short_list unused = {0};
    bool any_shared = false;
    for (size_t i = 0; i < base->plan->saved_count; i++) {
        any_shared |= base->pairings[i].source != SB_NO_TENSOR;
        if (is_unasked(base, i))
            note(&drawn, base->plan->entries[i].name);
    }
    for (size_t i = 0; i < base->checkpoint->tensor_count; i++)
        if (base->users[i] == SB_NO_TENSOR)
            note(&unused, base->checkpoint->tensors[i]->name);
    if (any_shared && (drawn.count == 0 || unused.count == 0))
        return SB_OK;
    sb_error_set(error, SB_INVALID_ARGUMENT, NULL,
                 "%s%zu tensor%s would be drawn (%s) while %zu of the base's %s unused (%s). If "
                 "they are the same under other names, give the layout the base's names, as "
                 "aliases or with seedbed trace. ",
                 any_shared ? "" : "the base shares no name with the layout: ", drawn.count,
                 drawn.count == 1 ? "" : "s", drawn.text, unused.count,
                 unused.count == 1 ? "is" : "are", unused.text);
    if (any_shared) {
        sb_error_add(error, "If they are new, ");
        sb_patterns_suggest(error, base, redraw, is_unasked);
    } else {
        sb_error_add(error, "Even with --redraw, nothing would be kept");
    }
    return SB_INVALID_ARGUMENT;
}
