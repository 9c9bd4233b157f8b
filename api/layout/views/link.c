/* Visits every tensor after its sources. A chain of copies may be as long as the plan before it is
   folded, so the walk keeps its own stack. */
#include "api/layout/views/views.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum mark { UNSEEN, ON_STACK, LINKED } mark;

typedef struct visit {
    mark mark;
    sb_entry *caller; /* which views this one, and waits for it */
    size_t next_region;
} visit;

typedef struct linker {
    sb_builder *builder;
    sb_plan *plan;
    visit *visits; /* for each entry */
} linker;

/* NULL if the region is no view. The plan is still the builder's to change. */
static sb_view *view_of(const sb_entry *entry, size_t region) {
    sb_init *init = (sb_init *)sb_entry_init(entry, region);
    return init->primitive == SB_VIEW ? &init->view : NULL;
}

static size_t source_of(const linker *l, const sb_view *view) {
    return (size_t)(sb_entry_of(view->source) - l->plan->entries);
}

/* Whether a tensor only passes its source's numbers on, so that a view of it can skip it. */
static bool is_transparent(const sb_entry *entry) {
    const sb_tensor *tensor = &entry->tensor;
    const sb_view *view = view_of(entry, 0);
    if (!view || tensor->part_count || entry->is_computed)
        return false;
    for (size_t i = 0; i < view->step_count; i++)
        if (sb_operations[view->steps[i].operation].takes_dtype)
            return false;
    return tensor->has_own_dtype == view->source->has_own_dtype &&
           (!tensor->has_own_dtype || tensor->own_dtype == view->source->own_dtype);
}

static sb_status fold(sb_view *view, sb_arena *arena, sb_error *error) {
    while (is_transparent(sb_entry_of(view->source))) {
        const sb_view *inner = &view->source->init.view;
        sb_strides own = sb_strides_of(view);
        sb_strides theirs = sb_strides_of(inner);
        sb_strides folded;
        size_t count = inner->step_count + view->step_count;
        if (count > SB_MOST_STEPS || !sb_strides_compose(&folded, &own, &theirs))
            break;
        sb_step *steps = sb_arena_array(arena, count, sizeof *steps);
        if (!steps || !sb_strides_store(view, &folded, arena))
            return SB_FAIL_MEMORY(error);
        memcpy(steps, inner->steps, inner->step_count * sizeof *steps);
        memcpy(steps + inner->step_count, view->steps, view->step_count * sizeof *steps);
        view->steps = steps;
        view->step_count = count;
        view->source = inner->source;
    }
    return SB_OK;
}

static sb_status refuse_stale(const sb_entry *computed, const sb_entry *source, const char *rule,
                              sb_error *error) {
    return SB_FAIL(error, SB_INVALID_LAYOUT, SB_FIELD(computed->path, "computed"),
                   "it was computed from \"%s\", which %s changes; change the model and trace it "
                   "again",
                   SB_SHOW(source->name), rule);
}

/* Takes over from a source what holds for every view of it. */
static sb_status inherit(const linker *l, sb_entry *entry, size_t source, sb_error *error) {
    const sb_entry *from = &l->plan->entries[source];
    const char *rule = l->builder->declared[source].changed_by;
    if (rule && entry->is_computed)
        return refuse_stale(entry, from, rule, error);
    if (rule)
        l->builder->declared[entry - l->plan->entries].changed_by = rule;
    entry->needs_seed |= from->needs_seed;
    entry->valueless = entry->valueless ? entry->valueless : from->valueless;
    return SB_OK;
}

/* An entry's "from", which is absent unless it is computed. `record` is room for its parent. */
static sb_json from_of(sb_path *record, const linker *l, const sb_entry *entry) {
    *record = (sb_path){entry->path, "computed", 0};
    const sb_json_node *list = l->builder->declared[entry - l->plan->entries].computed_from;
    return (sb_json){entry->is_computed ? list : NULL, {record, "from", 0}};
}

static sb_status list_sources(const linker *l, sb_entry *entry, size_t view_count,
                              sb_error *error) {
    sb_path record;
    sb_json from = from_of(&record, l, entry);
    size_t *sources =
        sb_arena_array(&l->plan->arena, view_count + sb_json_length(&from), sizeof *sources);
    if (!sources)
        return SB_FAIL_MEMORY(error);
    size_t count = 0;
    for (size_t region = 0; region <= entry->tensor.part_count; region++)
        if (view_of(entry, region))
            sources[count++] = source_of(l, view_of(entry, region));
    size_t viewed = count = sb_indices_sort(sources, count);
    SB_JSON_EACH (item, &from) {
        const char *name;
        SB_TRY(sb_json_string(&name, &item, error));
        SB_TRY(sb_plan_find(&sources[count], l->plan, name, SB_INVALID_LAYOUT, &item.path, error));
        count += &l->plan->entries[sources[count]] != entry;
    }
    entry->sources = sources;
    entry->viewed_count = viewed;
    entry->source_count = viewed + sb_indices_sort(sources + viewed, count - viewed);
    return SB_OK;
}

/* Matrices that share rows are in memory together. */
static sb_status check_matrices(const sb_entry *entry, sb_error *error) {
    uint64_t size = sb_most(entry->tensor.matrices.largest, entry->tensor.matrices.together);
    if (size <= SB_MOST_MATRIX_ELEMENTS)
        return SB_OK;
    size_t region = entry->tensor.part_count;
    while (region > 0 && sb_entry_init(entry, region)->primitive != SB_ORTHOGONAL)
        region--;
    return SB_FAIL(error, SB_TOO_LARGE, sb_entry_init_path(entry, region),
                   "an orthogonal matrix of %" PRIu64 " elements is too large; the limit is 2^28, "
                   "or 16384 x 16384",
                   size);
}

static sb_status link_entry(const linker *l, sb_entry *entry, sb_error *error) {
    sb_tensor *tensor = &entry->tensor;
    size_t view_count = 0;
    entry->needs_seed = entry->is_computed;
    entry->valueless = entry->lacks_values ? entry : NULL;
    for (size_t region = 0; region <= tensor->part_count; region++) {
        sb_view *view = view_of(entry, region);
        if (!view)
            continue;
        view_count++;
        SB_TRY(sb_builder_poll(l->builder, 0, error));
        SB_TRY(inherit(l, entry, source_of(l, view), error));
        SB_TRY(fold(view, &l->plan->arena, error));
    }
    if (view_count || entry->is_computed)
        SB_TRY(list_sources(l, entry, view_count, error));
    if (!sb_tensor_prepare(tensor, &l->plan->arena))
        return SB_FAIL_MEMORY(error);
    if (tensor->depth > SB_MOST_VIEW_DEPTH)
        return SB_FAIL(error, SB_TOO_LARGE, entry->path,
                       "too many views of views that cannot be folded into one; the limit is %d",
                       SB_MOST_VIEW_DEPTH);
    if (tensor->passes > SB_MOST_PASSES)
        return SB_FAIL(error, SB_TOO_LARGE, entry->path,
                       "its parts overlap too much, with those of its sources; the limit is %d "
                       "passes over an element",
                       SB_MOST_PASSES);
    return check_matrices(entry, error);
}

/* `last` views `first`, which is waiting for it. */
static sb_status refuse_cycle(const linker *l, const sb_entry *last, size_t region,
                              const sb_entry *first, sb_error *error) {
    enum { MOST_SHOWN = 4 };
    sb_error_set(error, SB_INVALID_LAYOUT, sb_entry_init_path(last, region),
                 "a tensor cannot take its values from itself: \"%s\"", SB_SHOW(first->name));
    size_t shown = 0;
    for (const sb_entry *at = last; shown++ < MOST_SHOWN;
         at = l->visits[at - l->plan->entries].caller) {
        sb_error_add(error, "%s is the source of \"%s\"", shown > 1 ? ", which" : "",
                     SB_SHOW(at->name));
        if (at == first)
            break;
    }
    sb_error_add(error, "%s; put the numbers that they share in \"sources\"",
                 shown > MOST_SHOWN ? ", and so on" : "");
    return SB_INVALID_LAYOUT;
}

static sb_status link_from(const linker *l, sb_entry *root, sb_error *error) {
    sb_entry *entries = l->plan->entries;
    for (sb_entry *entry = root; entry;) {
        visit *own = &l->visits[entry - entries];
        own->mark = ON_STACK;
        if (own->next_region > entry->tensor.part_count) {
            SB_TRY(sb_builder_poll(l->builder, 0, error));
            SB_TRY(sb_blame_entry(link_entry(l, entry, error), entry, error));
            own->mark = LINKED;
            entry = own->caller;
            continue;
        }
        size_t region = own->next_region++;
        if (!view_of(entry, region))
            continue;
        size_t source = source_of(l, view_of(entry, region));
        if (l->visits[source].mark == ON_STACK)
            return refuse_cycle(l, entry, region, &entries[source], error);
        if (l->visits[source].mark == UNSEEN) {
            l->visits[source].caller = entry;
            entry = &entries[source];
        }
    }
    return SB_OK;
}

static sb_status check_computed(const linker *l, const sb_entry *entry, sb_error *error) {
    for (size_t i = entry->viewed_count; i < entry->source_count; i++) {
        const char *rule = l->builder->declared[entry->sources[i]].changed_by;
        if (rule)
            return refuse_stale(entry, &l->plan->entries[entry->sources[i]], rule, error);
    }
    return SB_OK;
}

static sb_status link_all(const linker *l, sb_error *error) {
    sb_plan *plan = l->plan;
    for (size_t i = 0; i < plan->entry_count; i++)
        if (l->visits[i].mark == UNSEEN)
            SB_TRY(link_from(l, &plan->entries[i], error));
    for (const sb_entry *entry = plan->entries; entry < plan->entries + plan->entry_count; entry++)
        SB_TRY(sb_blame_entry(check_computed(l, entry, error), entry, error));

    size_t *needed;
    SB_TRY(sb_plan_sources(&needed, &plan->hidden_count, plan, plan->entries, plan->public_count,
                           true, error));
    if (needed)
        plan->hidden = sb_arena_copy(&plan->arena, needed, plan->hidden_count * sizeof *needed);
    free(needed);
    return plan->hidden || !plan->hidden_count ? SB_OK : SB_FAIL_MEMORY(error);
}

sb_status sb_views_link(sb_builder *builder, sb_error *error) {
    linker l = {builder, builder->plan, calloc(builder->plan->entry_count + 1, sizeof *l.visits)};
    sb_status status = l.visits ? link_all(&l, error) : SB_FAIL_MEMORY(error);
    free(l.visits);
    return status;
}
