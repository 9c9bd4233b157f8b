/* Finding tensors by name. The labels are sorted, not put in a hash table, so that no choice of
   names can make a layout slow. The hash only spares most string comparisons. */
#include "api/plan/plan.h"
#include "support/names.h"
#include "support/threads.h"

#include <stdlib.h>
#include <string.h>

typedef struct sorting {
    int (*compare)(const void *, const void *);
    unsigned comparisons;
} sorting;

static int compare_and_poll(const void *left, const void *right, void *context) {
    sorting *s = context;
    if (++s->comparisons % 4096 == 0)
        (void)sb_poll(NULL);
    return s->compare(left, right);
}

void sb_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    if (count > 1)
        qsort_r(items, count, size, compare_and_poll, &(sorting){compare, 0});
}

/* FNV-1a. */
sb_label sb_label_of(const char *text, size_t entry) {
    uint32_t hash = 0x811C9DC5;
    for (const char *c = text; *c; c++)
        hash = (hash ^ (unsigned char)*c) * 0x01000193;
    return (sb_label){text, hash, (uint32_t)entry};
}

static int compare_labels(const void *left, const void *right) {
    const sb_label *a = left;
    const sb_label *b = right;
    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return strcmp(a->text, b->text);
}

/* In place, by the hash's bytes from the one at `shift` down, while there are many. */
// NOLINTNEXTLINE(misc-no-recursion): four deep
static void sort_labels(sb_label *labels, size_t count, int shift) {
    enum { FEW = 32, BUCKETS = 256 };
    if (count <= FEW || shift < 0) {
        sb_sort(labels, count, sizeof *labels, compare_labels);
        return;
    }
    size_t next[BUCKETS + 1] = {0};
    size_t ends[BUCKETS];
    for (size_t i = 0; i < count; i++)
        next[(labels[i].hash >> shift) % BUCKETS + 1]++;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        ends[bucket] = next[bucket + 1] += next[bucket];
    for (size_t bucket = 0, start = 0; bucket < BUCKETS; start = ends[bucket++]) {
        while (next[bucket] < ends[bucket]) {
            size_t at = next[bucket];
            sb_label label = labels[at];
            size_t place = next[(label.hash >> shift) % BUCKETS]++;
            labels[at] = labels[place];
            labels[place] = label;
        }
        sort_labels(labels + start, ends[bucket] - start, shift - 8);
    }
    (void)sb_poll(NULL);
}

bool sb_labels_sort(sb_label pair[2], sb_label *labels, size_t count) {
    sort_labels(labels, count, 24);
    for (size_t i = 1; i < count; i++) {
        if (compare_labels(&labels[i - 1], &labels[i]) == 0) {
            size_t reversed = labels[i - 1].entry > labels[i].entry;
            pair[0] = labels[i - 1 + reversed];
            pair[1] = labels[i - reversed];
            return true;
        }
    }
    return false;
}

const sb_label *sb_labels_find(const sb_label *labels, size_t count, const char *name) {
    sb_label wanted = sb_label_of(name, 0);
    return bsearch(&wanted, labels, count, sizeof wanted, compare_labels);
}

bool sb_plan_has_twice(const sb_plan *plan, const char *name) {
    const sb_label *label = sb_labels_find(plan->labels, plan->label_count, name);
    return label && ((label > plan->labels && compare_labels(label - 1, label) == 0) ||
                     (label + 1 < plan->labels + plan->label_count &&
                      compare_labels(label, label + 1) == 0));
}

sb_status sb_plan_index(sb_plan *plan, sb_error *error) {
    size_t count = plan->entry_count;
    for (size_t i = 0; i < plan->entry_count; i++)
        count += plan->entries[i].alias_count;
    plan->labels = sb_arena_array(&plan->arena, count, sizeof *plan->labels);
    if (!plan->labels)
        return SB_FAIL_MEMORY(error);
    plan->label_count = 0;
    for (size_t i = 0; i < plan->entry_count; i++) {
        const sb_entry *entry = &plan->entries[i];
        for (size_t each = 0; each <= entry->alias_count; each++) {
            SB_TRY(sb_poll_at(plan->label_count, error));
            plan->labels[plan->label_count++] =
                sb_label_of(each ? entry->aliases[each - 1] : entry->name, i);
        }
    }

    sb_label twins[2];
    if (!sb_labels_sort(twins, plan->labels, count))
        return SB_OK;
    const sb_entry *entry = &plan->entries[twins[1].entry];
    size_t alias = 0;
    while (alias < entry->alias_count && entry->aliases[alias] != twins[1].text)
        alias++;
    return SB_FAIL(error, SB_INVALID_LAYOUT,
                   alias < entry->alias_count ? SB_ELEMENT(SB_FIELD(entry->path, "aliases"), alias)
                                              : SB_FIELD(entry->path, "name"),
                   "\"%s\" is already a name or alias of %s; use each once, and list a tied tensor "
                   "only as an alias",
                   SB_SHOW(twins[1].text), sb_path_show(plan->entries[twins[0].entry].path).text);
}

static bool has_own_key(const sb_entry *entry) { return entry->tensor.key != entry->name; }

sb_status sb_plan_check_keys(const sb_plan *plan, sb_error *error) {
    bool any_own_key = false;
    for (size_t i = 0; i < plan->entry_count; i++)
        any_own_key |= has_own_key(&plan->entries[i]);
    if (!any_own_key)
        return SB_OK;

    sb_label *keys = malloc(plan->entry_count * sizeof *keys);
    if (!keys)
        return SB_FAIL_MEMORY(error);
    size_t count = 0;
    for (size_t i = 0; i < plan->entry_count; i++)
        if (plan->entries[i].element_count && !sb_entry_is_view(&plan->entries[i]))
            keys[count++] = sb_label_of(plan->entries[i].tensor.key, i);
    sb_label twins[2];
    bool shared = sb_labels_sort(twins, keys, count);
    free(keys);
    if (!shared)
        return SB_OK;
    size_t blamed = has_own_key(&plan->entries[twins[1].entry]);
    return SB_FAIL(
        error, SB_INVALID_LAYOUT, SB_FIELD(plan->entries[twins[blamed].entry].path, "key"),
        "\"%s\" is also the key of %s, so both would get the same values; give each its "
        "own, or tie them with \"aliases\"",
        SB_SHOW(twins[0].text), sb_path_show(plan->entries[twins[!blamed].entry].path).text);
}

sb_status sb_plan_find(size_t *out, const sb_plan *plan, const char *name, sb_status failure,
                       const sb_path *path, sb_error *error) {
    const sb_label *label = sb_labels_find(plan->labels, plan->label_count, name);
    if (label) {
        *out = label->entry;
        return SB_OK;
    }
    sb_error_set(error, failure, path, "the plan has no tensor \"%s\"", SB_SHOW(name));
    sb_names_suggest(error, (sb_names){plan->labels, plan->label_count, sizeof *label}, name);
    return failure;
}

sb_status sb_tensor_find(size_t *out, const sb_plan *plan, const char *name, sb_error *error) {
    const sb_path *path = SB_FIELD(NULL, "tensor");
    SB_TRY(sb_plan_find(out, plan, name, SB_NOT_FOUND, path, error));
    if (*out < plan->public_count)
        return SB_OK;
    return SB_FAIL(error, SB_NOT_FOUND, path,
                   "\"%s\" is only a source for views; move it to \"unsaved\" to fetch it",
                   SB_SHOW(name));
}
