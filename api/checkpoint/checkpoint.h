/* What a checkpoint is made of: one file, or an index and the files that it lists. */
#ifndef SB_CHECKPOINT_H
#define SB_CHECKPOINT_H

#include "api/file/saved.h"
#include "api/json/json.h"
#include "api/plan/plan.h"

struct sb_checkpoint {
    sb_arena arena;
    sb_saved_file *files; /* in strverscmp's order */
    size_t file_count;
    const sb_saved_tensor **tensors; /* file by file */
    sb_label *labels;                /* of those */
    size_t tensor_count;
    const char *folder; /* NULL if just one file was named */
    sb_json index;      /* absent if there is none */
    struct stat index_status;
};

/* The tensor's index, or SB_NO_TENSOR. */
size_t sb_checkpoint_find(const sb_checkpoint *checkpoint, const char *name);

/* Opens, reads and checks one more file, for which `files` has room. NULL is standard input. */
sb_status sb_checkpoint_add(sb_checkpoint *checkpoint, const char *path, const char *name,
                            sb_error *error);

/* Lists and sorts the tensors, once every file is there. */
sb_status sb_checkpoint_finish(sb_checkpoint *checkpoint, sb_error *error);

/* The path of the one index or file that stands for a folder. */
sb_status sb_folder_choose(const char **out, const char *folder, sb_arena *arena, sb_error *error);

/* "folder/name", or NULL when memory runs out. */
const char *sb_folder_join(const char *folder, const char *name, sb_arena *arena);

/* Fails if its folder has other files with the names of a model's weights. */
sb_status sb_folder_check_strays(const sb_checkpoint *checkpoint, sb_error *error);

/* Whether a path leads to one of its files, or to its index. */
bool sb_checkpoint_has_file(const sb_checkpoint *checkpoint, const char *path);

#endif
