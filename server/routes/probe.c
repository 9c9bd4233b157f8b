/* The routes that run a batch through a layout's layers. */
#include "seedbed_probe.h"
#include "server/routes/handlers.h"

#include <string.h>

/* A .npy file may follow the layout. JSON cannot hold its magic and then its version, which is a
   control character. */
static size_t layout_length(const sb_text *body) {
    static const char MAGIC[] = "\x93NUMPY";
    for (size_t from = 0; from < body->length;) {
        const char *found = memmem(body->data + from, body->length - from, MAGIC, strlen(MAGIC));
        if (!found)
            break;
        if ((unsigned char)found[strlen(MAGIC)] < '\t')
            return (size_t)(found - body->data);
        from = (size_t)(found - body->data) + 1;
    }
    return body->length;
}

/* Names the usual ways in which a batch is sent wrongly. `length` is the layout's. */
static sb_status check_batch(const sb_text *body, size_t length, sb_error *error) {
    static const char CURE[] =
        "send both as one stream: cat LAYOUT BATCH.npy | curl --data-binary @-";
    const char *fault = NULL;
    if (length == body->length)
        return SB_OK;
    if (!memchr(body->data + length, 0, body->length - length)) /* its version has one */
        fault = "the .npy batch has lost its zero bytes and line ends, as it does with curl -d";
    else if (length == 0)
        fault = "the body is a .npy batch with no layout before it";
    else if (body->data[length - 1] == '&')
        fault =
            "the layout and the .npy batch are joined by \"&\", as curl joins two --data options";
    return fault
               ? SB_FAIL(error, SB_INVALID_ARGUMENT, SB_FIELD(NULL, "batch"), "%s; %s", fault, CURE)
               : SB_OK;
}

static sb_status reserve(void *context, uint64_t byte_count, sb_error *error) {
    (void)context;
    return sb_work_reserve(SB_PROBE_MEMORY, byte_count, error);
}

static sb_status read_options(sb_probe_options *out, sb_call *call, sb_error *error) {
    const char *batch_size = call->parameters[SB_URL_BATCH_SIZE];
    if (batch_size && (!sb_text_to_integer(&out->batch_size, batch_size) || out->batch_size == 0))
        return SB_FAIL(error, SB_INVALID_ARGUMENT, SB_FIELD(NULL, "batch_size"),
                       "expected a positive integer, got \"%s\"", SB_SHOW(batch_size));
    if (call->parameters[SB_URL_SEED]) {
        SB_TRY(sb_seed_parse(&call->seed, call->parameters[SB_URL_SEED], error));
        out->seed = &call->seed;
    }
    out->mode = call->parameters[SB_URL_MODE];
    out->threads = call->service->options.threads;
    uint64_t most_bytes = call->service->options.probe_bytes;
    out->most_bytes = most_bytes ? most_bytes : 1; /* 0 would be the library's default */
    out->admit = reserve;
    return SB_OK;
}

typedef sb_status work_fn(char **out, const char *layout, size_t length,
                          const sb_probe_options *options, sb_error *error);

static sb_status answer(sb_response *response, sb_call *call, work_fn *work, sb_error *error) {
    const sb_text *body = &call->request->body;
    sb_probe_options options = SB_PROBE_OPTIONS;
    SB_TRY(read_options(&options, call, error));
    size_t length = layout_length(body);
    SB_TRY(check_batch(body, length, error));
    options.batch_length = body->length - length;
    options.batch = options.batch_length ? body->data + length : NULL;

    char *json;
    SB_TRY(sb_work_admit(NULL, error));
    sb_status status = work(&json, body->data, length, &options, error);
    if (status == SB_INVALID_JSON)
        sb_error_add(error, " (the body is the layout itself, and then any .npy batch)");
    SB_TRY(status);
    response->text = (sb_text){.data = json, .length = strlen(json)};
    sb_response_json(response, 200);
    return SB_OK;
}

static sb_status probe_to_json(char **out, const char *layout, size_t length,
                               const sb_probe_options *options, sb_error *error) {
    sb_report *report;
    SB_TRY(sb_probe(&report, layout, length, options, error));
    sb_status status = sb_report_json(out, report, error);
    sb_report_free(report);
    return status;
}

sb_status sb_post_probe(sb_response *response, sb_call *call, sb_error *error) {
    return answer(response, call, probe_to_json, error);
}

sb_status sb_post_calibrate(sb_response *response, sb_call *call, sb_error *error) {
    return answer(response, call, sb_calibrate, error);
}
