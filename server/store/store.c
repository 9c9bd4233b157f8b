#include "server/store/store.h"

#include "support/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
    const char *noun, *folder, *extension;
    bool is_note;
} KINDS[SB_ITEM_KIND_COUNT] = {
    [SB_PLANS] = {"plan", "v1/plans", ".json", false},
    [SB_FILES] = {"file", "v1/files", ".safetensors", false},
    [SB_EDITIONS] = {"model", "v1/editions", ".json", false},
    [SB_MODELS] = {"model", "v1/models", ".txt", false},
    [SB_CHANGES] = {"model", "v1/changes", ".txt", true},
    [SB_JOBS] = {"job", "v1/jobs", ".txt", true},
};

bool sb_item_kind_counts(sb_item_kind kind) { return !KINDS[kind].is_note; }

sb_store_path sb_store_folder(const sb_store *store, sb_item_kind kind) {
    sb_store_path folder;
    (void)snprintf(folder.path, sizeof folder.path, "%s/%s", store->root, KINDS[kind].folder);
    return folder;
}

sb_status sb_store_make_folder(const sb_store *store, sb_item_kind kind, sb_error *error) {
    sb_store_path folder = sb_store_folder(store, kind);
    if (access(folder.path, F_OK) == 0)
        return SB_OK;
    return sb_io_make_folders(folder.path, store->folder_mode, error);
}

static sb_status not_found(sb_item_kind kind, const char *id, sb_error *error) {
    const char *noun = KINDS[kind].noun;
    return SB_FAIL(error, SB_NOT_FOUND, NULL, "no %s has the id \"%s\"; GET /v1/%ss lists them",
                   noun, SB_SHOW(id), noun);
}

sb_status sb_item_failure(const char *verb, const sb_item *item, sb_error *error) {
    return errno == ENOENT ? not_found(item->kind, item->id, error)
                           : sb_io_failure(verb, item->path, error);
}

static bool starts_with_id(const char *text) {
    return strspn(text, "0123456789abcdef") == SB_ID_SIZE - 1;
}

void sb_store_locate(sb_item *out, const sb_store *store, sb_item_kind kind, const char *id) {
    out->kind = kind;
    *(char *)mempcpy(out->id, id, SB_ID_SIZE - 1) = '\0';
    char *end = stpcpy(stpcpy(stpcpy(out->path, store->root), "/"), KINDS[kind].folder);
    stpcpy(stpcpy(stpcpy(end, "/"), out->id), KINDS[kind].extension);
}

static sb_status measure(sb_item *item, sb_error *error) {
    struct stat status;
    if (stat(item->path, &status) != 0)
        return sb_item_failure("find", item, error);
    item->size = (uint64_t)status.st_size;
    return SB_OK;
}

sb_status sb_store_find(sb_item *out, const sb_store *store, sb_item_kind kind, const char *id,
                        sb_error *error) {
    if (!starts_with_id(id) || id[SB_ID_SIZE - 1] != '\0')
        return not_found(kind, id, error);
    sb_store_locate(out, store, kind, id);
    return measure(out, error);
}

sb_status sb_store_read(int *out, const sb_item *item, sb_error *error) {
    *out = open(item->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); /* a pipe must not hold it up */
    return *out >= 0 ? SB_OK : sb_item_failure("open", item, error);
}

sb_status sb_store_read_text(sb_text *out, const sb_item *item, sb_error *error) {
    int fd;
    SB_TRY(sb_store_read(&fd, item, error));
    sb_status status = sb_io_read_text(out, SB_MOST_LAYOUT_BYTES, fd, item->path, error);
    close(fd);
    return status;
}

sb_status sb_store_each(const sb_store *store, sb_item_kind kind,
                        void (*visit)(void *context, const sb_item *item), void *context,
                        sb_error *error) {
    struct dirent **entries;
    sb_store_path folder = sb_store_folder(store, kind);
    int count = scandir(folder.path, &entries, NULL, alphasort);
    if (count < 0)
        return errno == ENOENT ? SB_OK : sb_io_failure("list", folder.path, error);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        sb_item item;
        if (starts_with_id(name) && strcmp(name + SB_ID_SIZE - 1, KINDS[kind].extension) == 0) {
            sb_store_locate(&item, store, kind, name);
            if (measure(&item, NULL) == SB_OK)
                visit(context, &item);
        }
        free(entries[i]);
    }
    free(entries);
    return SB_OK;
}

bool sb_store_has_more(const sb_store *store, sb_item_kind kind, size_t most) {
    DIR *listing = opendir(sb_store_folder(store, kind).path);
    if (!listing)
        return false;
    size_t count = 0;
    for (const struct dirent *entry; count <= most && (entry = readdir(listing));)
        count += *entry->d_name != '.';
    closedir(listing);
    return count > most;
}
