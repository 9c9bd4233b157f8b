/* From a path to a checkpoint: one file, or an index and the files that it lists. */
#include "api/checkpoint/checkpoint.h"
#include "support/files.h"
#include "support/numerics.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

static sb_status parse(sb_checkpoint *checkpoint, int fd, const char *path, sb_error *error) {
    if (fd < 0 || fstat(fd, &checkpoint->index_status) != 0)
        return SB_FAIL_ERRNO(error, SB_INVALID_ARGUMENT, "open", path);
    size_t length = (size_t)checkpoint->index_status.st_size;
    if (length > SB_MOST_LAYOUT_BYTES)
        return SB_FAIL(error, SB_TOO_LARGE, NULL, "the index has %zu bytes; the limit is %d",
                       length, SB_MOST_LAYOUT_BYTES);
    char *text = calloc(length + 1, 1);
    if (!text)
        return SB_FAIL_MEMORY(error);
    sb_status status = sb_io_read(text, &length, fd, path, error);
    if (status == SB_OK && (strlen(text) < length || !strchr(text, '{')))
        status = SB_FAIL(error, SB_INVALID_FILE, NULL, "damaged index: not a JSON object in UTF-8");
    if (status == SB_OK)
        status = sb_blame_content(sb_json_parse(&checkpoint->index, text, length, error),
                                  "damaged index", error);
    free(text);
    return status;
}

static int compare_strings(const void *left, const void *right) {
    return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

/* The files that a weight map names, sorted and each once. */
static sb_status list_files(const char ***out, size_t *count, const sb_json *map, sb_arena *arena,
                            sb_error *error) {
    if (sb_json_type_of(map) != SB_JSON_OBJECT || !sb_json_first(map).item)
        return SB_JSON_EXPECTED(map, "an object that gives each tensor's file", error);
    const char **names = *out = sb_arena_array(arena, sb_json_length(map), sizeof *names);
    if (!names)
        return SB_FAIL_MEMORY(error);
    size_t listed = 0;
    SB_JSON_EACH (each, map) {
        sb_json member = sb_json_named(&each);
        const char *name;
        SB_TRY(sb_json_string(&name, &member, error));
        if (!*name || *name == '/' || strstr(name, "../"))
            return SB_JSON_EXPECTED(&member, "a file in the index's folder", error);
        if (listed == 0 || strcmp(names[listed - 1], name) != 0) /* most repeat the last */
            names[listed++] = name;
    }
    qsort(names, listed, sizeof *names, compare_strings);
    for (size_t i = 0; i < listed; i++)
        if (i == 0 || strcmp(names[i], names[*count - 1]) != 0)
            names[(*count)++] = names[i];
    return SB_OK;
}

static sb_status check_places(const sb_checkpoint *checkpoint, const sb_json *map,
                              sb_error *error) {
    SB_JSON_EACH (each, map) {
        const char *name = sb_json_key(&each);
        const char *file;
        SB_TRY(sb_json_string(&file, &each, error));
        size_t found = sb_checkpoint_find(checkpoint, name);
        if (found == SB_NO_TENSOR || strcmp(checkpoint->tensors[found]->file->name, file) != 0)
            return SB_FAIL(error, SB_MISMATCH, NULL,
                           "the index puts tensor \"%s\" in \"%s\", which does not have it",
                           SB_SHOW(name), SB_SHOW(file));
    }
    return SB_OK;
}

static sb_status load_index(sb_checkpoint *checkpoint, const char *path, sb_error *error) {
    sb_arena *arena = &checkpoint->arena;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    sb_status status = parse(checkpoint, fd, path, error);
    if (fd >= 0)
        close(fd);
    SB_TRY(status);

    sb_json map = sb_json_member(&checkpoint->index, "weight_map");
    const char **names = NULL;
    size_t count = 0;
    SB_TRY(
        sb_blame_content(list_files(&names, &count, &map, arena, error), "damaged index", error));
    /* Not the real path: in the Hub's cache each file is a link into another folder. */
    char *copy = sb_arena_string(arena, path);
    checkpoint->files = sb_arena_array(arena, count, sizeof *checkpoint->files);
    if (!copy || !checkpoint->files)
        return SB_FAIL_MEMORY(error);
    checkpoint->folder = dirname(copy);
    for (size_t i = 0; i < count; i++) {
        const char *file = sb_folder_join(checkpoint->folder, names[i], arena);
        SB_TRY(file ? sb_checkpoint_add(checkpoint, file, names[i], error) : SB_FAIL_MEMORY(error));
    }
    SB_TRY(sb_checkpoint_finish(checkpoint, error));
    return check_places(checkpoint, &map, error);
}

static sb_status load(sb_checkpoint *checkpoint, const char *path, sb_error *error) {
    struct stat status;
    const char *name = NULL;
    if (path && stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        checkpoint->folder = sb_arena_string(&checkpoint->arena, path);
        if (!checkpoint->folder)
            return SB_FAIL_MEMORY(error);
        SB_TRY(sb_folder_choose(&path, path, &checkpoint->arena, error));
        name = strrchr(path, '/') + 1;
    }
    if (path && fnmatch("*index.json", path, 0) == 0)
        return load_index(checkpoint, path, error);
    checkpoint->files = sb_arena_array(&checkpoint->arena, 1, sizeof *checkpoint->files);
    if (!checkpoint->files)
        return SB_FAIL_MEMORY(error);
    SB_TRY(sb_checkpoint_add(checkpoint, path, name, error));
    return sb_checkpoint_finish(checkpoint, error);
}

sb_status sb_checkpoint_open(sb_checkpoint **out, const char *path, sb_error *error) {
    *out = NULL;
    sb_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint)
        return SB_FAIL_MEMORY(error);
    sb_numerics saved = sb_numerics_enter();
    sb_status status = load(checkpoint, path, error);
    sb_numerics_leave(saved);
    if (status == SB_OK)
        *out = checkpoint;
    else
        sb_checkpoint_free(checkpoint);
    return status;
}
