/* The routes that send weights which exist nowhere. */
#include "server/routes/handlers.h"

#include <string.h>

enum { LONGEST_FILENAME = 200 };

static sb_status name_file(char out[LONGEST_FILENAME + 1], const sb_call *call, const char *id,
                           const char *extension, sb_error *error) {
    const char *given = call->parameters[SB_URL_FILENAME];
    if (given && (given[strspn(given, SB_NAME_CHARACTERS)] || strlen(given) > LONGEST_FILENAME))
        return SB_FAIL(
            error, SB_INVALID_ARGUMENT, SB_FIELD(NULL, "filename"),
            "expected up to %d letters, digits, dots, hyphens and underscores, got \"%s\"",
            LONGEST_FILENAME, SB_SHOW(given));
    stpcpy(given ? out : stpcpy(stpcpy(out, id), "."), given ? given : extension);
    return SB_OK;
}

sb_status sb_call_send_file(sb_response *response, sb_call *call, const char *extension,
                            sb_error *error) {
    const sb_file *file = call->lease.file;
    char id[SB_ID_SIZE];
    char filename[LONGEST_FILENAME + 1];
    sb_file_id(id, file, call->seed);
    if (extension)
        SB_TRY(name_file(filename, call, id, extension, error));
    if (!sb_range_select(response, call->request, id, extension ? filename : NULL,
                         sb_file_size(file)))
        return SB_OK;
    return sb_call_send_body(response, call, error);
}

static sb_status send_weights(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_open_file(call, error));
    return sb_call_send_file(response, call, sb_file_format(call->lease.file), error);
}

sb_status sb_post_weights(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_lease_body(call, error));
    return send_weights(response, call, error);
}

sb_status sb_get_weights(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_lease_stored_plan(call, error));
    return send_weights(response, call, error);
}

sb_status sb_get_tensor(sb_response *response, sb_call *call, sb_error *error) {
    if (!call->parameters[SB_URL_FORMAT])
        call->parameters[SB_URL_FORMAT] = "raw";
    return sb_get_weights(response, call, error);
}
