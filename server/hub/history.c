#include "server/hub/history.h"

#include "server/limits/scheduler.h"
#include "server/store/item.h"
#include "server/store/turn.h"
#include "support/files.h"
#include "support/names.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SUM "sum "

enum {
    LINE_LENGTH = SB_ID_SIZE, /* an id, with a line feed for its NUL */
    MOST_SUGGESTED = 200,     /* a suggestion reads every history, and clients often try a name */
};

typedef struct history {
    sb_item item;
    sb_text text;
    const char *name;     /* these two are in the text, and NULL if they are damaged */
    const char *editions; /* a line each */
    bool has_sum;
} history;

#define EACH_EDITION(line, editions)                                                               \
    for (const char *(line) = (editions); (line) && *(line); (line) += LINE_LENGTH)

static void locate(history *out, const sb_store *store, const char *id) {
    *out = (history){0};
    sb_store_locate(&out->item, store, SB_MODELS, id);
}

/* It is as long as an edition's line. */
static void write_sum(char out[LINE_LENGTH + 1], const char *name, const char *editions) {
    char id[SB_ID_SIZE];
    sb_model_id(id, name, editions);
    (void)snprintf(out, LINE_LENGTH + 1, SUM "%.28s\n", id);
}

static bool are_ids(const char *lines, const char *end) {
    const char *line = lines;
    while (strspn(line, "0123456789abcdef") == LINE_LENGTH - 1 && line[LINE_LENGTH - 1] == '\n')
        line += LINE_LENGTH;
    return line > lines && line == end;
}

/* Damage is no failure here, so that the model can still be removed or published over. */
static sb_status read_history(history *known, sb_error *error) {
    char id[SB_ID_SIZE];
    char sum[LINE_LENGTH + 1];
    SB_TRY(sb_store_read_text(&known->text, &known->item, error));
    char *name = known->text.data;
    char *rest = name ? strchr(name, '\n') : NULL;
    if (!rest)
        return SB_OK;
    const char *end = name + known->text.length;
    *rest++ = '\0';
    sb_model_id(id, name, "");
    if (strcmp(id, known->item.id) != 0)
        return SB_OK;
    known->name = name;
    if (strncmp(rest, SUM, strlen(SUM)) == 0 && end - rest > LINE_LENGTH) {
        write_sum(sum, name, rest + LINE_LENGTH);
        known->has_sum = memcmp(rest, sum, LINE_LENGTH) == 0;
        rest += known->has_sum ? LINE_LENGTH : 0;
    }
    known->editions = are_ids(rest, end) ? rest : NULL;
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
    sb_model_list list = {0};
    if (!sb_store_has_more(store, SB_MODELS, MOST_SUGGESTED) &&
        sb_history_list(&list, store, NULL) == SB_OK)
        sb_names_suggest(error, (sb_names){list.names, list.count, sizeof *list.names}, name);
    sb_model_list_clear(&list);
    return SB_NOT_FOUND;
}

static sb_status pick(sb_item *out, const sb_store *store, const history *known, const char *name,
                      const char *prefix, sb_error *error) {
    const char *newest = NULL;
    EACH_EDITION (line, known->editions)
        newest = strncmp(line, prefix, strlen(prefix)) == 0 ? line : newest;
    *out->id = '\0';
    if (known->editions && !newest)
        return SB_OK;
    sb_status status = newest ? find_edition(out, store, newest, error) : SB_NOT_FOUND;
    if (status != SB_NOT_FOUND)
        return status;
    return sb_edition_damage(name, error);
}

static sb_status look_up(sb_item *out, const sb_store *store, const char *name, const char *prefix,
                         sb_error *error) {
    char id[SB_ID_SIZE];
    history known;
    sb_model_id(id, name, "");
    locate(&known, store, id);
    sb_status status = read_history(&known, error);
    if (status == SB_OK)
        status = pick(out, store, &known, name, prefix, error);
    free(known.text.data);
    return status;
}

sb_status sb_history_find(sb_item *out, const sb_store *store, const char *name, const char *prefix,
                          sb_error *error) {
    sb_status status = look_up(out, store, name, prefix, error);
    if (status == SB_IO_ERROR) /* an edition is missing too if the model was just removed */
        status = look_up(out, store, name, prefix, error);
    return status == SB_NOT_FOUND ? not_found(store, name, error) : status;
}

static bool lists(const char *editions, const char *edition) {
    EACH_EDITION (line, editions)
        if (memcmp(line, edition, SB_ID_SIZE - 1) == 0)
            return true;
    return false;
}

typedef struct search {
    const char *name;
    sb_text *found;
} search;

static void note_if_own(void *context, const sb_item *edition) {
    const search *s = context;
    sb_text text = {0};
    if (sb_item_read(&text, edition, s->name, NULL) == SB_OK)
        sb_text_format(s->found, "%s\n", edition->id);
    s->found->failed |= text.failed;
    free(text.data);
}

/* What a damaged history listed. An edition's id tells whose it is, but not which is the newest. */
static sb_status recover(sb_text *out, const sb_store *store, const char *name, sb_error *error) {
    SB_TRY(sb_store_each(store, SB_EDITIONS, note_if_own, &(search){name, out}, error));
    return out->failed ? SB_FAIL_MEMORY(error) : SB_OK;
}

static sb_status remove_editions(const sb_turn *ours, const char *editions, const char *kept,
                                 sb_error *error) {
    EACH_EDITION (line, editions) {
        sb_item edition;
        SB_TRY(sb_turn_renew(ours, error));
        if (!lists(kept, line) && find_edition(&edition, ours->store, line, NULL) == SB_OK)
            SB_TRY(sb_store_remove(ours->store, &edition, NULL, error));
    }
    return SB_OK;
}

static sb_status remove_unlisted(const sb_turn *ours, history *change, history *current,
                                 sb_error *error) {
    SB_TRY(read_history(change, error));
    sb_status status = read_history(current, error);
    if (status != SB_NOT_FOUND)
        SB_TRY(status);
    if (status == SB_NOT_FOUND || current->editions) /* a damaged history may have listed them */
        SB_TRY(remove_editions(ours, change->editions, current->editions, error));
    return unlink(change->item.path) == 0 ? SB_OK : sb_item_failure("remove", &change->item, error);
}

/* Ends the model's change, if it has one, however far that got. */
static sb_status settle(const sb_turn *ours, sb_error *error) {
    history change = {.item = ours->item};
    history current;
    locate(&current, ours->store, ours->item.id);
    sb_status status = remove_unlisted(ours, &change, &current, error);
    free(change.text.data);
    free(current.text.data);
    return status == SB_NOT_FOUND ? SB_OK : status;
}

/* The turn's item is the model's change. End it even after a failure. */
static sb_status take_turn(sb_turn *out, const sb_store *store, const char *id,
                           const sb_cancel *cancel, sb_error *error) {
    SB_TRY(sb_turn_take(out, store, SB_CHANGES, id, cancel, error));
    return settle(out, error);
}

static bool is_lost(const void *turn) { return sb_turn_renew(turn, NULL) != SB_OK; }

/* It is not synced: to lose it with the power would only waste an edition's space. */
static sb_status note_change(const sb_item *change, const char *name, const char *edition,
                             sb_error *error) {
    int fd = open(change->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return sb_io_failure("create", change->path, error);
    char text[256]; /* a name has 193 bytes at most */
    (void)snprintf(text, sizeof text, "%s\n%s\n", name, edition);
    sb_status status = sb_io_write(fd, text, strlen(text), change->path, error);
    close(fd);
    return status;
}

static sb_status put_history(const sb_turn *ours, const history *old, const char *name,
                             const char *newest, sb_error *error) {
    sb_text text = {0};
    sb_text_format(&text, "%s\n%*s", name, LINE_LENGTH, "");
    size_t start = text.length;
    EACH_EDITION (line, old->editions)
        if (memcmp(line, newest, SB_ID_SIZE - 1) != 0)
            sb_text_append(&text, line, LINE_LENGTH);
    sb_text_format(&text, "%s\n", newest);
    if (text.failed) {
        free(text.data);
        return SB_FAIL_MEMORY(error);
    }
    char sum[LINE_LENGTH + 1];
    write_sum(sum, name, text.data + start);
    memcpy(text.data + start - LINE_LENGTH, sum, LINE_LENGTH);
    sb_content content = sb_content_of_text(text.data);
    sb_status status =
        sb_store_replace(&old->item, ours->store, &content, &(sb_cancel){is_lost, ours}, error);
    free(text.data);
    return status == SB_CANCELLED ? sb_turn_renew(ours, error) : status;
}

/* Without a checksum, only the editions themselves can vouch for a history. */
static bool has_own_editions(const history *known, const sb_store *store) {
    bool is_own = known->editions;
    EACH_EDITION (line, known->has_sum ? NULL : known->editions) {
        sb_item edition;
        sb_text text = {0};
        is_own = is_own && find_edition(&edition, store, line, NULL) == SB_OK &&
                 sb_item_read(&text, &edition, known->name, NULL) == SB_OK;
        free(text.data);
    }
    return is_own;
}

/* Reads a history for a writer, who gets the editions of a damaged one too. */
static sb_status read_or_recover(history *known, const sb_store *store, const char *name,
                                 sb_error *error) {
    SB_TRY(read_history(known, error));
    if (has_own_editions(known, store))
        return SB_OK;
    free(known->text.data);
    *known = (history){.item = known->item};
    SB_TRY(recover(&known->text, store, name, error));
    known->editions = known->text.data;
    return SB_OK;
}

static sb_status add(sb_publication *out, const sb_turn *ours, history *old, const char *name,
                     sb_item *edition, const char *text, sb_error *error) {
    sb_status status = read_or_recover(old, ours->store, name, error);
    out->is_new = status == SB_NOT_FOUND;
    if (!out->is_new)
        SB_TRY(status);
    sb_content content = sb_content_of_text(text);
    status = note_change(&ours->item, name, edition->id, error);
    if (status == SB_OK)
        status = sb_store_put(edition, ours->store, &content, NULL, error);
    if (status == SB_OK)
        status = put_history(ours, old, name, edition->id, error);
    settle(ours, NULL);
    return status;
}

sb_status sb_history_add(sb_publication *out, const sb_store *store, const char *name,
                         const sb_model *model, const sb_cancel *cancel, sb_error *error) {
    char *text;
    char id[SB_ID_SIZE];
    char edition_id[SB_ID_SIZE];
    SB_TRY(sb_model_text(&text, model, error));
    sb_model_id(id, name, "");
    sb_model_id(edition_id, name, text);
    sb_work_rest(); /* the rest waits for locks and the disk */
    sb_commit_write(out->commit, edition_id, sb_plan_describe(model->plan).seed);
    sb_item edition;
    sb_store_locate(&edition, store, SB_EDITIONS, edition_id);

    history old;
    sb_turn ours;
    locate(&old, store, id);
    sb_status status = take_turn(&ours, store, id, cancel, error);
    if (status == SB_OK)
        status = add(out, &ours, &old, name, &edition, text, error);
    sb_turn_end(&ours);
    free(old.text.data);
    free(text);
    return status;
}

/* The history goes first, so that no reader finds half a model. */
sb_status sb_history_remove(const sb_store *store, const char *name, const sb_cancel *cancel,
                            sb_error *error) {
    char id[SB_ID_SIZE];
    history known;
    sb_turn ours;
    sb_model_id(id, name, "");
    locate(&known, store, id);
    sb_status status = take_turn(&ours, store, id, cancel, error);
    if (status == SB_OK)
        status = read_or_recover(&known, store, name, error);
    bool is_damaged = !known.name; /* then it cannot stand as a note of its editions */
    if (status == SB_OK && is_damaged)
        status = remove_editions(&ours, known.editions, NULL, error);
    if (status == SB_OK)
        status = sb_turn_renew(&ours, error);
    if (status == SB_OK)
        status = sb_store_remove(store, &known.item, is_damaged ? NULL : &ours.item, error);
    if (status == SB_OK)
        status = settle(&ours, error);
    sb_turn_end(&ours);
    free(known.text.data);
    return status == SB_NOT_FOUND ? not_found(store, name, error) : status;
}

static bool always(const void *context) {
    (void)context;
    return true;
}

static void settle_if_abandoned(void *store, const sb_item *change) {
    sb_turn ours;
    take_turn(&ours, store, change->id, &(sb_cancel){always, NULL}, NULL);
    sb_turn_end(&ours);
}

void sb_history_sweep(const sb_store *store) {
    sb_store_each(store, SB_CHANGES, settle_if_abandoned, (void *)store, NULL);
    sb_turn_sweep(store, SB_CHANGES);
}

typedef struct listing {
    sb_model_list *list;
    sb_status status;
    sb_error *error;
} listing;

static void note_name(void *context, const sb_item *item) {
    listing *l = context;
    history known = {.item = *item};
    sb_status status = l->status == SB_OK ? read_history(&known, l->error) : l->status;
    if (status == SB_OK && !known.name)
        status = SB_FAIL(l->error, SB_IO_ERROR, NULL,
                         "the name of a model is damaged in \"%s\"; publish that model again, or "
                         "remove the file",
                         SB_SHOW(item->path));
    if (status == SB_OK) {
        sb_text_append(&l->list->text, known.name, strlen(known.name) + 1);
        l->list->count++;
    }
    l->status = status == SB_NOT_FOUND ? SB_OK : status;
    free(known.text.data);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

sb_status sb_history_list(sb_model_list *out, const sb_store *store, sb_error *error) {
    listing all = {out, SB_OK, error};
    SB_TRY(sb_store_each(store, SB_MODELS, note_name, &all, error));
    SB_TRY(all.status);
    out->names = calloc(out->count + 1, sizeof *out->names);
    if (!out->names || out->text.failed)
        return SB_FAIL_MEMORY(error);
    const char *name = out->text.data;
    for (size_t i = 0; i < out->count; i++, name += strlen(name) + 1)
        out->names[i] = name;
    qsort(out->names, out->count, sizeof *out->names, compare_names);
    return SB_OK;
}

void sb_model_list_clear(sb_model_list *list) {
    free(list->text.data);
    free(list->names);
    *list = (sb_model_list){0};
}
