/* From a plan and extra files to a model's list of files, and what its clients could not take. */
#include "api/hub/model.h"

#include "api/file/file.h"
#include "api/file/footprint.h"
#include "api/hub/config.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_EXTRAS = 10000 };

/* The Hub's client refuses to download a larger one. */
#define MOST_FILE_BYTES UINT64_C(50000000000)

#define CONFIG "config.json"
#define FILE_PATH(name) SB_FIELD(SB_FIELD(NULL, "files"), name)

/* Clients make a path of the name. Returns what is wrong with it, or NULL. */
static const char *fault_of(const char *name) {
    if (strlen(name) > SB_LONGEST_FILE_NAME)
        return "the name is too long; the limit is 200 bytes";
    if (!sb_text_is_plain(name) || strpbrk(name, "\\:"))
        return "a name must be printable UTF-8, without \":\", and with \"/\" between folders";
    for (const char *part = name;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return "expected a relative path, with no empty part, \".\" or \"..\"";
        if (!*(part += length))
            break;
    }
    if (sb_names_weights(name, SB_LOADED_WEIGHTS))
        return "clients would take it for the weights, which come from the layout; leave it out";
    return NULL;
}

/* The row has no sb_file yet. NULL if memory has run out. */
static sb_model_file *add_row(sb_model *model, const char *name) {
    if (model->file_count == model->capacity) {
        size_t capacity = 2 * model->capacity + 16;
        sb_model_file *files = realloc(model->files, capacity * sizeof *files);
        if (!files)
            return NULL;
        model->files = files;
        model->capacity = capacity;
    }
    sb_model_file *row = &model->files[model->file_count++];
    *row = (sb_model_file){.name = strdup(name)};
    return row->name ? row : NULL;
}

/* An extra file is all header, and has no seed in it. It takes `content` over. */
static sb_status set_content(sb_file *file, sb_text content, sb_error *error) {
    free(file->header.data);
    file->header = content;
    return sb_file_finish_text(file, "raw", error);
}

sb_status sb_model_add(sb_model *model, const char *name, const char *bytes, size_t length,
                       sb_error *error) {
    static const char BYTE_ORDER_MARK[3] = {'\xEF', '\xBB', '\xBF'};
    const char *fault = fault_of(name);
    if (fault)
        return SB_FAIL(error, SB_INVALID_ARGUMENT, FILE_PATH(name), "%s", fault);
    model->extra_bytes += length;
    if (model->file_count == MOST_EXTRAS || model->extra_bytes > SB_MOST_LAYOUT_BYTES)
        return SB_FAIL(error, SB_TOO_LARGE, FILE_PATH(name),
                       "too much in extra files; the limits are %d files and %d MiB in all",
                       MOST_EXTRAS, SB_MOST_LAYOUT_BYTES >> 20);
    /* Python's JSON reader fails on the mark. */
    bool is_json = fnmatch("*.json", name, 0) == 0;
    for (; is_json && length >= 3 && memcmp(bytes, BYTE_ORDER_MARK, 3) == 0; length -= 3)
        bytes += 3;

    sb_model_file *row = add_row(model, name);
    if (!row || !(row->file = calloc(1, sizeof *row->file)))
        return SB_FAIL_MEMORY(error);
    row->is_extra = true;
    sb_text content = {0};
    sb_text_append(&content, bytes, length);
    return set_content(row->file, content, error);
}

static uint64_t bytes_of(const sb_entry *entry, sb_dtype dtype) {
    return entry->element_count * sb_dtypes[sb_entry_dtype(entry, dtype)].size;
}

/* Only a file of one tensor can be above the shard size. */
static sb_status blame_largest_tensor(const sb_plan *plan, sb_dtype dtype, sb_error *error) {
    const sb_entry *largest = plan->entries;
    for (const sb_entry *entry = largest; entry < plan->entries + plan->saved_count; entry++)
        if (bytes_of(entry, dtype) > bytes_of(largest, dtype))
            largest = entry;
    sb_error_set(error, SB_TOO_LARGE, largest->path,
                 "has %" PRIu64 " bytes, and the Hub's client takes no file above 50 GB",
                 bytes_of(largest, dtype));
    sb_entry_blame(largest, error);
    return SB_TOO_LARGE;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const sb_model_file *)a)->name, ((const sb_model_file *)b)->name);
}

const sb_model_file *sb_model_find(const sb_model *model, const char *name) {
    if (model->file_count == 0)
        return NULL;
    return bsearch(&(sb_model_file){.name = (char *)name}, model->files, model->file_count,
                   sizeof *model->files, compare_names);
}

static sb_status sort_files(sb_model *model, sb_error *error) {
    if (model->file_count == 0)
        return SB_OK;
    qsort(model->files, model->file_count, sizeof *model->files, compare_names);
    for (size_t i = 0; i < model->file_count; i++) {
        const char *name = model->files[i].name;
        if (i > 0 && strcmp(model->files[i - 1].name, name) == 0)
            return SB_FAIL(error, SB_INVALID_ARGUMENT, FILE_PATH(name),
                           "the key is repeated; give it once");
        char folder[SB_LONGEST_FILE_NAME + 1];
        for (const char *slash = name; (slash = strchr(slash, '/')); slash++) {
            *(char *)mempcpy(folder, name, (size_t)(slash - name)) = '\0';
            if (sb_model_find(model, folder))
                return SB_FAIL(error, SB_INVALID_ARGUMENT, FILE_PATH(name),
                               "\"%s\" is a file, and cannot be a folder too", SB_SHOW(folder));
        }
    }
    return SB_OK;
}

/* PyTorch's name for the float dtype that most elements have, or NULL if none has one. */
static const char *main_dtype(const sb_plan *plan, sb_dtype dtype) {
    uint64_t counts[SB_DTYPE_COUNT] = {0};
    for (size_t i = 0; i < plan->saved_count; i++)
        counts[sb_entry_dtype(&plan->entries[i], dtype)] += plan->entries[i].element_count;
    const char *name = NULL;
    uint64_t most = 0;
    for (sb_dtype each = 0; each < SB_DTYPE_COUNT; each++) {
        if (sb_dtype_is_float(each) && counts[each] > most) {
            most = counts[each];
            name = sb_dtypes[each].synonyms[0];
        }
    }
    return name;
}

static sb_status align_config(sb_model *model, bool may_change, sb_error *error) {
    const sb_model_file *config = sb_model_find(model, CONFIG);
    const char *wanted = main_dtype(model->plan, model->dtype);
    if (!config || !wanted)
        return SB_OK;
    sb_text aligned = {0};
    sb_printable other = sb_config_set_dtype(&aligned, &config->file->header, wanted);
    SB_TRY(set_content(config->file, aligned, error));
    if (*other.text && !may_change)
        return SB_FAIL(
            error, SB_INVALID_ARGUMENT, FILE_PATH(CONFIG),
            "has the dtype %s, to which transformers would cast the layout's %s "
            "weights; give a dtype (--dtype, or \"dtype\" beside \"layout\") to set both",
            other.text, wanted);
    model->new_config_dtype = *other.text ? wanted : NULL;
    return SB_OK;
}

sb_status sb_model_set_dtype(sb_model *model, const char *dtype, sb_error *error) {
    model->dtype = model->plan->dtype;
    if (dtype)
        SB_TRY(sb_dtype_parse(&model->dtype, dtype, SB_INVALID_ARGUMENT, SB_FIELD(NULL, "dtype"),
                              error));
    SB_TRY(sort_files(model, error));
    return align_config(model, dtype != NULL, error);
}

sb_status sb_model_add_split(sb_model *model, const sb_split *split, sb_error *error) {
    for (size_t i = 0; i < sb_split_count(split); i++) {
        sb_model_file *row = add_row(model, sb_split_describe(split, i).name);
        if (!row)
            return SB_FAIL_MEMORY(error);
        SB_TRY(sb_split_open(&row->file, split, i, error));
    }
    return sort_files(model, error);
}

sb_status sb_model_add_weights(sb_model *model, uint64_t shard_bytes, sb_cache *cache,
                               sb_error *error) {
    if (shard_bytes == 0)
        return SB_FAIL(error, SB_INVALID_ARGUMENT, SB_FIELD(NULL, "shard_size"),
                       "expected at least one byte");
    model->shard_bytes = shard_bytes < MOST_FILE_BYTES ? shard_bytes : MOST_FILE_BYTES;
    sb_file_options options = SB_FILE_OPTIONS;
    options.dtype = sb_dtypes[model->dtype].name;
    options.cache = cache;
    sb_split *split;
    SB_TRY(sb_split_create(&split, model->plan, model->shard_bytes, &options, error));
    sb_status status = sb_model_add_split(model, split, error);
    sb_split_free(split);
    for (size_t i = 0; i < model->file_count && status == SB_OK; i++)
        if (sb_file_size(model->files[i].file) > MOST_FILE_BYTES)
            status = blame_largest_tensor(model->plan, model->dtype, error);
    return status;
}

sb_status sb_model_check_new(const sb_model *model, sb_error *error) {
    const sb_plan *plan = model->plan;
    if (model->dtype != plan->dtype)
        SB_TRY(sb_plan_check_dtype(plan, plan->entries, plan->saved_count, model->dtype, error));
    const sb_model_file *config = sb_model_find(model, CONFIG);
    return config ? sb_config_check(&config->file->header, plan, FILE_PATH(CONFIG), error) : SB_OK;
}

const char *sb_model_missing(const sb_model *model) {
    const sb_model_file *config = sb_model_find(model, CONFIG);
    if (!config)
        return "from_pretrained needs a config.json, and the model has none";
    for (size_t i = 0; i < model->file_count; i++)
        if (fnmatch("@(tokenizer.json|tekken.json|vocab*|*.model|*.model.v*|*.spm|*.tiktoken)",
                    model->files[i].name, FNM_EXTMATCH) == 0)
            return NULL;
    return sb_config_has_vocabulary(&config->file->header)
               ? "the model has no tokenizer.json or other vocabulary, so AutoTokenizer may encode "
                 "all text as nothing"
               : NULL;
}

sb_status sb_model_check_seed(const sb_model *model, uint64_t seed, sb_error *error) {
    for (size_t i = 0; i < model->file_count; i++)
        SB_TRY(sb_file_check_seed(model->files[i].file, seed, error));
    return SB_OK;
}

void sb_model_clear(sb_model *model) {
    for (size_t i = 0; i < model->file_count; i++) {
        free(model->files[i].name);
        sb_file_free(model->files[i].file);
    }
    free(model->files);
    sb_plan_free(model->plan);
    *model = (sb_model){0};
}

uint64_t sb_model_footprint(const sb_model *model) {
    uint64_t bytes = model->plan ? sb_plan_footprint(model->plan) : 0;
    for (size_t i = 0; i < model->file_count; i++)
        bytes += sb_file_footprint(model->files[i].file);
    return bytes;
}
