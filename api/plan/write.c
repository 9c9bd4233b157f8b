/* A plan's canonical text, as docs/spec/files.md specifies it. */
#include "api/json/write.h"
#include "api/plan/id.h"
#include "api/plan/plan.h"
#include "api/plan/slice.h"
#include "support/numerics.h"
#include "support/threads.h"

#include <stdlib.h>
#include <string.h>

static void write_parts(sb_text *text, const sb_tensor *tensor) {
    sb_put_open(text, "parts", '[');
    for (size_t i = 0; i < tensor->part_count && !text->failed; i++) {
        text->failed |= sb_poll(NULL) != SB_OK;
        sb_put_open(text, NULL, '{');
        sb_put_open(text, "slice", '"');
        sb_slice_write(text, tensor->parts[i].box, 0, tensor->rank);
        sb_put_close(text, '"');
        sb_primitive_write(text, &tensor->parts[i].init);
        sb_put_close(text, '}');
    }
    sb_put_close(text, ']');
}

static void write_record(sb_text *text, const sb_plan *plan, bool has_from, const sb_entry *entry) {
    sb_put_open(text, "computed", '{');
    sb_put_decimal(text, "seed", plan->computed_seed);
    if (has_from && entry->source_count > entry->viewed_count) {
        sb_put_open(text, "from", '[');
        for (size_t i = entry->viewed_count; i < entry->source_count; i++)
            sb_put_string(text, NULL, plan->entries[entry->sources[i]].name);
        sb_put_close(text, ']');
    }
    sb_put_close(text, '}');
}

static void write_entry(sb_text *text, const sb_plan *plan, bool has_from, const sb_entry *entry) {
    const sb_tensor *tensor = &entry->tensor;
    sb_put_open(text, NULL, '{');
    sb_put_string(text, "name", entry->name);
    sb_put_integers(text, "shape", tensor->shape, tensor->rank);
    if (entry->tensor.has_own_dtype)
        sb_put_string(text, "dtype", sb_dtypes[entry->tensor.own_dtype].name);
    if (strcmp(tensor->key, entry->name) != 0)
        sb_put_string(text, "key", tensor->key);
    if (entry->alias_count) {
        sb_put_open(text, "aliases", '[');
        for (size_t i = 0; i < entry->alias_count; i++)
            sb_put_string(text, NULL, entry->aliases[i]);
        sb_put_close(text, ']');
        text->failed |= sb_poll(NULL) != SB_OK;
    }
    if (!entry->lacks_values)
        sb_primitive_write(text, &tensor->init);
    if (tensor->part_count)
        write_parts(text, tensor);
    if (entry->is_computed)
        write_record(text, plan, has_from, entry);
    sb_put_close(text, '}');
}

void sb_entry_write(sb_text *text, const sb_plan *plan, const sb_entry *entry) {
    write_entry(text, plan, false, entry);
}

/* The entries of a text: its saved and its unsaved ones, which are neighbours, and their sources.
 */
typedef struct contents {
    const sb_plan *plan;
    bool is_for_file; /* then it has no seed, and no "from" */
    sb_dtype dtype;
    const sb_entry *entries;
    size_t saved_count, unsaved_count;
    const size_t *sources;
    size_t source_count;
    struct sha256_ctx *hash; /* gets the text, or is NULL */
    bool keeps_text;
} contents;

/* A text that is only wanted for its hash stays in the cache. Its last byte says whether a comma
   must follow. */
static void pass_on(sb_text *text, const contents *c) {
    enum { PIECE = 32 << 10 };
    if (c->keeps_text || text->length < PIECE)
        return;
    sb_id_update(c->hash, text->data, text->length - 1);
    memmove(text->data, text->data + text->length - 1, 2);
    text->length = 1;
}

/* `indices` is NULL for the first `count` of `entries`. */
static void write_list(sb_text *text, const contents *c, const char *key, const sb_entry *entries,
                       const size_t *indices, size_t count) {
    sb_put_open(text, key, '[');
    for (size_t i = 0; i < count && !text->failed; i++) {
        sb_put_line(text);
        write_entry(text, c->plan, !c->is_for_file, &entries[indices ? indices[i] : i]);
        pass_on(text, c);
        text->failed |= sb_poll_at(i, NULL) != SB_OK;
    }
    sb_text_add(text, "\n]");
}

/* `out` is NULL if only the hash is wanted. */
static sb_status write_plan(char **out, contents *c, sb_error *error) {
    sb_text *text = &(sb_text){0};
    c->keeps_text = out != NULL;
    sb_numerics saved = sb_numerics_enter();
    sb_put_open(text, NULL, '{');
    sb_put_integer(text, "version", SB_PLAN_VERSION);
    sb_put_string(text, "dtype", sb_dtypes[c->dtype].name);
    if (!c->is_for_file)
        sb_put_decimal(text, "seed", c->plan->seed);
    write_list(text, c, "tensors", c->entries, NULL, c->saved_count);
    if (c->unsaved_count)
        write_list(text, c, "unsaved", c->entries + c->saved_count, NULL, c->unsaved_count);
    if (c->source_count)
        write_list(text, c, "sources", c->plan->entries, c->sources, c->source_count);
    sb_text_add(text, "}\n");
    sb_numerics_leave(saved);
    sb_status status = sb_poll(error); /* which may be why the text failed */
    if (status == SB_OK && text->failed)
        status = SB_FAIL_MEMORY(error);
    if (status == SB_OK && c->hash)
        sb_id_update(c->hash, text->data, text->length);
    if (out)
        *out = status == SB_OK ? text->data : NULL;
    if (!out || status != SB_OK)
        free(text->data);
    return status;
}

sb_status sb_plan_write(char **out, struct sha256_ctx *hash, const sb_plan *plan,
                        const sb_entry *entries, size_t count, sb_dtype dtype, sb_error *error) {
    contents c = {plan, true, dtype, entries, .saved_count = count, .hash = hash};
    size_t *sources;
    SB_TRY(sb_plan_sources(&sources, &c.source_count, plan, entries, count, false, error));
    c.sources = sources;
    sb_status status = write_plan(out, &c, error);
    free(sources);
    return status;
}

sb_status sb_plan_text(char **out, char id[SB_ID_SIZE], const sb_plan *plan, sb_error *error) {
    struct sha256_ctx hash;
    sha256_init(&hash);
    contents c = {.plan = plan,
                  .dtype = plan->dtype,
                  .entries = plan->entries,
                  .saved_count = plan->saved_count,
                  .unsaved_count = plan->public_count - plan->saved_count,
                  .sources = plan->hidden,
                  .source_count = plan->hidden_count,
                  .hash = id || !out ? &hash : NULL};
    SB_TRY(write_plan(out, &c, error));
    if (id)
        sb_id_finish(id, hash, "", 0);
    return SB_OK;
}
