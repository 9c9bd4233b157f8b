#include "api/layout/builder/builder.h"

#include "support/names.h"
#include "support/pages.h"
#include "support/threads.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

sb_status sb_builder_poll(sb_builder *builder, uint64_t more_tensors, sb_error *error) {
    enum { USUAL_EXTRAS = 256, SLACK = 1 << 20 }; /* a tensor's name, shape and path */
    const sb_plan *plan = builder->plan;
    uint64_t bytes = builder->document_bytes + plan->arena.total + builder->scratch.total +
                     (plan->entry_count + more_tensors) * (sizeof(sb_entry) + sizeof(sb_declared)) +
                     more_tensors * USUAL_EXTRAS;
    if (bytes > builder->expected_bytes) {
        builder->expected_bytes = bytes + sb_least(bytes, SLACK);
        SB_TRY(sb_expect_memory(builder->expected_bytes, error));
    }
    return sb_poll_at(builder->poll_count++, error);
}

sb_status sb_builder_reserve(sb_builder *builder, size_t count, sb_error *error) {
    size_t capacity = builder->plan->entry_count + count;
    if (capacity <= builder->capacity)
        return SB_OK;
    sb_entry *entries = sb_pages_realloc(builder->plan->entries, capacity * sizeof *entries);
    if (!entries)
        return SB_FAIL_MEMORY(error);
    builder->plan->entries = entries;
    sb_declared *declared = sb_pages_realloc(builder->declared, capacity * sizeof *declared);
    if (!declared)
        return SB_FAIL_MEMORY(error);
    builder->declared = declared;
    builder->capacity = capacity;
    return SB_OK;
}

sb_status sb_builder_add(sb_entry **entry, sb_declared **declared, sb_builder *builder,
                         const sb_path *path, sb_error *error) {
    sb_plan *plan = builder->plan;
    if (plan->entry_count == SB_MOST_TENSORS)
        return SB_FAIL(error, SB_TOO_LARGE, path, "too many tensors; the limit is %d",
                       SB_MOST_TENSORS);
    SB_TRY(sb_builder_poll(builder, 1, error));
    if (plan->entry_count == builder->capacity)
        SB_TRY(sb_builder_reserve(builder, builder->capacity + 4, error));
    const sb_path *kept = sb_builder_keep_path(builder, path);
    if (!kept)
        return SB_FAIL_MEMORY(error);
    *declared = &builder->declared[plan->entry_count];
    *entry = &plan->entries[plan->entry_count++];
    **declared = (sb_declared){0};
    **entry = (sb_entry){.path = kept, .init_path = kept};
    return SB_OK;
}

sb_status sb_builder_count(uint64_t *total, uint64_t more, uint64_t most, const char *what,
                           const sb_path *path, sb_error *error) {
    *total += more;
    if (*total <= most)
        return SB_OK;
    return SB_FAIL(error, SB_TOO_LARGE, path, "too many %s in all; the limit is %" PRIu64, what,
                   most);
}

sb_status sb_builder_name(const char **out, sb_builder *builder, const char *name,
                          const sb_path *path, sb_error *error) {
    if (*name == '\0')
        return SB_FAIL(error, SB_INVALID_LAYOUT, path, "expected a name that is not empty");
    if (strlen(name) > SB_LONGEST_NAME)
        return SB_FAIL(error, SB_TOO_LARGE, path, "the name has %zu bytes; the limit is %d",
                       strlen(name), SB_LONGEST_NAME);
    if (strcmp(name, "__metadata__") == 0)
        return SB_FAIL(error, SB_INVALID_LAYOUT, path,
                       "safetensors reserves \"__metadata__\"; choose another name");
    *out = sb_arena_string(&builder->plan->arena, name);
    return *out ? SB_OK : SB_FAIL_MEMORY(error);
}

sb_status sb_dtype_read(sb_dtype *out, const sb_json *value, sb_error *error) {
    const char *name;
    SB_TRY(sb_json_string(&name, value, error));
    return sb_dtype_parse(out, name, SB_INVALID_LAYOUT, &value->path, error);
}

sb_status sb_seed_read(uint64_t *out, const sb_json *value, sb_error *error) {
    const char *text;
    if (sb_json_string(&text, value, NULL) == SB_OK)
        return sb_seed_parse_at(out, text, SB_INVALID_LAYOUT, &value->path, error);
    if (sb_json_whole(out, value, NULL) == SB_OK)
        return SB_OK;
    return SB_JSON_EXPECTED(
        value, "a non-negative integer (from 2^53 on as a string, to keep its digits)", error);
}

sb_status sb_count_elements(uint64_t *out, const uint64_t *shape, size_t rank, const sb_path *path,
                            sb_error *error) {
    /* Readers multiply the sizes in any order, so a zero does not excuse the others. */
    uint64_t product = 1;
    for (size_t axis = 0; axis < rank; axis++)
        if (__builtin_mul_overflow(product, shape[axis] ? shape[axis] : 1, &product) ||
            product > SB_MOST_ELEMENTS)
            return SB_FAIL(error, SB_TOO_LARGE, path, "too many elements; the limit is 2^59");
    *out = sb_axes_size((1U << rank) - 1, shape);
    return SB_OK;
}

sb_status sb_builder_shape(sb_entry *out, sb_builder *builder, const uint64_t *shape, size_t rank,
                           const sb_path *path, sb_error *error) {
    SB_TRY(sb_count_elements(&out->element_count, shape, rank, path, error));
    out->tensor.rank = rank;
    out->tensor.shape = sb_arena_copy(&builder->plan->arena, shape, rank * sizeof *shape);
    return out->tensor.shape ? SB_OK : SB_FAIL_MEMORY(error);
}

const sb_path *sb_builder_keep_path(sb_builder *builder, const sb_path *path) {
    size_t depth = 1;
    for (const sb_path *link = path->parent; link && (link->parent || link->key);
         link = link->parent)
        depth++;
    sb_path *links = sb_arena_array(&builder->plan->arena, depth, sizeof *links);
    for (size_t i = 0; links && i < depth; i++, path = path->parent)
        links[i] = (sb_path){i + 1 < depth ? &links[i + 1] : NULL, path->key, path->index};
    return links;
}

static sb_status find_target(size_t *out, const sb_plan *plan, const sb_tie *tie, sb_error *error) {
    SB_TRY(sb_plan_find(out, plan, tie->target, SB_INVALID_LAYOUT, tie->path, error));
    const sb_tensor *target = &plan->entries[*out].tensor;
    if (target->rank != tie->rank ||
        memcmp(target->shape, tie->shape, tie->rank * sizeof *tie->shape) != 0)
        return SB_FAIL(
            error, SB_INVALID_LAYOUT, tie->path,
            "\"%s\" has the shape %s, and this layer's weight %s; tied tensors must have "
            "the same",
            SB_SHOW(tie->target), SB_SHOW_SHAPE(target->shape, target->rank),
            SB_SHOW_SHAPE(tie->shape, tie->rank));
    if (sb_plan_find(&(size_t){0}, plan, tie->name, SB_NOT_FOUND, NULL, NULL) == SB_OK)
        return SB_FAIL(error, SB_INVALID_LAYOUT, tie->path, "\"%s\" is already a tensor's name",
                       SB_SHOW(tie->name));
    return SB_OK;
}

/* `added` counts each entry's ties, and then runs back down as they are put in place. */
static sb_status add_aliases(sb_builder *builder, size_t *added, sb_error *error) {
    sb_plan *plan = builder->plan;
    size_t target;
    for (const sb_tie *tie = builder->ties; tie; tie = tie->earlier) {
        SB_TRY(sb_poll(error));
        SB_TRY(find_target(&target, plan, tie, error));
        if (++added[target] + plan->entries[target].alias_count > SB_MOST_ALIASES)
            return SB_FAIL(error, SB_TOO_LARGE, tie->path,
                           "too many aliases of one tensor; the limit is %d", SB_MOST_ALIASES);
    }
    for (size_t i = 0; i < plan->entry_count; i++) {
        sb_entry *entry = &plan->entries[i];
        if (added[i] == 0)
            continue;
        const char **aliases =
            sb_arena_array(&plan->arena, entry->alias_count + added[i], sizeof *aliases);
        if (!aliases)
            return SB_FAIL_MEMORY(error);
        for (size_t alias = 0; alias < entry->alias_count; alias++)
            aliases[alias] = entry->aliases[alias];
        entry->aliases = aliases;
        added[i] = entry->alias_count += added[i];
    }
    for (const sb_tie *tie = builder->ties; tie; tie = tie->earlier) {
        SB_TRY(sb_poll(error));
        SB_TRY(sb_plan_find(&target, plan, tie->target, SB_INVALID_LAYOUT, tie->path, error));
        plan->entries[target].aliases[--added[target]] = tie->name;
    }
    return SB_OK;
}

sb_status sb_builder_tie(sb_builder *builder, sb_error *error) {
    if (!builder->ties)
        return SB_OK;
    size_t *added = sb_arena_array(&builder->scratch, builder->plan->entry_count, sizeof *added);
    if (!added)
        return SB_FAIL_MEMORY(error);
    SB_TRY(add_aliases(builder, added, error));
    sb_status status = sb_plan_index(builder->plan, error);
    /* The index would blame an "aliases" that the layout does not have. */
    for (const sb_tie *tie = builder->ties; tie && status == SB_INVALID_LAYOUT; tie = tie->earlier)
        if (sb_plan_has_twice(builder->plan, tie->name))
            return SB_FAIL(error, status, tie->path,
                           "another tied layer also makes \"%s\"; rename one", SB_SHOW(tie->name));
    return status;
}

void sb_builder_free(sb_builder *builder) {
    sb_arena_free(&builder->scratch);
    free(builder->declared);
}
