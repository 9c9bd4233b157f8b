#include "api/checkpoint/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static sb_status adopt(sb_checkpoint *checkpoint, int fd, const char *name, sb_error *error) {
    sb_saved_file *file = &checkpoint->files[checkpoint->file_count++];
    struct stat status;
    *file = (sb_saved_file){.name = name, .fd = fd};
    file->is_pipe = fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || lseek(fd, 0, SEEK_CUR);
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    return sb_blame(sb_saved_file_load(file, &checkpoint->arena, error), name, error);
}

sb_status sb_checkpoint_add(sb_checkpoint *checkpoint, const char *path, const char *name,
                            sb_error *error) {
    struct stat status;
    if (!path)
        return adopt(checkpoint, dup(STDIN_FILENO), NULL, error);
    /* An index comes from anywhere, and to open a pipe that it names would wait for ever. */
    if (checkpoint->index.item && stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return SB_FAIL(error, SB_MISMATCH, NULL, "the index lists \"%s\", which is not a file",
                       SB_SHOW(name));
    int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0)
        return adopt(checkpoint, fd, name, error);
    if (errno == ENOENT && checkpoint->index.item)
        return SB_FAIL(error, SB_MISMATCH, NULL, "the index lists \"%s\", which is missing",
                       SB_SHOW(name));
    return SB_FAIL_ERRNO(error, SB_INVALID_ARGUMENT, "open", path);
}

sb_status sb_checkpoint_finish(sb_checkpoint *checkpoint, sb_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        count += checkpoint->files[i].tensor_count;
    checkpoint->tensors = sb_arena_array(&checkpoint->arena, count, sizeof(void *));
    checkpoint->labels = sb_arena_array(&checkpoint->arena, count, sizeof *checkpoint->labels);
    if (!checkpoint->tensors || !checkpoint->labels)
        return SB_FAIL_MEMORY(error);
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        for (size_t j = 0; j < checkpoint->files[i].tensor_count; j++) {
            size_t at = checkpoint->tensor_count++;
            checkpoint->tensors[at] = &checkpoint->files[i].tensors[j];
            checkpoint->labels[at] = sb_label_of(checkpoint->tensors[at]->name, at);
        }
    }
    sb_label twins[2];
    if (!sb_labels_sort(twins, checkpoint->labels, count))
        return SB_OK;
    const sb_saved_tensor *a = checkpoint->tensors[twins[0].entry];
    const sb_saved_tensor *b = checkpoint->tensors[twins[1].entry];
    if (a->file == b->file)
        return SB_FAIL(error, SB_INVALID_FILE, NULL, "two tensors are named \"%s\"",
                       SB_SHOW(a->name));
    return SB_FAIL(error, SB_MISMATCH, NULL, "tensor \"%s\" is in both \"%s\" and \"%s\"",
                   SB_SHOW(a->name), SB_SHOW(a->file->name), SB_SHOW(b->file->name));
}

size_t sb_checkpoint_find(const sb_checkpoint *checkpoint, const char *name) {
    const sb_label *label = sb_labels_find(checkpoint->labels, checkpoint->tensor_count, name);
    return label ? label->entry : SB_NO_TENSOR;
}

void sb_checkpoint_free(sb_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        close(checkpoint->files[i].fd);
    sb_json_free(&checkpoint->index);
    sb_arena_free(&checkpoint->arena);
    free(checkpoint);
}

void sb_checkpoint_query(sb_checkpoint_info *out, size_t size, const sb_checkpoint *checkpoint) {
    sb_checkpoint_info info = {.file_count = checkpoint->file_count,
                               .tensor_count = checkpoint->tensor_count};
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        info.element_count += checkpoint->tensors[i]->element_count;
        info.byte_count += checkpoint->tensors[i]->byte_count;
    }
    memcpy(out, &info, sb_least(size, sizeof info));
}

void sb_stored_query(sb_stored_info *out, size_t size, const sb_checkpoint *checkpoint,
                     size_t index) {
    const sb_saved_tensor *tensor = checkpoint->tensors[index];
    sb_stored_info info = {.name = tensor->name,
                           .dtype = sb_dtypes[tensor->dtype].safetensors,
                           .file = tensor->file->name,
                           .shape = tensor->shape,
                           .rank = tensor->rank,
                           .element_count = tensor->element_count};
    memcpy(out, &info, sb_least(size, sizeof info));
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool sb_checkpoint_has_file(const sb_checkpoint *checkpoint, const char *path) {
    struct stat given;
    struct stat own;
    if (stat(path, &given) != 0)
        return false;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        if (fstat(checkpoint->files[i].fd, &own) == 0 && is_same_file(&given, &own))
            return true;
    return checkpoint->index.item && is_same_file(&given, &checkpoint->index_status);
}
