/* Writing a split into a folder, as one of any number of tasks that know nothing of each other.

   Each task first takes the folder's lock, and refuses to go on if any weights there are not this
   run's. It then leaves the index, which names the seed and each file's id. So from the first task
   on, and before any weights are there, the folder turns other runs away. */
#include "api/file/file.h"
#include "cli/output.h"
#include "support/files.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A rerun mends a shard with one damaged number, and training changes more than that. */
enum { MOST_DAMAGED_BYTES = SB_LARGEST_ELEMENT };

typedef struct task {
    sb_output *output;
    const char *folder;
    const sb_split *split;
    const sb_model *extras;
    bool *is_mine;
} task;

typedef struct path_text {
    char text[PATH_MAX + NAME_MAX + 1];
} path_text;

static path_text path_of(const task *t, const char *name) {
    path_text path;
    bool has_slash = t->folder[strlen(t->folder) - 1] == '/';
    (void)snprintf(path.text, sizeof path.text, "%s%s%s", t->folder, has_slash ? "" : "/", name);
    return path;
}

/* A header says all that its file is made from, so one that is equal marks this run's work. */
static sb_status is_ours(bool *out, const task *t, const char *name, sb_error *error) {
    size_t index;
    struct stat status;
    path_text path = path_of(t, name);
    *out = false;
    if (sb_split_find(&index, t->split, name, NULL) != SB_OK || stat(path.text, &status) != 0 ||
        !S_ISREG(status.st_mode))
        return SB_OK;
    SB_TRY(sb_output_check_base(t->output, path.text, error));
    sb_file *file;
    SB_TRY(sb_split_open(&file, t->split, index, error));
    uint64_t header_length = sb_file_size(file) - sb_split_describe(t->split, index).data_bytes;
    sb_status result = sb_replace_compare(out, t->output, path.text,
                                          &(sb_comparison){file, header_length, 0}, error);
    sb_file_free(file);
    return result;
}

typedef sb_status stranger_fn(const task *t, const char *name, sb_error *error);

static sb_status refuse(const task *t, const char *name, sb_error *error) {
    return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                   "\"%s\" belongs to other weights: another model, seed, dtype, base or shard "
                   "size. Name another folder with -o, or give --force to replace them",
                   SB_SHOW(path_of(t, name).text));
}

static sb_status spare_base(const task *t, const char *name, sb_error *error) {
    return sb_output_check_base(t->output, path_of(t, name).text, error);
}

static sb_status discard(const task *t, const char *name, sb_error *error) {
    path_text path = path_of(t, name);
    if (sb_names_weights(name, SB_SPLIT_WEIGHTS) && unlink(path.text) != 0 && errno != ENOENT)
        return sb_io_failure("remove", path.text, error);
    return SB_OK;
}

static sb_status meet(const task *t, const char *name, stranger_fn *handle, sb_error *error) {
    /* Loaders prefer safetensors, so ours would hide a pytorch_model.bin. */
    if (!sb_names_weights(name, SB_LOADED_WEIGHTS))
        return SB_OK;
    bool ours;
    SB_TRY(is_ours(&ours, t, name, error));
    return ours ? SB_OK : handle(t, name, error);
}

/* Handles each file of weights in the folder that is not this run's. */
static sb_status each_stranger(const task *t, stranger_fn *handle, sb_error *error) {
    DIR *listing = opendir(t->folder);
    if (!listing)
        return sb_io_failure("list", t->folder, error);
    sb_status status = SB_OK;
    for (const struct dirent *entry; status == SB_OK && (entry = readdir(listing));)
        status = meet(t, entry->d_name, handle, error);
    closedir(listing);
    return status;
}

/* A file with this run's header may have been trained since. Finding out can take long, so it is
   done before the lock is taken. */
static sb_status check_own_files(const task *t, sb_error *error) {
    sb_status status = SB_OK;
    for (size_t i = 0; i < sb_split_count(t->split) && status == SB_OK; i++) {
        sb_split_info info = sb_split_describe(t->split, i);
        bool ours = false;
        if (t->is_mine[i])
            SB_TRY(is_ours(&ours, t, info.name, error));
        if (!ours)
            continue;
        sb_file *file;
        SB_TRY(sb_split_open(&file, t->split, i, error));
        status = sb_replace_check(t->output, path_of(t, info.name).text, file, MOST_DAMAGED_BYTES,
                                  error);
        sb_file_free(file);
    }
    return status;
}

/* Sets `*is_there` if the folder has the extra file already. */
static sb_status check_extra(bool *is_there, const task *t, const sb_model_file *extra,
                             sb_error *error) {
    struct stat status;
    path_text path = path_of(t, extra->name);
    uint64_t size = sb_file_size(extra->file);
    *is_there = false;
    if (lstat(path.text, &status) != 0)
        return SB_OK;
    if (stat(path.text, &status) == 0 && S_ISREG(status.st_mode) &&
        (uint64_t)status.st_size == size)
        SB_TRY(sb_replace_compare(is_there, t->output, path.text,
                                  &(sb_comparison){extra->file, size, 0}, error));
    if (*is_there || t->output->force)
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                   "\"%s\" differs from the one in --files, or has another dtype; name another "
                   "folder with -o, or give --force to replace it",
                   SB_SHOW(path.text));
}

static sb_status write_extra(const task *t, const sb_model_file *extra, sb_error *error) {
    bool is_there;
    SB_TRY(check_extra(&is_there, t, extra, error));
    if (is_there)
        return SB_OK;
    path_text path = path_of(t, extra->name);
    path_text folder = path;
    *strrchr(folder.text, '/') = '\0';
    SB_TRY(sb_io_make_folders(folder.text, 0777, error));
    return sb_output_write(&(sb_output){.threads = 1}, path.text, extra->file, error);
}

static sb_status write_own_files(task *t, sb_error *error) {
    sb_status status = SB_OK;
    for (size_t i = 0; i < sb_split_count(t->split) && status == SB_OK; i++) {
        if (!t->is_mine[i])
            continue;
        sb_file *file;
        status = sb_split_open(&file, t->split, i, error);
        if (status == SB_OK)
            status = sb_output_write(
                t->output, path_of(t, sb_split_describe(t->split, i).name).text, file, error);
        sb_file_free(file);
    }
    return status;
}

/* Refuses at once a share whose data the disk cannot hold, and sets the progress bar's length. */
static sb_status measure(task *t, const sb_draft *lock, sb_error *error) {
    uint64_t total = 0;
    uint64_t missing = 0;
    for (size_t i = 0; i < sb_split_count(t->split); i++) {
        if (!t->is_mine[i])
            continue;
        sb_split_info info = sb_split_describe(t->split, i);
        total += info.data_bytes;
        missing += access(path_of(t, info.name).text, F_OK) == 0 ? 0 : info.data_bytes;
    }
    t->output->bar = sb_bar_start(total);
    sb_draft named = *lock;
    named.path = t->folder;
    return sb_draft_expect(&named, missing, error);
}

/* Where locks do not work, another run may have passed the check too. The first index stays. */
static sb_status write_index(const task *t, sb_draft *lock, size_t index, sb_error *error) {
    sb_file *file;
    SB_TRY(sb_split_open(&file, t->split, index, error));
    lock->yields = true;
    sb_status status =
        sb_output_commit(&(sb_output){.seed = t->output->seed, .threads = 1}, lock, file, error);
    sb_file_free(file);
    return status == SB_OK ? meet(t, SB_INDEX_NAME, refuse, error) : status;
}

/* The lock is the index's draft, and committing that lets the next task in. A model of one file
   has no index, so its writer keeps the lock to the end. */
static sb_status write_locked(task *t, sb_draft *lock, sb_error *error) {
    size_t last = sb_split_count(t->split) - 1;
    const sb_model *extras = t->extras;
    SB_TRY(each_stranger(t, t->output->force ? spare_base : refuse, error));
    for (size_t i = 0; i < extras->file_count; i++)
        SB_TRY(check_extra(&(bool){0}, t, &extras->files[i], error));
    SB_TRY(measure(t, lock, error));
    if (t->output->force)
        SB_TRY(each_stranger(t, discard, error));
    for (size_t i = 0; i < extras->file_count; i++)
        SB_TRY(write_extra(t, &extras->files[i], error));
    if (sb_split_describe(t->split, last).is_index)
        SB_TRY(write_index(t, lock, last, error));
    return write_own_files(t, error);
}

static sb_status run(task *t, sb_share share, sb_error *error) {
    SB_TRY(sb_share_choose(t->is_mine, t->split, share, error));
    SB_TRY(sb_output_make_folder(t->folder, error));
    SB_TRY(check_own_files(t, error));
    path_text index = path_of(t, SB_INDEX_NAME);
    sb_draft lock;
    sb_status status = sb_output_open(&lock, index.text, error);
    if (status == SB_OK)
        status = write_locked(t, &lock, error);
    sb_output_close(&lock);
    return status;
}

sb_status sb_folder_write(sb_output *output, const char *path, const sb_split *split,
                          const sb_model *extras, sb_share share, sb_error *error) {
    task t = {output, path, split, extras, calloc(sb_split_count(split), sizeof *t.is_mine)};
    sb_status status = t.is_mine ? run(&t, share, error) : SB_FAIL_MEMORY(error);
    free(t.is_mine);
    return status;
}
