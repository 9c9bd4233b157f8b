/* From a plan and options to a file's layout of bytes. */
#include "api/file/file.h"
#include "api/file/safetensors.h"
#include "api/shard/shard.h"
#include "support/names.h"
#include "support/threads.h"

#include <stdlib.h>
#include <string.h>

static const struct sb_format {
    const char *name;
    bool widest_first;
    sb_status (*write_header)(sb_file *file, const sb_file_origin *origin, sb_error *error);
} FORMATS[] = {
    {"safetensors", true, sb_safetensors_write_header},
    {"npy", false, sb_npy_write_header},
    {"raw", false, NULL},
};

sb_status sb_select(sb_selection *out, const sb_plan *plan, const sb_file_options *options,
                    sb_error *error) {
    static const sb_file_options DEFAULTS = SB_FILE_OPTIONS;
    options = options ? options : &DEFAULTS;
    if (options->version != 1)
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "unknown options version %u; start from SB_FILE_OPTIONS", options->version);
    size_t format = 0;
    if (options->format)
        SB_TRY(sb_names_choose(&format, SB_NAMES(FORMATS), options->format, "format",
                               SB_INVALID_ARGUMENT, SB_FIELD(NULL, "format"), error));
    sb_dtype dtype = plan->dtype;
    if (options->dtype)
        SB_TRY(sb_dtype_parse(&dtype, options->dtype, SB_INVALID_ARGUMENT, SB_FIELD(NULL, "dtype"),
                              error));
    size_t first = 0;
    if (options->tensor)
        SB_TRY(sb_tensor_find(&first, plan, options->tensor, error));
    size_t count = options->tensor ? 1 : plan->saved_count;
    if (dtype != plan->dtype)
        SB_TRY(sb_plan_check_dtype(plan, plan->entries + first, count, dtype, error));
    *out =
        (sb_selection){plan,           &FORMATS[format],       dtype, plan->entries + first, count,
                       options->slice, .cache = options->cache};
    return SB_OK;
}

bool sb_selection_is_safetensors(const sb_selection *chosen) { return chosen->format == FORMATS; }

sb_status sb_selection_seed_need(sb_seed_need *out, const sb_selection *chosen, sb_error *error) {
    *out = (sb_seed_need){0};
    for (size_t i = 0; i < chosen->count; i++)
        if (!chosen->kept || !sb_kept_is_whole(&chosen->kept[i]))
            SB_TRY(sb_seed_need_add(out, chosen->plan, &chosen->entries[i], error));
    return SB_OK;
}

static sb_status cut(sb_file *file, const sb_selection *chosen, sb_error *error) {
    const sb_path *path = SB_FIELD(NULL, "slice");
    if (chosen->count != 1)
        return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                       "a slice is of one tensor; name it with the tensor option");
    const sb_tensor *tensor = &chosen->entries->tensor;
    SB_TRY(sb_slice_parse(&file->slice, chosen->slice, tensor, SB_INVALID_ARGUMENT, path, error));
    file->is_sliced = file->slice.dropped != 0;
    for (size_t axis = 0; axis < tensor->rank; axis++)
        file->is_sliced |= sb_extent(file->slice.box[axis]) != tensor->shape[axis];
    return SB_OK;
}

static void add_section(sb_file *file, const sb_selection *chosen, size_t index, sb_dtype dtype) {
    sb_section *section = &file->sections[file->section_count++];
    const sb_kept *kept = chosen->kept && chosen->kept[index].is_kept ? &chosen->kept[index] : NULL;
    *section =
        (sb_section){&chosen->entries[index], dtype, file->size, sb_dtypes[dtype].size, kept};
    uint64_t shape[SB_MOST_AXES];
    for (size_t axis = sb_section_shape(shape, file, section); axis-- > 0;)
        section->byte_count *= shape[axis];
    file->size += section->byte_count;
}

static sb_status lay_out_data(sb_file *file, const sb_selection *chosen, sb_error *error) {
    file->sections = malloc((chosen->count + 1) * sizeof *file->sections);
    if (!file->sections)
        return SB_FAIL_MEMORY(error);
    file->section_count = 0;
    bool sorted = chosen->format->widest_first;
    for (size_t size = sorted ? SB_LARGEST_ELEMENT : 1; size > 0; size /= 2) {
        for (size_t i = 0; i < chosen->count; i++) {
            SB_TRY(sb_poll_at(i, error));
            sb_dtype dtype = sb_entry_dtype(&chosen->entries[i], chosen->dtype);
            if (!sorted || sb_dtypes[dtype].size == size)
                add_section(file, chosen, i, dtype);
        }
    }
    return SB_OK;
}

/* `plan` gets the plan's text, unless it is NULL. */
static sb_status identify(struct sha256_ctx *out, char **plan, const sb_selection *chosen,
                          const char *slice, sb_text *kept, sb_error *error) {
    const char *const pieces[] = {chosen->format->name, "\n", slice, "\n"};
    sha256_init(out);
    for (size_t i = 0; i < SB_COUNT(pieces); i++)
        sb_id_update(out, pieces[i], strlen(pieces[i]));
    SB_TRY(sb_plan_write(plan, out, chosen->plan, chosen->entries, chosen->count, chosen->dtype,
                         error));
    sb_kept_write(kept, chosen->kept, chosen->entries, chosen->count);
    if (kept->data)
        sb_id_update(out, kept->data, kept->length);
    return kept->failed ? SB_FAIL_MEMORY(error) : SB_OK;
}

sb_status sb_selection_id(char out[SB_ID_SIZE], const sb_selection *chosen, sb_error *error) {
    sb_file file;
    sb_text kept = {0};
    sb_status status = identify(&file.identity, NULL, chosen, "", &kept, error);
    if (status == SB_OK)
        sb_file_id(out, &file, 0);
    free(kept.data);
    return status;
}

static sb_status describe(sb_file *file, const sb_selection *chosen, sb_error *error) {
    char *plan = NULL;
    sb_text slice = {0};
    sb_text kept = {0};
    if (file->is_sliced)
        sb_slice_write(&slice, file->slice.box, file->slice.dropped, chosen->entries->tensor.rank);
    const char *sliced = slice.data ? slice.data : "";
    bool has_plan = sb_selection_is_safetensors(chosen);
    sb_status status = SB_OK;
    if (has_plan || !chosen->lacks_id)
        status = identify(&file->identity, has_plan ? &plan : NULL, chosen, sliced, &kept, error);
    sb_file_origin origin = {plan, sliced, kept.data ? kept.data : ""};
    if (status == SB_OK && chosen->format->write_header)
        status = chosen->format->write_header(file, &origin, error);
    if (status == SB_OK && (slice.failed || file->header.failed))
        status = SB_FAIL_MEMORY(error);
    file->size += file->header.length;
    free(plan);
    free(slice.data);
    free(kept.data);
    return status;
}

static sb_status find_cache(sb_file *file, sb_cache *shared, sb_error *error) {
    for (size_t i = 0; i < file->section_count; i++) {
        if (sb_has_orthogonal(&file->sections[i].entry->tensor)) {
            file->own_cache = shared ? NULL : sb_matrix_cache_create(SB_OWN_CACHE_BYTES, false);
            file->cache = shared ? shared : file->own_cache;
            return file->cache ? SB_OK : SB_FAIL_MEMORY(error);
        }
    }
    return SB_OK;
}

static sb_status build(sb_file *file, const sb_selection *chosen, sb_error *error) {
    SB_TRY(sb_kernel_choose(&file->kernel, error));
    SB_TRY(sb_selection_seed_need(&file->seed_need, chosen, error));
    if (chosen->slice)
        SB_TRY(cut(file, chosen, error));
    SB_TRY(lay_out_data(file, chosen, error));
    SB_TRY(find_cache(file, chosen->cache, error));
    file->plan_dtype = chosen->dtype;
    file->format = chosen->format->name;
    return describe(file, chosen, error);
}

sb_status sb_file_open_selection(sb_file **out, const sb_selection *chosen, sb_error *error) {
    *out = NULL;
    sb_file *file = calloc(1, sizeof *file);
    if (!file)
        return SB_FAIL_MEMORY(error);
    sb_status status = build(file, chosen, error);
    if (status == SB_OK)
        *out = file;
    else
        sb_file_free(file);
    return status;
}

sb_status sb_file_open(sb_file **out, const sb_plan *plan, const sb_file_options *options,
                       sb_error *error) {
    *out = NULL;
    sb_selection chosen;
    SB_TRY(sb_select(&chosen, plan, options, error));
    return sb_file_open_selection(out, &chosen, error);
}

sb_status sb_file_finish_text(sb_file *file, const char *format, sb_error *error) {
    if (file->header.failed)
        return SB_FAIL_MEMORY(error);
    file->format = format;
    file->size = file->header.length;
    sha256_init(&file->identity);
    sb_id_update(&file->identity, file->header.data, file->header.length);
    return SB_OK;
}

void sb_file_free(sb_file *file) {
    if (!file)
        return;
    sb_matrix_cache_free(file->own_cache);
    free(file->header.data);
    free(file->sections);
    free(file);
}

const char *sb_file_format(const sb_file *file) { return file->format; }

uint64_t sb_file_size(const sb_file *file) { return file->size; }

void sb_file_id(char out[SB_ID_SIZE], const sb_file *file, uint64_t seed) {
    sb_id_finish(out, file->identity, &seed, sizeof seed);
}
