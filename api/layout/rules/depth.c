#include "api/layout/rules/rules.h"

#include "api/layout/layers/layer.h"

#include <stdlib.h>
#include <string.h>

typedef struct numbered {
    const char *prefix;
    size_t prefix_length;
    uint64_t number;
    sb_declared *declared;
} numbered;

static bool find_number(numbered *out, const char *name) {
    static const char SEPARATORS[] = "./";
    for (const char *at = name; *at; at += strcspn(at, SEPARATORS), at += *at != '\0') {
        const char *end = at;
        if (sb_text_read_integer(&out->number, &end) && strchr(SEPARATORS, *end) &&
            out->number < SB_JSON_EXACT_LIMIT) {
            out->prefix = name;
            out->prefix_length = (size_t)(at - name);
            return true;
        }
    }
    return false;
}

static int compare_prefixes(const numbered *a, const numbered *b) {
    if (a->prefix_length != b->prefix_length)
        return a->prefix_length < b->prefix_length ? -1 : 1;
    return memcmp(a->prefix, b->prefix, a->prefix_length);
}

/* By prefix, and then the largest number first. */
static int compare(const void *left, const void *right) {
    const numbered *a = left;
    const numbered *b = right;
    int order = compare_prefixes(a, b);
    return order ? order : (a->number < b->number) - (a->number > b->number);
}

/* The names have one prefix. If they start late, they are a pipeline's stage. If one repeat ends
   before they do, another goes on from there. */
static void measure_stack(const numbered *names, size_t count) {
    uint64_t depth = names[0].number + 1;
    bool are_depths = true; /* and not the numbers of something around the repeats */
    for (size_t i = 0; i < count; i++)
        are_depths &= names[i].declared->depth_count == 0 ||
                      names[i].declared->depth_index == names[i].number;
    for (size_t i = 0; i < count; i++) {
        sb_declared *declared = names[i].declared;
        if (declared->depth_count == 0) {
            declared->depth_index = names[i].number;
            declared->depth_count = depth;
        }
        declared->has_partial_depth =
            are_depths && (names[count - 1].number > 1 || declared->depth_count < depth);
    }
}

sb_status sb_depth_infer(sb_builder *builder, sb_error *error) {
    const sb_plan *plan = builder->plan;
    numbered *names = sb_arena_array(&builder->scratch, plan->entry_count, sizeof *names);
    if (!names)
        return SB_FAIL_MEMORY(error);
    size_t count = 0;
    for (size_t i = 0; i < plan->entry_count; i++) {
        sb_declared *declared = &builder->declared[i];
        if (find_number(&names[count], plan->entries[i].name)) {
            names[count++].declared = declared;
        } else if (declared->layer && declared->depth_count == 0) {
            declared->depth_index = declared->layer->index_in_kind;
            declared->depth_count = declared->layer->layout->kind_counts[declared->layer->kind];
        }
    }
    sb_sort(names, count, sizeof *names, compare);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_prefixes(&names[first], &names[end]) == 0)
            end++;
        measure_stack(names + first, end - first);
    }
    return SB_OK;
}
