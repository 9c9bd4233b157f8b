/* Divides a plan between safetensors files, and writes their index. docs/spec/files.md has the
 * rule. */
#include "api/file/file.h"
#include "api/file/safetensors.h"
#include "api/json/write.h"
#include "support/numerics.h"
#include "support/threads.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The most that a header spends beside the texts that allowance measures, digests included. */
enum { BYTES_PER_FILE = 256, BYTES_PER_TENSOR = 128, BYTES_PER_CORNER_AXIS = 21 };

enum { HEADER_LIMIT = 25000000 }; /* of the Hub client's metadata call */

enum { MOST_SOURCE_BYTES = 1 << 30 }; /* every file may repeat them all */

typedef struct piece {
    size_t first, count; /* of the selection's entries */
    uint64_t data_bytes;
} piece;

struct sb_split {
    sb_selection whole;
    sb_seed_need seed_need; /* which each file takes over, so that none is written in vain */
    piece *pieces;
    size_t piece_count;
    uint64_t data_bytes;
};

typedef struct source_note {
    uint64_t allowance;    /* 0 until it is known */
    const piece *last_use; /* which has counted it */
} source_note;

typedef struct division {
    const sb_plan *plan;
    sb_text line, quoted;
    source_note *notes; /* for each entry of the plan */
} division;

/* What a tensor adds to a header at most, wherever its data lies. */
static uint64_t allowance(division *d, const sb_entry *entry) {
    d->line.length = d->quoted.length = 0;
    sb_entry_write(&d->line, d->plan, entry);
    sb_text_json_string(&d->quoted, d->line.failed ? "" : d->line.data);
    sb_text_json_string(&d->quoted, entry->name);
    sb_text_integers(&d->quoted, entry->tensor.shape, entry->tensor.rank, ",");
    return d->quoted.length + BYTES_PER_TENSOR;
}

/* The same for those of its sources that a file does not have yet. */
// NOLINTNEXTLINE(misc-no-recursion): the depth of views is limited
static uint64_t new_sources(division *d, const sb_entry *entry, const piece *file) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < entry->viewed_count; i++) {
        const sb_entry *source = &d->plan->entries[entry->sources[i]];
        source_note *note = &d->notes[entry->sources[i]];
        if (note->last_use == file)
            continue;
        *note = (source_note){note->allowance ? note->allowance : allowance(d, source), file};
        bytes += note->allowance + new_sources(d, source, file);
    }
    return bytes;
}

static sb_status assign(sb_split *split, division *d, uint64_t most_bytes, sb_error *error) {
    const sb_selection *whole = &split->whole;
    piece *last = split->pieces;
    uint64_t header = BYTES_PER_FILE;
    uint64_t source_bytes = 0;
    for (size_t i = 0; i < whole->count; i++) {
        const sb_entry *entry = &whole->entries[i];
        uint64_t data = entry->element_count * sb_dtypes[sb_entry_dtype(entry, whole->dtype)].size;
        uint64_t own = allowance(d, entry);
        if (whole->kept && whole->kept[i].corner)
            own += BYTES_PER_CORNER_AXIS * entry->tensor.rank;
        uint64_t sources = new_sources(d, entry, last);
        header += own + sources;
        if (last->count &&
            (header >= HEADER_LIMIT || header + last->data_bytes + data > most_bytes)) {
            *++last = (piece){.first = i};
            sources = new_sources(d, entry, last);
            header = BYTES_PER_FILE + own + sources;
        }
        last->count++;
        last->data_bytes += data;
        split->data_bytes += data;
        source_bytes += sources;
        if (source_bytes > MOST_SOURCE_BYTES)
            return SB_FAIL(error, SB_TOO_LARGE, NULL,
                           "the files would repeat too many sources in their metadata; the limit "
                           "is 1 GiB, so make them larger");
        SB_TRY(sb_poll(error));
    }
    split->piece_count = (size_t)(last - split->pieces) + 1;
    return d->line.failed || d->quoted.failed ? SB_FAIL_MEMORY(error) : SB_OK;
}

static sb_status divide(sb_split *split, uint64_t most_bytes, sb_error *error) {
    division d = {.plan = split->whole.plan};
    d.notes = calloc(d.plan->entry_count + 1, sizeof *d.notes);
    split->pieces = calloc(split->whole.count + 1, sizeof *split->pieces);
    sb_status status =
        d.notes && split->pieces ? assign(split, &d, most_bytes, error) : SB_FAIL_MEMORY(error);
    free(d.notes);
    free(d.line.data);
    free(d.quoted.data);
    return status;
}

sb_status sb_split_selection(sb_split **out, const sb_selection *whole, uint64_t most_bytes,
                             sb_error *error) {
    *out = NULL;
    if (!sb_selection_is_safetensors(whole))
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "only safetensors can be split into files");
    sb_split *split = calloc(1, sizeof *split);
    if (!split)
        return SB_FAIL_MEMORY(error);
    split->whole = *whole;
    sb_numerics saved = sb_numerics_enter();
    sb_status status = sb_selection_seed_need(&split->seed_need, whole, error);
    if (status == SB_OK)
        status = divide(split, most_bytes, error);
    sb_numerics_leave(saved);
    if (status == SB_OK)
        *out = split;
    else
        sb_split_free(split);
    return status;
}

sb_status sb_split_create(sb_split **out, const sb_plan *plan, uint64_t most_bytes,
                          const sb_file_options *options, sb_error *error) {
    *out = NULL;
    if (options && (options->tensor || options->slice))
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "only a whole plan can be split into files, not one tensor or a slice");
    sb_selection whole;
    SB_TRY(sb_select(&whole, plan, options, error));
    return sb_split_selection(out, &whole, most_bytes, error);
}

void sb_split_free(sb_split *split) {
    if (split)
        free(split->pieces);
    free(split);
}

sb_status sb_split_check_seed(const sb_split *split, uint64_t seed, sb_error *error) {
    return sb_seed_need_check(&split->seed_need, seed, error);
}

size_t sb_split_count(const sb_split *split) {
    return split->piece_count + (split->piece_count > 1);
}

void sb_split_query(sb_split_info *out, size_t size, const sb_split *split, size_t index) {
    sb_split_info info = {.name = SB_INDEX_NAME, .is_index = true};
    if (index < split->piece_count)
        info =
            (sb_split_info){.name = SB_WHOLE_NAME, .data_bytes = split->pieces[index].data_bytes};
    if (!info.is_index && split->piece_count > 1)
        (void)snprintf(info.name, sizeof info.name, "model-%05zu-of-%05zu.safetensors", index + 1,
                       split->piece_count);
    memcpy(out, &info, sb_least(size, sizeof info));
}

sb_status sb_split_find(size_t *out, const sb_split *split, const char *name, sb_error *error) {
    const char *cursor = name;
    uint64_t number = sb_split_count(split); /* the only file, or the index */
    if (sb_text_skip(&cursor, "model-"))
        sb_text_read_integer(&number, &cursor);
    if (number - 1 >= sb_split_count(split) ||
        strcmp(sb_split_describe(split, number - 1).name, name) != 0)
        return SB_FAIL(error, SB_NOT_FOUND, NULL, "the model has no file \"%s\"", SB_SHOW(name));
    *out = number - 1;
    return SB_OK;
}

static sb_selection selection_of(const sb_split *split, size_t index) {
    sb_selection some = split->whole;
    some.entries += split->pieces[index].first;
    if (some.kept)
        some.kept += split->pieces[index].first;
    some.count = split->pieces[index].count;
    return some;
}

static sb_status write_ids(sb_text *text, const sb_split *split, sb_error *error) {
    for (size_t i = 0; i < split->piece_count; i++) {
        char id[SB_ID_SIZE];
        sb_selection some = selection_of(split, i);
        SB_TRY(sb_selection_id(id, &some, error));
        sb_put_line(text);
        sb_put_string(text, sb_split_describe(split, i).name, id);
    }
    return SB_OK;
}

static sb_status write_weight_map(sb_text *text, const sb_split *split, sb_error *error) {
    for (size_t i = 0; i < split->piece_count; i++) {
        const piece *p = &split->pieces[i];
        sb_split_info info = sb_split_describe(split, i);
        for (size_t entry = p->first; entry < p->first + p->count; entry++) {
            SB_TRY(sb_poll(error));
            sb_put_line(text);
            sb_put_string(text, split->whole.entries[entry].name, info.name);
        }
    }
    return SB_OK;
}

/* The index is a file that is all header. */
static sb_status write_index(sb_file *file, const sb_split *split, sb_error *error) {
    sb_text *text = &file->header;
    sb_put_open(text, NULL, '{');
    sb_put_open(text, "metadata", '{');
    sb_put_integer(text, "total_size", split->data_bytes);
    sb_put_close(text, '}');
    sb_put_open(text, "seedbed", '{');
    sb_file_put_seed(file, "seed");
    sb_put_open(text, "ids", '{');
    SB_TRY(write_ids(text, split, error));
    sb_text_add(text, "\n}}");
    sb_put_open(text, "weight_map", '{');
    SB_TRY(write_weight_map(text, split, error));
    sb_text_add(text, "\n}}\n");
    return sb_file_finish_text(file, "json", error);
}

static sb_status open_index(sb_file **out, const sb_split *split, sb_error *error) {
    *out = calloc(1, sizeof **out);
    sb_status status = *out ? write_index(*out, split, error) : SB_FAIL_MEMORY(error);
    if (status != SB_OK) {
        sb_file_free(*out);
        *out = NULL;
    }
    return status;
}

sb_status sb_split_open(sb_file **out, const sb_split *split, size_t index, sb_error *error) {
    if (index < split->piece_count) {
        sb_selection some = selection_of(split, index);
        SB_TRY(sb_file_open_selection(out, &some, error));
    } else {
        SB_TRY(open_index(out, split, error));
    }
    (*out)->seed_need = split->seed_need;
    return SB_OK;
}

bool sb_names_weights(const char *path, sb_weights_names set) {
    static const char *const PATTERNS[][20] = {
        [SB_SPLIT_WEIGHTS] = {SB_WHOLE_NAME, SB_INDEX_NAME, "model-[0-9]*-of-[0-9]*.safetensors"},
        [SB_LOADED_WEIGHTS] = {"model-*-of-*.safetensors", "pytorch_model*.bin",
                               "pytorch_model.bin.index.json"},
        [SB_ANY_WEIGHTS] = {"*.bin", "*.ckpt", "*.ckpt.*", "*.gguf", "*.h5", "*.index.json",
                            "*.keras", "*.mlmodel", "*.msgpack", "*.npz", "*.onnx", "*.onnx_data",
                            "*.ot", "*.pb", "*.pt", "*.pth", "*.tflite", "*.safetensors"}};
    for (size_t each = 0; each <= set; each++)
        for (const char *const *pattern = PATTERNS[each]; *pattern; pattern++)
            if (fnmatch(*pattern, path, FNM_PATHNAME | FNM_LEADING_DIR | FNM_CASEFOLD) == 0)
                return true;
    return false;
}
