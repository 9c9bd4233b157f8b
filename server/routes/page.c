/* The web page: its files, which are those of server/web, and the plan as it shows one. */
#include "handlers.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    const unsigned char *text;
} FILES[] = {
#include "page_files.inc"
};

static const struct {
    const char *pattern, *type;
} TYPES[] = {
    {"*.html", "text/html"},    {"*.css", "text/css"},          {"*.js", "text/javascript"},
    {"*.svg", "image/svg+xml"}, {"*.json", "application/json"},
};

/* A browser enforces both. The last directive makes it refuse to parse any string as markup. */
static const char *const POLICIES[] = {
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'",
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
};

static const char *text_of(const char *name) {
    for (size_t i = 0; i < SB_COUNT(FILES); i++)
        if (strcmp(FILES[i].name, name) == 0)
            return (const char *)FILES[i].text;
    return NULL;
}

static const char *type_of(const char *name) {
    for (size_t i = 0; i < SB_COUNT(TYPES); i++)
        if (fnmatch(TYPES[i].pattern, name, 0) == 0)
            return TYPES[i].type;
    return "text/plain";
}

sb_status sb_get_page(sb_response *response, sb_call *call, sb_error *error) {
    const char *name = call->parameters[SB_TENSOR] ? call->parameters[SB_TENSOR] : "index.html";
    const char *text = text_of(name);
    if (!text)
        return SB_FAIL(error, SB_NOT_FOUND, NULL, "the page has no file \"%s\"", SB_SHOW(name));
    sb_response_header(response, "Content-Type", "%s; charset=utf-8", type_of(name));
    sb_response_header(response, "X-Content-Type-Options", "nosniff");
    sb_response_header(response, "Cache-Control", "no-cache");
    for (size_t i = 0; i < SB_COUNT(POLICIES); i++)
        sb_response_header(response, "Content-Security-Policy", "%s", POLICIES[i]);
    sb_text_add(&response->text, text);
    return SB_OK;
}

static void write_origin(sb_text *text, const sb_tensor_info *tensor) {
    sb_text_add(text, "{\"summary\":");
    sb_text_json_string(text, tensor->init);
    sb_text_add(text, ",\"set_by\":");
    sb_text_json_string(text, tensor->set_by);
    if (tensor->scaled_by) {
        sb_text_add(text, ",\"scaled_by\":");
        sb_text_json_string(text, tensor->scaled_by);
    }
    if (tensor->fan_in > 0)
        sb_text_format(text, ",\"fan_in\":%.15g", tensor->fan_in);
    if (tensor->fan_out > 0)
        sb_text_format(text, ",\"fan_out\":%.15g", tensor->fan_out);
    sb_text_add(text, "}");
}

sb_status sb_post_resolve(sb_response *response, sb_call *call, sb_error *error) {
    char *plan;
    char id[SB_ID_SIZE];
    SB_TRY(sb_call_lease_body(call, error));
    SB_TRY(sb_plan_text(&plan, id, call->lease.plan, error));
    sb_plan_info info = sb_plan_describe(call->lease.plan);
    sb_text *text = &response->text;
    sb_response_json(response, 200);
    sb_text_format(
        text, "{\"id\":\"%s\",\"elements\":%" PRIu64 ",\"data_bytes\":%" PRIu64 ",\"plan\":", id,
        info.element_count, info.byte_count);
    sb_text_add(text, plan);
    free(plan);
    sb_text_add(text, ",\"origins\":[");
    for (size_t i = 0; i < info.tensor_count + info.unsaved_count; i++) {
        sb_tensor_info tensor = sb_tensor_describe(call->lease.plan, i);
        sb_text_add(text, i ? ",\n" : "\n");
        write_origin(text, &tensor);
    }
    sb_text_add(text, "\n]}\n");
    return SB_OK;
}
