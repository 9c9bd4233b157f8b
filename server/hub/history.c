#include "history.h"

#include "names.h"
#include "revision.h"

#include <stdlib.h>
#include <string.h>

enum { LINE_LENGTH = SB_ID_SIZE }; /* an id, with a line feed for its NUL */

typedef struct history {
    sb_item item;
    sb_text text;
    const char *editions; /* in the text */
    size_t edition_count;
} history;

static const char *edition_at(const history *known, size_t index) {
    return known->editions + index * LINE_LENGTH;
}

static void locate(history *out, const sb_store *store, const char *name) {
    char id[SB_ID_SIZE];
    sb_model_id(id, name, "");
    *out = (history){0};
    sb_store_locate(&out->item, store, SB_MODELS, id);
}

/* A damaged history has no editions, so it can still be removed or published over. */
static sb_status read_history(history *known, const char *name, sb_error *error) {
    SB_TRY(sb_store_read_text(&known->text, &known->item, error));
    const char *text = known->text.data;
    size_t start = strlen(name) + 1;
    if (strncmp(text, name, start - 1) == 0 && text[start - 1] == '\n' &&
        (known->text.length - start) % LINE_LENGTH == 0) {
        known->editions = text + start;
        known->edition_count = (known->text.length - start) / LINE_LENGTH;
    }
    return SB_OK;
}

static sb_status find_edition(sb_item *out, const sb_store *store, const char *line,
                              sb_error *error) {
    char id[SB_ID_SIZE];
    *(char *)mempcpy(id, line, SB_ID_SIZE - 1) = '\0';
    return sb_store_find(out, store, SB_EDITIONS, id, error);
}

static sb_status not_found(const sb_store *store, const char *name, sb_error *error) {
    sb_error_set(error, SB_NOT_FOUND, NULL, "no model \"%s\" is published on this seedbed daemon",
                 SB_SHOW(name));
    sb_model_names list = {0};
    if (sb_history_list(&list, store, NULL) == SB_OK)
        sb_names_suggest(error, (sb_names){list.names, list.count, sizeof *list.names}, name);
    sb_model_names_clear(&list);
    return SB_NOT_FOUND;
}

static sb_status pick(sb_item *out, const sb_store *store, const history *known, const char *name,
                      const char *prefix, sb_error *error) {
    if (known->edition_count == 0)
        return SB_FAIL(error, SB_IO_ERROR, NULL,
                       "the history of the model \"%s\" is damaged; publish it again",
                       SB_SHOW(name));
    *out->id = '\0';
    for (size_t i = known->edition_count; i-- > 0;)
        if (strncmp(edition_at(known, i), prefix, strlen(prefix)) == 0)
            return find_edition(out, store, edition_at(known, i), error);
    return SB_OK;
}

sb_status sb_history_find(sb_item *out, const sb_store *store, const char *name, const char *prefix,
                          sb_error *error) {
    history known;
    locate(&known, store, name);
    sb_status status = read_history(&known, name, error);
    if (status == SB_OK)
        status = pick(out, store, &known, name, prefix, error);
    free(known.text.data);
    return status == SB_NOT_FOUND ? not_found(store, name, error) : status;
}

static sb_status write_history(sb_draft *draft, const history *old, const char *name,
                               const char *newest, sb_error *error) {
    sb_text text = {0};
    sb_text_format(&text, "%s\n", name);
    for (size_t i = 0; i < old->edition_count; i++)
        if (memcmp(edition_at(old, i), newest, SB_ID_SIZE - 1) != 0)
            sb_text_append(&text, edition_at(old, i), LINE_LENGTH);
    sb_text_format(&text, "%s\n", newest);
    sb_status status =
        text.failed ? SB_FAIL_MEMORY(error) : sb_draft_write(draft, text.data, text.length, error);
    free(text.data);
    return status;
}

static sb_status add(sb_publication *out, sb_draft *draft, history *old, const sb_store *store,
                     const char *name, const sb_content *edition, sb_error *error) {
    sb_status status = read_history(old, name, error);
    out->is_new = status == SB_NOT_FOUND;
    if (!out->is_new)
        SB_TRY(status);
    SB_TRY(write_history(draft, old, name, edition->id, error));
    sb_item stored;
    SB_TRY(sb_store_put(&stored, store, edition, NULL, error));
    return sb_draft_commit(draft, error);
}

sb_status sb_history_add(sb_publication *out, const sb_store *store, const char *name,
                         const sb_model *model, const sb_cancel *cancel, sb_error *error) {
    char *text;
    char id[SB_ID_SIZE];
    SB_TRY(sb_model_text(&text, model, error));
    sb_model_id(id, name, text);
    sb_commit_write(out->commit, id, sb_plan_describe(model->plan).seed);
    sb_content edition = sb_content_of_text(SB_EDITIONS, id, text);

    history old;
    sb_draft draft;
    locate(&old, store, name);
    sb_status status = sb_store_draft(&draft, store, &old.item, cancel, error);
    if (status == SB_OK)
        status = add(out, &draft, &old, store, name, &edition, error);
    sb_draft_close(&draft);
    free(old.text.data);
    free(text);
    return status;
}

/* The history goes first, so that no reader finds half a model. */
static sb_status remove_all(history *known, const sb_store *store, const char *name,
                            sb_error *error) {
    SB_TRY(read_history(known, name, error));
    SB_TRY(sb_store_remove(store, &known->item, error));
    for (size_t i = 0; i < known->edition_count; i++) {
        sb_item edition;
        if (find_edition(&edition, store, edition_at(known, i), NULL) == SB_OK)
            SB_TRY(sb_store_remove(store, &edition, error));
    }
    return SB_OK;
}

sb_status sb_history_remove(const sb_store *store, const char *name, const sb_cancel *cancel,
                            sb_error *error) {
    history known;
    sb_draft turn;
    locate(&known, store, name);
    sb_status status = sb_store_draft(&turn, store, &known.item, cancel, error);
    if (status == SB_OK)
        status = remove_all(&known, store, name, error);
    sb_draft_close(&turn);
    free(known.text.data);
    return status == SB_NOT_FOUND ? not_found(store, name, error) : status;
}

static void note_name(void *context, const sb_item *item) {
    sb_model_names *list = context;
    sb_text text = {0};
    if (sb_store_read_text(&text, item, NULL) == SB_OK) {
        *strchrnul(text.data, '\n') = '\0';
        if (sb_publish_check_name(text.data, NULL) == SB_OK) {
            sb_text_append(&list->text, text.data, strlen(text.data) + 1);
            list->count++;
        }
    }
    list->text.failed |= text.failed;
    free(text.data);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

sb_status sb_history_list(sb_model_names *out, const sb_store *store, sb_error *error) {
    SB_TRY(sb_store_each(store, SB_MODELS, note_name, out, error));
    out->names = calloc(out->count + 1, sizeof *out->names);
    if (!out->names || out->text.failed)
        return SB_FAIL_MEMORY(error);
    const char *name = out->text.data;
    for (size_t i = 0; i < out->count; i++, name += strlen(name) + 1)
        out->names[i] = name;
    qsort(out->names, out->count, sizeof *out->names, compare_names);
    return SB_OK;
}

void sb_model_names_clear(sb_model_names *list) {
    free(list->text.data);
    free(list->names);
    *list = (sb_model_names){0};
}
