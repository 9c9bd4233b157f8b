/* The table of routes, and the reading of URLs. openapi.json describes the same routes. */
#include "handlers.h"
#include "names.h"

#include <stdlib.h>
#include <string.h>

static const char *const PARAMETERS[SB_PARAMETER_COUNT] = {
    [SB_ID] = "id",       [SB_SEED] = "seed",
    [SB_DTYPE] = "dtype", [SB_TENSOR] = "tensor",
    [SB_SLICE] = "slice", [SB_FORMAT] = "format",
    [SB_MODE] = "mode",   [SB_BATCH_SIZE] = "batch_size",
};

enum {
    MODEL = 1 << SB_SEED | 1 << SB_DTYPE,
    PIECE = 1 << SB_SLICE | 1 << SB_FORMAT,
    PROBE = 1 << SB_SEED | 1 << SB_MODE | 1 << SB_BATCH_SIZE,
};

/* {id} is one segment. {name} is the rest of the path, since a tensor's name may have slashes. */
static const struct route {
    const char *method, *pattern;
    sb_handler *handle;
    unsigned arguments;
} ROUTES[] = {
    {"GET", "/v1/plans/{id}/tensors/{name}", sb_get_tensor, MODEL | PIECE},
    {"GET", "/v1/plans/{id}/weights", sb_get_weights, MODEL},
    {"POST", "/v1/weights", sb_post_weights, MODEL | PIECE | 1 << SB_TENSOR},
    {"GET", "/v1/plans", sb_list_plans, 0},
    {"POST", "/v1/plans", sb_post_plan, 0},
    {"GET", "/v1/plans/{id}", sb_get_plan, 0},
    {"DELETE", "/v1/plans/{id}", sb_delete_plan, 0},
    {"GET", "/v1/files", sb_list_files, 0},
    {"POST", "/v1/files", sb_post_file, MODEL},
    {"GET", "/v1/files/{id}", sb_get_file, 0},
    {"DELETE", "/v1/files/{id}", sb_delete_file, 0},
    {"POST", "/v1/resolve", sb_post_resolve, 0},
    {"POST", "/v1/probe", sb_post_probe, PROBE},
    {"POST", "/v1/calibrate", sb_post_calibrate, PROBE},
    {"GET", "/", sb_get_page, 0},
    {"GET", "/page/{name}", sb_get_page, 0},
    {"GET", "/healthz", sb_get_health, 0},
    {"GET", "/openapi.json", sb_get_openapi, 0},
};

/* Pieces of a URL, still encoded. */
typedef struct piece {
    const char *start;
    size_t length;
} piece;

static bool matches(piece pieces[SB_PARAMETER_COUNT], const char *pattern, const char *path) {
    memset(pieces, 0, SB_PARAMETER_COUNT * sizeof *pieces);
    for (; *pattern; pattern++) {
        if (*pattern != '{') {
            if (*pattern != *path++)
                return false;
            continue;
        }
        bool is_id = strncmp(pattern, "{id}", strlen("{id}")) == 0;
        size_t length = is_id ? strcspn(path, "/") : strlen(path);
        if (length == 0)
            return false;
        pieces[is_id ? SB_ID : SB_TENSOR] = (piece){path, length};
        path += length;
        pattern = strchr(pattern, '}');
    }
    return *path == '\0';
}

static sb_status read_arguments(piece pieces[SB_PARAMETER_COUNT], const struct route *route,
                                const sb_request *request, sb_error *error) {
    const char *known[SB_PARAMETER_COUNT];
    for (size_t i = 0; i < SB_PARAMETER_COUNT; i++)
        known[i] = route->arguments >> i & 1 ? PARAMETERS[i] : NULL;
    for (size_t i = 0; i < request->argument_count; i++) {
        const sb_argument *argument = &request->arguments[i];
        const sb_path *path = SB_FIELD(NULL, argument->name);
        size_t which = sb_names_find(SB_NAMES(known), argument->name);
        if (which == SB_PARAMETER_COUNT) {
            sb_error_set(error, SB_INVALID_ARGUMENT, path, "unknown argument%s",
                         route->arguments ? "" : "; this route takes none");
            sb_names_suggest(error, SB_NAMES(known), argument->name);
            return SB_INVALID_ARGUMENT;
        }
        if (pieces[which].start)
            return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                           "the argument is repeated; give it once");
        if (!argument->value || !*argument->value)
            return SB_FAIL(error, SB_INVALID_ARGUMENT, path,
                           "the argument has no value; give one, or leave it out");
        pieces[which] = (piece){argument->value, strlen(argument->value)};
    }
    return SB_OK;
}

static sb_status decode(char **out, piece encoded, const char *name, sb_error *error) {
    *out = strndup(encoded.start, encoded.length);
    if (!*out)
        return SB_FAIL_MEMORY(error);
    if (!sb_http_decode(*out))
        return SB_FAIL(error, SB_INVALID_ARGUMENT, SB_FIELD(NULL, name), "cannot hold %%00");
    return SB_OK;
}

static void run(sb_response *response, sb_call *call, const struct route *route,
                piece pieces[SB_PARAMETER_COUNT]) {
    char *decoded[SB_PARAMETER_COUNT] = {0};
    sb_error error;
    sb_status status = read_arguments(pieces, route, call->request, &error);
    for (size_t i = 0; i < SB_PARAMETER_COUNT && status == SB_OK; i++) {
        if (pieces[i].start)
            status = decode(&decoded[i], pieces[i], PARAMETERS[i], &error);
        call->parameters[i] = decoded[i];
    }
    if (status == SB_OK)
        status = route->handle(response, call, &error);
    if (status == SB_OK && response->text.failed)
        status = SB_FAIL_MEMORY(&error);
    if (status != SB_OK)
        sb_response_failure(response, &error);
    sb_lease_release(&call->lease);
    for (size_t i = 0; i < SB_PARAMETER_COUNT; i++)
        free(decoded[i]);
}

static void refuse(sb_response *response, const sb_request *request, const char *allowed) {
    sb_error error;
    if (*allowed) {
        sb_error_set(&error, SB_INVALID_ARGUMENT, NULL, "this route takes %s, not %s", allowed,
                     SB_SHOW(request->method));
        sb_response_problem(response, 405, "method_not_allowed", error.message, "");
        sb_response_header(response, "Allow", "%s", allowed);
        return;
    }
    sb_error_set(&error, SB_NOT_FOUND, NULL, "no route is \"%s\"", SB_SHOW(request->path));
    sb_names_suggest(&error, (sb_names){&ROUTES->pattern, SB_COUNT(ROUTES), sizeof *ROUTES},
                     request->path);
    sb_response_failure(response, &error);
}

void sb_route(sb_response *response, const sb_service *service, const sb_request *request) {
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    char allowed[64] = "";
    for (const struct route *route = ROUTES; route < ROUTES + SB_COUNT(ROUTES); route++) {
        piece pieces[SB_PARAMETER_COUNT];
        if (!matches(pieces, route->pattern, request->path))
            continue;
        if (strcmp(route->method, method) == 0) {
            run(response, &(sb_call){.service = service, .request = request}, route, pieces);
            return;
        }
        stpcpy(stpcpy(strchr(allowed, '\0'), *allowed ? ", " : ""),
               strcmp(route->method, "GET") == 0 ? "GET, HEAD" : route->method);
    }
    refuse(response, request, allowed);
}
