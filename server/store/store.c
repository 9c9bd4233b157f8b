#include "store.h"

#include "io.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
    const char *noun, *folder, *extension;
} SHELVES[SB_SHELF_COUNT] = {
    [SB_PLANS] = {"plan", "v1/plans", ".json"},
    [SB_FILES] = {"file", "v1/files", ".safetensors"},
    [SB_EDITIONS] = {"model", "v1/editions", ".json"},
    [SB_MODELS] = {"model", "v1/models", ".txt"},
};

typedef struct folder_path {
    char text[PATH_MAX + 32];
} folder_path;

static folder_path folder_of(const sb_store *store, sb_shelf shelf) {
    folder_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", store->root, SHELVES[shelf].folder);
    return path;
}

static sb_status sync_folder(const char *path, sb_error *error) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    sb_status status = fd >= 0 && fsync(fd) == 0 ? SB_OK : sb_io_failure("sync", path, error);
    if (fd >= 0)
        close(fd);
    return status;
}

/* mkdir -p. A new folder is durable only once its parent is synced. */
static sb_status make_folders(const char *path, mode_t mode, sb_error *error) {
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        folder_path folder;
        (void)snprintf(folder.text, sizeof folder.text - 3, "%.*s", (int)(end - path), path);
        if (mkdir(folder.text, mode) == 0) {
            memcpy(strchr(folder.text, '\0'), "/..", sizeof "/..");
            SB_TRY(sync_folder(folder.text, error));
        } else if (errno != EEXIST) {
            return sb_io_failure("create the store's folder", folder.text, error);
        }
    }
    return SB_OK;
}

/* The XDG Base Directory Specification, which says to ignore a relative path. */
static sb_status default_root(folder_path *out, sb_error *error) {
    const char *data = getenv("XDG_DATA_HOME");
    const char *home = getenv("HOME");
    if (data && *data == '/')
        (void)snprintf(out->text, sizeof out->text, "%s/seedbed", data);
    else if (home && *home == '/')
        (void)snprintf(out->text, sizeof out->text, "%s/.local/share/seedbed", home);
    else
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "neither XDG_DATA_HOME nor HOME is set; name a folder with --store");
    return SB_OK;
}

sb_status sb_store_open(sb_store *out, const char *root, sb_error *error) {
    /* XDG's folders are private. One that the user names may be meant for sharing. */
    mode_t mode = out->folder_mode = root ? 0777 : 0700;
    folder_path fallback;
    if (!root) {
        SB_TRY(default_root(&fallback, error));
        root = fallback.text;
    }
    SB_TRY(make_folders(root, mode, error));
    if (!realpath(root, out->root))
        return sb_io_failure("open the store", root, error);
    for (sb_shelf shelf = 0; shelf < SB_SHELF_COUNT; shelf++) {
        SB_TRY(make_folders(folder_of(out, shelf).text, mode, error));
        SB_TRY(sb_draft_sweep(folder_of(out, shelf).text, error));
    }
    return SB_OK;
}

static sb_status not_found(sb_shelf shelf, const char *id, sb_error *error) {
    const char *noun = SHELVES[shelf].noun;
    return SB_FAIL(error, SB_NOT_FOUND, NULL, "no %s has the id \"%s\"; GET /v1/%ss lists them",
                   noun, SB_SHOW(id), noun);
}

static sb_status item_failure(const char *verb, const sb_item *item, sb_error *error) {
    return errno == ENOENT ? not_found(item->shelf, item->id, error)
                           : sb_io_failure(verb, item->path, error);
}

static bool starts_with_id(const char *text) {
    return strspn(text, "0123456789abcdef") == SB_ID_SIZE - 1;
}

void sb_store_locate(sb_item *out, const sb_store *store, sb_shelf shelf, const char *id) {
    out->shelf = shelf;
    *(char *)mempcpy(out->id, id, SB_ID_SIZE - 1) = '\0';
    char *end = stpcpy(stpcpy(stpcpy(out->path, store->root), "/"), SHELVES[shelf].folder);
    stpcpy(stpcpy(stpcpy(end, "/"), out->id), SHELVES[shelf].extension);
}

static sb_status measure(sb_item *item, sb_error *error) {
    struct stat status;
    if (stat(item->path, &status) != 0)
        return item_failure("find", item, error);
    item->size = (uint64_t)status.st_size;
    return SB_OK;
}

sb_status sb_store_find(sb_item *out, const sb_store *store, sb_shelf shelf, const char *id,
                        sb_error *error) {
    if (!starts_with_id(id) || id[SB_ID_SIZE - 1] != '\0')
        return not_found(shelf, id, error);
    sb_store_locate(out, store, shelf, id);
    return measure(out, error);
}

sb_status sb_store_read(int *out, const sb_item *item, sb_error *error) {
    *out = open(item->path, O_RDONLY | O_CLOEXEC);
    return *out >= 0 ? SB_OK : item_failure("open", item, error);
}

sb_status sb_store_read_text(sb_text *out, const sb_item *item, sb_error *error) {
    int fd;
    SB_TRY(sb_store_read(&fd, item, error));
    sb_status status = sb_io_read_text(out, SB_MOST_LAYOUT_BYTES, fd, item->path, error);
    close(fd);
    return status;
}

sb_status sb_store_draft(sb_draft *out, const sb_store *store, const sb_item *item,
                         const sb_cancel *cancel, sb_error *error) {
    *out = (sb_draft){.folder = -1, .fd = -1};
    /* Users may empty the store by removing its folders. */
    SB_TRY(make_folders(folder_of(store, item->shelf).text, store->folder_mode, error));
    return sb_draft_open(out, item->path, cancel, error);
}

sb_status sb_store_remove(const sb_store *store, const sb_item *item, sb_error *error) {
    if (unlink(item->path) != 0)
        return item_failure("remove", item, error);
    return sync_folder(folder_of(store, item->shelf).text, error);
}

static sb_status write_text(sb_draft *draft, const void *text, sb_error *error) {
    return sb_draft_write(draft, text, strlen(text), error);
}

sb_content sb_content_of_text(sb_shelf shelf, const char *id, const char *text) {
    return (sb_content){shelf, id, strlen(text), write_text, text};
}

/* An item of another size was damaged from outside, and is written again. */
static bool is_stored(sb_item *item, uint64_t size) {
    return measure(item, NULL) == SB_OK && item->size == size;
}

static sb_status write_item(sb_draft *draft, const sb_content *content, sb_error *error) {
    SB_TRY(sb_draft_reserve(draft, content->size, error));
    SB_TRY(content->write(draft, content->context, error));
    return sb_draft_commit(draft, error);
}

sb_status sb_store_put(sb_item *out, const sb_store *store, const sb_content *content,
                       const sb_cancel *cancel, sb_error *error) {
    sb_store_locate(out, store, content->shelf, content->id);
    if (!is_stored(out, content->size)) {
        sb_draft draft;
        sb_status status = sb_store_draft(&draft, store, out, cancel, error);
        if (status == SB_OK && !is_stored(out, content->size)) /* by a writer we waited for */
            status = write_item(&draft, content, error);
        sb_draft_close(&draft);
        SB_TRY(status);
    }
    out->size = content->size;
    /* Another writer may have died between its rename and its sync. */
    return sync_folder(folder_of(store, content->shelf).text, error);
}

sb_status sb_store_each(const sb_store *store, sb_shelf shelf,
                        void (*visit)(void *context, const sb_item *item), void *context,
                        sb_error *error) {
    struct dirent **entries;
    folder_path folder = folder_of(store, shelf);
    int count = scandir(folder.text, &entries, NULL, alphasort);
    if (count < 0)
        return errno == ENOENT ? SB_OK : sb_io_failure("list", folder.text, error);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        sb_item item;
        if (starts_with_id(name) && strcmp(name + SB_ID_SIZE - 1, SHELVES[shelf].extension) == 0) {
            sb_store_locate(&item, store, shelf, name);
            if (measure(&item, NULL) == SB_OK)
                visit(context, &item);
        }
        free(entries[i]);
    }
    free(entries);
    return SB_OK;
}
