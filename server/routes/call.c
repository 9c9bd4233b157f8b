/* From a call's body and parameters to its plan or model, file and seed. */
#include "api/file/file.h"
#include "api/plan/id.h"
#include "server/hub/history.h"
#include "server/routes/handlers.h"
#include "server/store/item.h"
#include "support/inline.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Bodies ---- */

static sb_status load_layout(sb_model *out, const void *source, sb_error *error) {
    const sb_text *body = &((const sb_call *)source)->request->body;
    sb_status status = sb_plan_parse(&out->plan, body->data, body->length, error);
    /* No body, a file's name, or a form without its header. */
    if (status == SB_INVALID_JSON &&
        (body->length == 0 || !strchr(body->data, '{') || *body->data == '-'))
        sb_error_add(error, " (the body must be the layout itself, as from curl -d @FILE)");
    return status;
}

static sb_status load_model(sb_model *out, const void *source, sb_error *error) {
    const sb_call *call = source;
    const sb_text *body = &call->request->body;
    sb_status status = sb_model_parse(out, body->data, body->length, call->service->cache, error);
    if (status == SB_INVALID_JSON)
        sb_error_add(error, " (the body must be as \"seedbed publish --json\" prints it)");
    return status == SB_OK ? sb_model_check_new(out, error) : status;
}

/* A body's key is a hash of it, and of what it is read as. */
static sb_status lease_body(sb_call *call, sb_loader *load, sb_error *error) {
    enum { STEP_BYTES = 256 << 10 };
    const sb_text *body = &call->request->body;
    struct sha256_ctx hash;
    sha256_init(&hash);
    for (size_t at = 0; at < body->length; at += STEP_BYTES) {
        SB_TRY(sb_poll(error));
        sha256_update(&hash, sb_least(STEP_BYTES, body->length - at), (uint8_t *)body->data + at);
    }
    char key[SB_ID_SIZE];
    sb_id_finish(key, hash, load == load_model ? "\1" : "\2", 1);
    return sb_lease_take(&call->lease, call->service->plans, key, load, call, error);
}

sb_status sb_call_lease_body(sb_call *call, sb_error *error) {
    return lease_body(call, load_layout, error);
}

sb_status sb_call_lease_model_body(sb_call *call, sb_error *error) {
    return lease_body(call, load_model, error);
}

/* ---- Stored items ---- */

typedef struct stored {
    const sb_item *item;
    const char *model_name; /* of an edition */
    sb_cache *cache;
} stored;

static sb_status load_item(sb_model *out, const void *source, sb_error *error) {
    const stored *from = source;
    SB_TRY(sb_expect_memory(from->item->kind == SB_FILES ? 0 : from->item->size, error));
    sb_work_rest();
    return sb_item_load(out, from->item, from->model_name, from->cache, error);
}

/* The text becomes the one file of a model, so that its readers share a copy. */
static sb_status load_text(sb_model *out, const void *source, sb_error *error) {
    const sb_item *item = ((const stored *)source)->item;
    sb_text text = {0};
    SB_TRY(sb_expect_memory(item->size, error));
    sb_work_rest();
    sb_status status = sb_item_read(&text, item, NULL, error);
    if (status == SB_OK)
        status = sb_model_add(out, "plan", text.data, text.length, error);
    free(text.data);
    return status;
}

/* An item is checked against its kind and its model's name too, so those are part of its key. */
static sb_status lease_item(sb_call *call, const sb_item *item, const char *model_name,
                            sb_loader *load, sb_error *error) {
    char what[64];
    char key[SB_ID_SIZE];
    if (item->kind == SB_PLANS && load == load_item) { /* what most small requests ask for */
        memcpy(key, item->id, sizeof key);
    } else {
        (void)snprintf(what, sizeof what, "%d %d %s", (int)item->kind, load == load_text, item->id);
        sb_model_id(key, what, model_name ? model_name : "");
    }
    return sb_lease_take(&call->lease, call->service->plans, key, load,
                         &(stored){item, model_name, call->service->cache}, error);
}

/* The store is asked even if the item is cached, since another daemon may have removed it. */
static sb_status lease_by_id(sb_call *call, sb_item_kind kind, sb_loader *load, sb_error *error) {
    sb_item item;
    SB_TRY(sb_store_find(&item, &call->service->store, kind, call->parameters[SB_URL_ID], error));
    return lease_item(call, &item, NULL, load, error);
}

sb_status sb_call_lease_stored_plan(sb_call *call, sb_error *error) {
    uint64_t now = sb_now();
    if (sb_lease_take_fresh(&call->lease, call->service->plans, call->parameters[SB_URL_ID], now))
        return SB_OK;
    SB_TRY(lease_by_id(call, SB_PLANS, load_item, error));
    sb_lease_keep_fresh(&call->lease, now + SB_PLAN_FRESH_TIME);
    return SB_OK;
}

sb_status sb_call_lease_stored_file(sb_call *call, sb_error *error) {
    return lease_by_id(call, SB_FILES, load_item, error);
}

sb_status sb_call_lease_plan_text(sb_call *call, sb_error *error) {
    SB_TRY(lease_by_id(call, SB_PLANS, load_text, error));
    call->lease.file = call->lease.model->files->file;
    return SB_OK;
}

sb_status sb_call_lease_model(sb_call *call, sb_error *error) {
    const char *name = call->parameters[SB_URL_MODEL];
    const char *asked =
        call->parameters[SB_URL_REVISION] ? call->parameters[SB_URL_REVISION] : "main";
    sb_revision revision = sb_revision_read(asked);
    sb_item edition;
    call->missing = "RepoNotFound";
    SB_TRY(sb_history_find(&edition, &call->service->store, name, revision.edition, error));
    if (!*edition.id) {
        call->missing = "RevisionNotFound";
        return SB_FAIL(error, SB_NOT_FOUND, NULL,
                       "the model \"%s\" has no revision \"%s\"; give main, seed-N for any seed N "
                       "from 0 to 2^64-1, or one of its commits",
                       SB_SHOW(name), SB_SHOW(asked));
    }
    SB_TRY(lease_item(call, &edition, name, load_item, error));
    call->seed = revision.has_seed ? revision.seed : sb_plan_describe(call->lease.plan).seed;
    SB_TRY(sb_model_check_seed(call->lease.model, call->seed, error));
    sb_commit_write(call->commit, edition.id, call->seed);
    return SB_OK;
}

/* ---- Files ---- */

sb_status sb_call_open_file(sb_call *call, sb_error *error) {
    call->seed = sb_plan_describe(call->lease.plan).seed;
    if (call->parameters[SB_URL_SEED])
        SB_TRY(sb_seed_parse(&call->seed, call->parameters[SB_URL_SEED], error));
    sb_file_options options = SB_FILE_OPTIONS;
    options.format = call->parameters[SB_URL_FORMAT];
    options.dtype = call->parameters[SB_URL_DTYPE];
    options.tensor = call->parameters[SB_URL_TENSOR];
    options.slice = call->parameters[SB_URL_SLICE];
    SB_TRY(sb_lease_open_file(&call->lease, options, error));
    return sb_file_check_seed(call->lease.file, call->seed, error);
}

sb_status sb_call_check_matrices(sb_matrix_footprint *out, const sb_call *call,
                                 const sb_range *range, sb_error *error) {
    *out = sb_file_matrix_footprint(range->file, range->byte_offset, range->length);
    if (out->bytes <= call->service->options.cache_bytes)
        return SB_OK;
    return SB_FAIL(error, SB_TOO_LARGE, NULL,
                   "the orthogonal tensor \"%s\" takes %" PRIu64
                   " bytes of memory to make, and --cache-size is %" PRIu64,
                   SB_SHOW(out->tensor), out->bytes, call->service->options.cache_bytes);
}
