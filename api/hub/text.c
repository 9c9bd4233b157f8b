/* A model as JSON: the body that publishes it, which is also what the store keeps. */
#include "api/hub/model.h"

#include "api/file/file.h"
#include "api/json/write.h"
#include "api/layout/layout.h"
#include "support/digest.h"
#include "support/numerics.h"

#include <stdlib.h>
#include <string.h>

static sb_status read_base64(sb_model *model, const char *name, const sb_json *value,
                             sb_error *error) {
    const char *text;
    SB_TRY(sb_json_string(&text, value, error));
    size_t length = BASE64_DECODE_LENGTH(strlen(text));
    uint8_t *bytes = malloc(length + 1);
    if (!bytes)
        return SB_FAIL_MEMORY(error);
    bool is_valid = sb_base64_decode(bytes, &length, text);
    sb_status status = is_valid ? sb_model_add(model, name, (const char *)bytes, length, error)
                                : SB_JSON_EXPECTED(value, "base64 with its padding", error);
    free(bytes);
    return status;
}

static sb_status read_extra(sb_model *model, const sb_json *value, sb_error *error) {
    const char *name = value->path.key;
    const char *text;
    if (sb_json_string(&text, value, NULL) == SB_OK)
        return sb_model_add(model, name, text, strlen(text), error);
    sb_json encoded = sb_json_member(value, "base64");
    if (!encoded.item || sb_json_size(value) != 2)
        return SB_JSON_EXPECTED(value, "the file's text in a string, or {\"base64\": \"...\"}",
                                error);
    return read_base64(model, name, &encoded, error);
}

static sb_status read_extras(sb_model *model, const sb_json *files, sb_error *error) {
    if (files->item && sb_json_type_of(files) != SB_JSON_OBJECT)
        return SB_JSON_EXPECTED(files, "an object such as {\"config.json\": \"...\"}", error);
    SB_JSON_EACH (member, files) {
        sb_json named = sb_json_named(&member);
        SB_TRY(read_extra(model, &named, error));
    }
    return SB_OK;
}

enum { LAYOUT, FILES, DTYPE, SHARD_SIZE, KEY_COUNT };

static const char *const KEYS[KEY_COUNT] = {
    [LAYOUT] = "layout", [FILES] = "files", [DTYPE] = "dtype", [SHARD_SIZE] = "shard_size"};

static sb_status read_model(sb_model *out, const sb_json *body, sb_cache *cache, sb_error *error) {
    if (sb_json_member(body, "tensors").item || sb_json_member(body, "layers").item)
        return SB_FAIL(error, SB_INVALID_LAYOUT, NULL,
                       "this is a bare layout; send {\"layout\": ..., \"files\": {...}}");
    sb_json given[KEY_COUNT];
    SB_TRY(sb_json_object(given, body, SB_NAMES(KEYS), error));
    const char *dtype = NULL;
    if (given[DTYPE].item)
        SB_TRY(sb_json_string(&dtype, &given[DTYPE], error));
    uint64_t shard_bytes = SB_DEFAULT_SHARD_BYTES;
    if (given[SHARD_SIZE].item && sb_json_whole(&shard_bytes, &given[SHARD_SIZE], NULL) != SB_OK)
        return SB_JSON_EXPECTED(&given[SHARD_SIZE], "a number of bytes, such as 5e9", error);
    SB_TRY(read_extras(out, &given[FILES], error));
    SB_TRY(sb_plan_read(&out->plan, &given[LAYOUT], error));
    SB_TRY(sb_model_set_dtype(out, dtype, error));
    /* A stored model must open whatever its dtype loses. A new one is checked afterwards. */
    sb_underflow usual = out->plan->underflow;
    out->plan->underflow = SB_UNDERFLOW_ANYWHERE;
    sb_status status = sb_model_add_weights(out, shard_bytes, cache, error);
    out->plan->underflow = usual;
    return status;
}

sb_status sb_model_parse(sb_model *out, const char *text, size_t length, sb_cache *cache,
                         sb_error *error) {
    sb_numerics saved = sb_numerics_enter();
    sb_json document;
    sb_status status = sb_json_parse(&document, text, length, error);
    if (status == SB_OK)
        status = read_model(out, &document, cache, error);
    sb_json_free(&document);
    sb_numerics_leave(saved);
    return status;
}

/* Whether a JSON string can hold it. */
static bool is_text(const sb_text *content) {
    const char *at = content->data;
    for (size_t length; *at && (length = sb_text_character_length(at));)
        at += length;
    return at == content->data + content->length;
}

static void write_extra(sb_text *text, const char *name, const sb_text *content) {
    sb_put_line(text);
    if (is_text(content)) {
        sb_put_string(text, name, content->data);
        return;
    }
    sb_put_open(text, name, '{');
    sb_put_json(text, "base64", "\"");
    size_t start = text->length;
    sb_text_repeat(text, '=', BASE64_ENCODE_RAW_LENGTH(content->length));
    if (!text->failed)
        base64_encode_raw(text->data + start, content->length, (const uint8_t *)content->data);
    sb_text_add(text, "\"}");
}

static void write_model(sb_text *text, const sb_model *model, const char *plan) {
    sb_put_open(text, NULL, '{');
    sb_put_string(text, KEYS[DTYPE], sb_dtypes[model->dtype].name);
    sb_put_integer(text, KEYS[SHARD_SIZE], model->shard_bytes);
    sb_put_open(text, KEYS[FILES], '{');
    for (const sb_model_file *row = model->files; row < model->files + model->file_count; row++)
        if (row->is_extra)
            write_extra(text, row->name, &row->file->header);
    sb_text_add(text, "\n}");
    sb_put_json(text, KEYS[LAYOUT], plan);
    sb_text_add(text, "}\n");
}

sb_status sb_model_text(char **out, const sb_model *model, sb_error *error) {
    *out = NULL;
    char *plan;
    SB_TRY(sb_model_check_seed(model, model->plan->seed, error)); /* which main would have */
    SB_TRY(sb_plan_text(&plan, NULL, model->plan, error));
    sb_text text = {0};
    write_model(&text, model, plan);
    free(plan);
    if (!text.failed && text.length <= SB_MOST_LAYOUT_BYTES) {
        *out = text.data;
        return SB_OK;
    }
    free(text.data);
    return text.failed ? SB_FAIL_MEMORY(error)
                       : SB_FAIL(error, SB_TOO_LARGE, NULL,
                                 "the plan and the extra files are too long; the limit is %d MiB",
                                 SB_MOST_LAYOUT_BYTES >> 20);
}

void sb_model_id(char out[SB_ID_SIZE], const char *name, const char *text) {
    struct sha256_ctx hash;
    sha256_init(&hash);
    if (name)
        sha256_update(&hash, strlen(name) + 1, (const uint8_t *)name);
    sb_id_finish(out, hash, text, strlen(text));
}
