#include "server/store/item.h"

#include "api/file/safetensors.h"
#include "support/names.h"
#include "support/numerics.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

sb_status sb_edition_damage(const char *name, sb_error *error) {
    return SB_FAIL(error, SB_IO_ERROR, NULL, "the stored model \"%s\" is damaged; publish it again",
                   SB_SHOW(name));
}

static sb_status damaged(const sb_item *item, const char *name, sb_error *error) {
    if (item->kind == SB_EDITIONS)
        return sb_edition_damage(name, error);
    return SB_FAIL(error, SB_IO_ERROR, NULL, "the stored %s %s is damaged; post its layout again",
                   item->kind == SB_PLANS ? "plan" : "file", item->id);
}

sb_status sb_item_read(sb_text *out, const sb_item *item, const char *name, sb_error *error) {
    char id[SB_ID_SIZE];
    SB_TRY(sb_store_read_text(out, item, error));
    sb_model_id(id, name, out->data);
    bool is_whole = strcmp(id, item->id) == 0 && strlen(out->data) == out->length;
    return is_whole ? SB_OK : damaged(item, name, error);
}

static sb_status read_header(sb_plan **out, char id[SB_ID_SIZE], int fd, sb_arena *arena,
                             sb_error *error) {
    sb_saved_file saved = {.fd = fd};
    SB_TRY(sb_saved_file_load(&saved, arena, error));
    if (!saved.metadata.plan || !saved.metadata.seed)
        return SB_INVALID_FILE;
    SB_TRY(sb_plan_parse(out, saved.metadata.plan, strlen(saved.metadata.plan), error));
    SB_TRY(sb_seed_parse(&(*out)->seed, saved.metadata.seed, error));
    sb_file *file;
    SB_TRY(sb_file_open(&file, *out, NULL, error));
    sb_file_id(id, file, (*out)->seed);
    sb_file_free(file);
    return SB_OK;
}

static sb_status load_file(sb_plan **out, const sb_item *item, sb_error *error) {
    int fd;
    char id[SB_ID_SIZE] = "";
    sb_arena arena = {0};
    SB_TRY(sb_store_read(&fd, item, error));
    sb_numerics saved = sb_numerics_enter();
    sb_status status = read_header(out, id, fd, &arena, error);
    sb_numerics_leave(saved);
    sb_arena_free(&arena);
    close(fd);
    /* Any fault that a reader finds is damage, but not a limit of the daemon's. */
    bool is_faulty = status == SB_INVALID_JSON || status == SB_INVALID_LAYOUT ||
                     status == SB_INVALID_ARGUMENT || status == SB_INVALID_FILE ||
                     status == SB_MISMATCH || status == SB_IO_ERROR ||
                     (status == SB_OK && strcmp(id, item->id) != 0);
    return is_faulty ? damaged(item, NULL, error) : status;
}

sb_status sb_item_load(sb_model *out, const sb_item *item, const char *name, sb_cache *cache,
                       sb_error *error) {
    if (item->kind == SB_FILES)
        return load_file(&out->plan, item, error);
    sb_text text = {0};
    sb_status status = sb_item_read(&text, item, name, error);
    if (status == SB_OK)
        status = item->kind == SB_PLANS ? sb_plan_parse(&out->plan, text.data, text.length, error)
                                        : sb_model_parse(out, text.data, text.length, cache, error);
    free(text.data);
    return status;
}
