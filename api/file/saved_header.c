/* The one reader of safetensors headers. */
#include "api/file/safetensors.h"
#include "api/json/json.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LENGTH_BYTES = sizeof(uint64_t) };

static sb_status refuse_start(const char *start, size_t length, sb_error *error) {
    const char *kind = start[LENGTH_BYTES] == '{' ? NULL : sb_foreign_format(start, length);
    sb_error_set(error, SB_INVALID_FILE, NULL, "not a safetensors file%s",
                 length ? "" : ": it is empty");
    if (kind)
        sb_error_add(error, ", but %s", kind);
    return SB_INVALID_FILE;
}

static sb_status read_bytes(sb_saved_file *file, sb_arena *arena, sb_error *error) {
    char start[LENGTH_BYTES + 2] = "";
    size_t start_length = LENGTH_BYTES + 1;
    uint64_t length;
    SB_TRY(sb_saved_file_read_some(start, &start_length, file, 0, error));
    memcpy(&length, start, sizeof length);
    char first = start[LENGTH_BYTES];
    if (length == 0 || length >> 32 || !first || !strchr("{ \t\r\n", first))
        return refuse_start(start, start_length, error);
    if (length > SB_LONGEST_SAFETENSORS_HEADER)
        return SB_FAIL(error, SB_INVALID_FILE, NULL,
                       "the header claims %" PRIu64 " bytes, and the format allows %d", length,
                       SB_LONGEST_SAFETENSORS_HEADER);

    file->size = file->header_length = LENGTH_BYTES + length;
    char *header = sb_arena_array(arena, file->header_length + 1, 1);
    if (!header)
        return SB_FAIL_MEMORY(error);
    file->header = memcpy(header, start, start_length);
    size_t rest = file->header_length - start_length;
    SB_TRY(sb_saved_file_read_some(header + start_length, &rest, file, start_length, error));
    if (start_length + rest < file->header_length)
        return SB_FAIL(error, SB_MISMATCH, NULL, "the file ends inside its header, after %zu bytes",
                       start_length + rest);
    if (strlen(header + LENGTH_BYTES) < length)
        return SB_FAIL(error, SB_INVALID_FILE, NULL, "the header has a NUL at byte %zu",
                       LENGTH_BYTES + strlen(header + LENGTH_BYTES));
    return SB_OK;
}

/* Loaders refuse 2.0 and 8e0 in a shape or an offset. */
static sb_status read_integers(uint64_t *out, size_t *count, const sb_json *list, size_t most,
                               sb_error *error) {
    SB_TRY(sb_json_wholes(out, count, list, most, error));
    SB_JSON_EACH (each, list)
        if (!sb_json_is_digits(&each))
            return SB_FAIL(error, SB_INVALID_FILE, &each.path, "expected a plain integer");
    return SB_OK;
}

static sb_status read_metadata(sb_saved_file *file, const sb_json *metadata, sb_arena *arena,
                               sb_error *error) {
    const struct {
        const char *key;
        const char **value;
    } ours[] = {{SB_METADATA_PLAN, &file->metadata.plan},
                {SB_METADATA_SEED, &file->metadata.seed},
                {SB_METADATA_SLICE, &file->metadata.slice},
                {SB_METADATA_KEPT, &file->metadata.kept}};
    if (sb_json_type_of(metadata) != SB_JSON_OBJECT && sb_json_type_of(metadata) != SB_JSON_NULL)
        return SB_JSON_EXPECTED(metadata, "an object", error);
    SB_JSON_EACH (each, metadata) {
        sb_json member = sb_json_named(&each);
        const char *text;
        SB_TRY(sb_json_string(&text, &member, error));
        size_t row = sb_names_find(SB_NAMES(ours), member.path.key);
        if (row < SB_COUNT(ours) && !(*ours[row].value = sb_arena_string(arena, text)))
            return SB_FAIL_MEMORY(error);
    }
    return SB_OK;
}

static sb_status read_dtype(sb_dtype *out, const sb_json *dtype, sb_error *error) {
    const char *name;
    SB_TRY(sb_json_string(&name, dtype, error));
    for (*out = 0; *out < SB_DTYPE_COUNT; ++*out)
        if (strcmp(sb_dtypes[*out].safetensors, name) == 0)
            return SB_OK;
    return SB_FAIL(error, SB_INVALID_FILE, &dtype->path, "unknown dtype \"%s\"", SB_SHOW(name));
}

static sb_status read_shape(sb_saved_tensor *tensor, const sb_json *given, sb_arena *arena,
                            sb_error *error) {
    SB_TRY(sb_json_array(&tensor->rank, given, SIZE_MAX, error));
    uint64_t *shape = sb_arena_array(arena, tensor->rank, sizeof *shape);
    if (!shape)
        return SB_FAIL_MEMORY(error);
    SB_TRY(read_integers(shape, &tensor->rank, given, SIZE_MAX, error));
    tensor->shape = shape;
    tensor->element_count = 1;
    uint64_t bits = 0;
    bool overflows = false;
    for (size_t axis = 0; axis < tensor->rank; axis++)
        overflows |=
            __builtin_mul_overflow(tensor->element_count, shape[axis], &tensor->element_count);
    if (overflows ||
        __builtin_mul_overflow(tensor->element_count, sb_dtypes[tensor->dtype].bits, &bits))
        return SB_FAIL(error, SB_INVALID_FILE, &given->path, "too many elements");
    if (bits % 8)
        return SB_FAIL(error, SB_INVALID_FILE, &given->path, "its elements end inside a byte");
    tensor->byte_count = bits / 8;
    return SB_OK;
}

static sb_status read_tensor(sb_saved_tensor *tensor, const sb_json *given, sb_arena *arena,
                             sb_error *error) {
    enum { DTYPE, SHAPE, OFFSETS, KEY_COUNT };
    static const char *const KEYS[KEY_COUNT] = {"dtype", "shape", "data_offsets"};
    sb_json members[KEY_COUNT];
    if (sb_json_type_of(given) != SB_JSON_OBJECT)
        return SB_JSON_EXPECTED(given, "an object", error);
    for (size_t i = 0; i < KEY_COUNT; i++)
        members[i] = (sb_json){NULL, {&given->path, KEYS[i], 0}};
    SB_JSON_EACH (each, given) { /* other keys are allowed */
        sb_json member = sb_json_named(&each);
        size_t i = sb_names_find(SB_NAMES(KEYS), member.path.key);
        if (i < KEY_COUNT && members[i].item)
            return SB_FAIL(error, SB_INVALID_FILE, &member.path, "the key is repeated");
        if (i < KEY_COUNT)
            members[i] = member;
    }

    uint64_t offsets[2];
    size_t count;
    SB_TRY(read_dtype(&tensor->dtype, &members[DTYPE], error));
    SB_TRY(read_shape(tensor, &members[SHAPE], arena, error));
    SB_TRY(read_integers(offsets, &count, &members[OFFSETS], SB_COUNT(offsets), error));
    if (count != SB_COUNT(offsets))
        return SB_JSON_EXPECTED(&members[OFFSETS], "a start and an end", error);
    if (offsets[0] + tensor->byte_count != offsets[1])
        return SB_FAIL(error, SB_MISMATCH, &members[OFFSETS].path,
                       "%" PRIu64 " to %" PRIu64 ", but its dtype and shape take %" PRIu64 " bytes",
                       offsets[0], offsets[1], tensor->byte_count);
    tensor->byte_offset = tensor->file->header_length + offsets[0];
    tensor->name = sb_arena_string(arena, given->path.key);
    return tensor->name ? SB_OK : SB_FAIL_MEMORY(error);
}

static int compare_places(const void *left, const void *right) {
    const sb_saved_tensor *a = left;
    const sb_saved_tensor *b = right;
    if (a->byte_offset != b->byte_offset)
        return a->byte_offset < b->byte_offset ? -1 : 1;
    if (a->byte_count != b->byte_count)
        return a->byte_count < b->byte_count ? -1 : 1;
    return strcmp(a->name, b->name);
}

static sb_status arrange(sb_saved_file *file, sb_error *error) {
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, compare_places);
    for (const sb_saved_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++) {
        if (t->byte_offset < file->size)
            return SB_FAIL(error, SB_MISMATCH, NULL, "tensors \"%s\" and \"%s\" overlap",
                           SB_SHOW(t[-1].name), SB_SHOW(t->name));
        if (t->byte_offset > file->size)
            return SB_FAIL(error, SB_MISMATCH, NULL,
                           "%" PRIu64 " bytes before tensor \"%s\" belong to no tensor",
                           t->byte_offset - file->size, SB_SHOW(t->name));
        file->size += t->byte_count;
    }
    return SB_OK;
}

static sb_status read_members(sb_saved_file *file, const sb_json *header, sb_arena *arena,
                              sb_error *error) {
    if (sb_json_type_of(header) != SB_JSON_OBJECT)
        return SB_JSON_EXPECTED(header, "an object", error);
    size_t count = sb_json_length(header);
    file->tensors = sb_arena_array(arena, count, sizeof *file->tensors);
    if (!file->tensors)
        return SB_FAIL_MEMORY(error);
    SB_JSON_EACH (each, header) {
        sb_json member = sb_json_named(&each);
        sb_saved_tensor *tensor = &file->tensors[file->tensor_count];
        if (strcmp(member.path.key, "__metadata__") == 0) {
            SB_TRY(read_metadata(file, &member, arena, error));
        } else {
            tensor->file = file;
            SB_TRY(read_tensor(tensor, &member, arena, error));
            file->tensor_count++;
        }
    }
    if (count > file->tensor_count + 1)
        return SB_FAIL(error, SB_INVALID_FILE, NULL, "__metadata__ is repeated");
    return arrange(file, error);
}

sb_status sb_saved_file_load(sb_saved_file *file, sb_arena *arena, sb_error *error) {
    SB_TRY(read_bytes(file, arena, error));
    const char *json = file->header + LENGTH_BYTES;
    if (json[strspn(json, " \t\r\n")] == '\0')
        return SB_FAIL(error, SB_INVALID_FILE, NULL, "the header is blank");
    sb_json header;
    sb_status status = sb_json_parse(&header, json, file->header_length - LENGTH_BYTES, error);
    if (status == SB_OK)
        status = read_members(file, &header, arena, error);
    sb_json_free(&header);
    SB_TRY(sb_blame_content(status, "damaged header", error));
    return file->is_pipe ? SB_OK : sb_saved_file_check_end(file, error);
}
