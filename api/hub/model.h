/* A model as the Hugging Face Hub's clients see it: a plan's weights, split into files, beside
   extra files such as config.json. docs/guide/hub.md has the rules.

   This is for the daemon and the command. The shared library does not export it. */
#ifndef SB_MODEL_H
#define SB_MODEL_H

#include "engine/dtype/dtype.h"
#include "seedbed.h"

#define SB_DEFAULT_SHARD_BYTES UINT64_C(5000000000)

enum { SB_LONGEST_FILE_NAME = 200 };

typedef struct sb_model_file {
    char *name; /* a relative path */
    sb_file *file;
    bool is_extra;
} sb_model_file;

/* Start with {0}, and clear it even after a failure. Once finished, it never changes. */
typedef struct sb_model {
    sb_plan *plan;        /* owned */
    sb_model_file *files; /* in strcmp's order, once the dtype is set */
    size_t file_count, capacity;
    uint64_t extra_bytes;
    sb_dtype dtype;
    uint64_t shard_bytes;
    const char *new_config_dtype; /* what config.json was made to say, or NULL if it agreed */
} sb_model;

/* Adds a copy of an extra file. */
sb_status sb_model_add(sb_model *model, const char *name, const char *bytes, size_t length,
                       sb_error *error);

/* Call it once the plan and the extra files are there. `dtype` replaces the plan's and that of
   config.json; if it is NULL, those two must agree. */
sb_status sb_model_set_dtype(sb_model *model, const char *dtype, sb_error *error);

/* Then adds the files of the plan, which finishes the model. `cache` may be NULL. */
sb_status sb_model_add_weights(sb_model *model, uint64_t shard_bytes, sb_cache *cache,
                               sb_error *error);

/* The same with a split of the caller's, whose files may have any size. */
sb_status sb_model_add_split(sb_model *model, const sb_split *split, sb_error *error);

/* Refuses a config.json that describes another model than the plan's, and a dtype in which a tensor
   would be zeros. It is for new models only, since what was once published must open for ever. */
sb_status sb_model_check_new(const sb_model *model, sb_error *error);

/* Fails if it has tensors that were computed for another seed. */
sb_status sb_model_check_seed(const sb_model *model, uint64_t seed, sb_error *error);

/* A sentence on a file that the model's loaders will need and not find, or NULL. */
const char *sb_model_missing(const sb_model *model);

/* Reads a finished model from JSON such as {"layout": {...}, "files": {"config.json": "..."}}. */
sb_status sb_model_parse(sb_model *out, const char *text, size_t length, sb_cache *cache,
                         sb_error *error);

/* The canonical text, which parses to the same model. It ends in a NUL, and is for free(). */
sb_status sb_model_text(char **out, const sb_model *model, sb_error *error);

/* A hash of a model's name and a text. Without a name, that of a plan's text is the plan's id. */
void sb_model_id(char out[SB_ID_SIZE], const char *name, const char *text);

/* NULL if the model has no such file. */
const sb_model_file *sb_model_find(const sb_model *model, const char *name);

/* The seed to read a file with. An extra file has one id, so clients fetch it once for all seeds.
 */
static inline uint64_t sb_model_file_seed(const sb_model_file *file, uint64_t seed) {
    return file->is_extra ? 0 : seed;
}

void sb_model_clear(sb_model *model);

/* The memory that it holds, with its plan. It need not be finished. */
uint64_t sb_model_footprint(const sb_model *model);

#endif
