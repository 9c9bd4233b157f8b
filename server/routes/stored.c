/* The routes of the store: plans and files. */
#include "server/routes/handlers.h"

#include <stdlib.h>

static void put_item(sb_text *text, const sb_item *item) {
    sb_put_string(text, "id", item->id);
    if (item->kind == SB_FILES) {
        sb_put_string(text, "path", item->path);
        sb_put_integer(text, "bytes", item->size);
    }
}

static void list_item(void *text, const sb_item *item) {
    sb_put_open(text, NULL, '{');
    put_item(text, item);
    sb_put_close(text, '}');
}

static sb_status list(sb_response *response, const sb_call *call, sb_item_kind kind,
                      sb_error *error) {
    sb_text *text = sb_response_object(response, 200);
    sb_put_open(text, kind == SB_PLANS ? "plans" : "files", '[');
    SB_TRY(sb_store_each(&call->service->store, kind, list_item, text, error));
    sb_put_close(text, ']');
    sb_response_end(response);
    return SB_OK;
}

static sb_status remove_item(sb_response *response, const sb_call *call, sb_item_kind kind,
                             sb_error *error) {
    sb_item item;
    SB_TRY(sb_store_find(&item, &call->service->store, kind, call->parameters[SB_URL_ID], error));
    response->status = 204;
    return sb_store_remove(&call->service->store, &item, NULL, error);
}

void sb_describe_created(sb_response *response, const sb_call *call, const sb_item *item) {
    put_item(sb_response_object(response, 201), item);
    sb_response_header(response, "Location", "%s/%s", call->request->path, item->id);
}

sb_status sb_post_plan(sb_response *response, sb_call *call, sb_error *error) {
    char *text;
    char id[SB_ID_SIZE];
    const sb_cancel *cancel = &call->request->client_gone;
    SB_TRY(sb_call_lease_body(call, error));
    SB_TRY(sb_lease_wait_to_write(&call->lease, error));
    SB_TRY(sb_plan_text(&text, id, call->lease.plan, error));
    sb_work_rest();
    sb_item item;
    sb_store_locate(&item, &call->service->store, SB_PLANS, id);
    sb_content content = sb_content_of_text(text);
    /* A plan spells out what its layout left implicit, and has to be read back. */
    sb_status status =
        content.size <= SB_MOST_LAYOUT_BYTES
            ? sb_store_put(&item, &call->service->store, &content, cancel, error)
            : SB_FAIL(error, SB_TOO_LARGE, NULL, "the plan's text is too long; the limit is %d MiB",
                      SB_MOST_LAYOUT_BYTES >> 20);
    free(text);
    SB_TRY(status);
    sb_describe_created(response, call, &item);
    sb_plan_info info = sb_plan_describe(call->lease.plan);
    sb_put_integer(&response->text, "tensors", info.tensor_count);
    sb_put_integer(&response->text, "elements", info.element_count);
    sb_put_integer(&response->text, "data_bytes", info.byte_count);
    sb_response_end(response);
    return SB_OK;
}

sb_status sb_list_plans(sb_response *response, sb_call *call, sb_error *error) {
    return list(response, call, SB_PLANS, error);
}

sb_status sb_get_plan(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_lease_plan_text(call, error));
    sb_response_json(response, 200);
    response->length = sb_file_size(call->lease.file);
    return sb_call_send_body(response, call, error);
}

sb_status sb_delete_plan(sb_response *response, sb_call *call, sb_error *error) {
    sb_status status = remove_item(response, call, SB_PLANS, error);
    sb_sleep(SB_PLAN_FRESH_TIME);
    return status;
}

sb_status sb_list_files(sb_response *response, sb_call *call, sb_error *error) {
    return list(response, call, SB_FILES, error);
}

/* It is made again, which is about as fast as reading it, and right whatever the disk holds. */
sb_status sb_get_file(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_lease_stored_file(call, error));
    SB_TRY(sb_call_open_file(call, error));
    return sb_call_send_file(response, call, sb_file_format(call->lease.file), error);
}

sb_status sb_delete_file(sb_response *response, sb_call *call, sb_error *error) {
    return remove_item(response, call, SB_FILES, error);
}
