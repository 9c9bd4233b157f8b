/* The table of routes, and the reading of URLs. openapi.json describes the same routes. */
#include "server/routes/handlers.h"

#include <stdlib.h>
#include <string.h>

static const char *const PARAMETERS[SB_URL_COUNT] = {
    [SB_URL_ID] = "id",         [SB_URL_SEED] = "seed",
    [SB_URL_DTYPE] = "dtype",   [SB_URL_TENSOR] = "tensor",
    [SB_URL_SLICE] = "slice",   [SB_URL_FORMAT] = "format",
    [SB_URL_MODE] = "mode",     [SB_URL_BATCH_SIZE] = "batch_size",
    [SB_URL_MODEL] = "name",    [SB_URL_REVISION] = "revision",
    [SB_URL_PATH] = "path",     [SB_URL_RECURSIVE] = "recursive",
    [SB_URL_TICKET] = "ticket", [SB_URL_FILENAME] = "filename",
};

enum {
    WEIGHTS = 1 << SB_URL_SEED | 1 << SB_URL_DTYPE,
    PIECE = 1 << SB_URL_SLICE | 1 << SB_URL_FORMAT,
    PROBE = 1 << SB_URL_SEED | 1 << SB_URL_MODE | 1 << SB_URL_BATCH_SIZE,
    HUB = 1 << SB_URL_COUNT, /* one of the Hub's routes */
    LIGHT = HUB << 1,
    OPEN = LIGHT | HUB << 2, /* see sb_route_info */
    TREE = HUB | 1 << SB_URL_RECURSIVE,
};

static const struct placeholder {
    const char *text;
    sb_url_parameter parameter;
    size_t most_segments;
} PLACEHOLDERS[] = {
    {"{id}", SB_URL_ID, 1},
    {"{owner}/{name}", SB_URL_MODEL, 2},
    {"{name}", SB_URL_TENSOR, SIZE_MAX}, /* a tensor's name may have slashes */
    {"{revision}", SB_URL_REVISION, 1},
    {"{path}", SB_URL_PATH, SIZE_MAX},
};

static const struct route {
    const char *method, *pattern;
    sb_handler *handle;
    unsigned arguments;
} ROUTES[] = {
    {"GET", "/v1/plans/{id}/tensors/{name}", sb_get_tensor, WEIGHTS | PIECE},
    {"GET", "/v1/plans/{id}/weights", sb_get_weights,
     WEIGHTS | 1 << SB_URL_TICKET | 1 << SB_URL_FILENAME},
    {"POST", "/v1/plans/{id}/ticket", sb_post_ticket, 0},
    {"POST", "/v1/weights", sb_post_weights, WEIGHTS | PIECE | 1 << SB_URL_TENSOR},
    {"GET", "/v1/plans", sb_list_plans, 0},
    {"POST", "/v1/plans", sb_post_plan, 0},
    {"GET", "/v1/plans/{id}", sb_get_plan, 0},
    {"DELETE", "/v1/plans/{id}", sb_delete_plan, 0},
    {"GET", "/v1/files", sb_list_files, 0},
    {"POST", "/v1/files", sb_post_file, WEIGHTS},
    {"GET", "/v1/files/{id}", sb_get_file, 0},
    {"DELETE", "/v1/files/{id}", sb_delete_file, 0},
    {"GET", "/v1/jobs", sb_list_jobs, 0},
    {"GET", "/v1/jobs/{id}", sb_get_job, 0},
    {"DELETE", "/v1/jobs/{id}", sb_delete_job, 0},
    {"GET", "/v1/models", sb_list_models, 0},
    {"PUT", "/v1/models/{owner}/{name}", sb_put_model, 0},
    {"GET", "/v1/models/{owner}/{name}", sb_get_model, 0},
    {"DELETE", "/v1/models/{owner}/{name}", sb_delete_model, 0},
    {"GET", "/api/models/{owner}/{name}", sb_hub_get_info, HUB},
    {"GET", "/api/models/{owner}/{name}/revision/{revision}", sb_hub_get_info, HUB},
    {"GET", "/api/models/{owner}/{name}/tree/{revision}", sb_hub_get_tree, TREE},
    {"GET", "/api/models/{owner}/{name}/tree/{revision}/{path}", sb_hub_get_tree, TREE},
    {"POST", "/api/models/{owner}/{name}/paths-info/{revision}", sb_hub_post_paths, HUB},
    {"GET", "/api/models/{owner}/{name}/auth-check", sb_hub_check_access, HUB},
    {"GET", "/{owner}/{name}/resolve/{revision}/{path}", sb_hub_get_file, HUB},
    {"POST", "/v1/resolve", sb_post_resolve, 0},
    {"POST", "/v1/probe", sb_post_probe, PROBE},
    {"POST", "/v1/calibrate", sb_post_calibrate, PROBE},
    {"GET", "/", sb_get_page, OPEN},
    {"GET", "/page/{name}", sb_get_page, OPEN},
    {"GET", "/healthz", sb_get_health, OPEN},
    {"GET", "/readyz", sb_get_readiness, OPEN},
    {"GET", "/metrics", sb_get_metrics, LIGHT},
    {"GET", "/openapi.json", sb_get_openapi, 0},
};

/* Pieces of a URL, still encoded. */
typedef struct piece {
    const char *start;
    size_t length;
} piece;

/* The length of the first so many segments, or of all that there are. */
static size_t span_segments(const char *path, size_t count) {
    const char *end = strchrnul(path, '/');
    while (*end && --count > 0)
        end = strchrnul(end + 1, '/');
    return (size_t)(end - path);
}

static bool matches_with(piece pieces[SB_URL_COUNT], const char *pattern, const char *path,
                         bool has_owner) {
    memset(pieces, 0, SB_URL_COUNT * sizeof *pieces);
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        const struct placeholder *row = PLACEHOLDERS;
        while (row->text[1] != pattern[1]) /* no two start alike */
            row++;
        pattern += strlen(row->text);
        size_t length = span_segments(
            path, row->parameter == SB_URL_MODEL && !has_owner ? 1 : row->most_segments);
        if (length == 0)
            return false;
        pieces[row->parameter] = (piece){path, length};
        path += length;
    }
    return *path == '\0';
}

/* A model's name without its owner is matched too, so that it gets a proper answer. */
static bool matches(piece pieces[SB_URL_COUNT], const char *pattern, const char *path) {
    return matches_with(pieces, pattern, path, true) ||
           (pieces[SB_URL_MODEL].start && matches_with(pieces, pattern, path, false));
}

/* The Hub's clients send arguments of their own, and more with each release. But to ignore one of
   ours would give other weights than were asked for. */
static sb_status read_hub_arguments(piece pieces[SB_URL_COUNT], const struct route *route,
                                    const sb_request *request, sb_error *error) {
    for (size_t i = 0; i < request->argument_count; i++) {
        const sb_argument *argument = &request->arguments[i];
        size_t which = sb_names_find(SB_NAMES(PARAMETERS), argument->name);
        if (WEIGHTS >> which & 1)
            return SB_FAIL(error, SB_INVALID_ARGUMENT, SB_FIELD(NULL, argument->name),
                           "on the Hub's routes the revision sets the seed, as in seed-42, and the "
                           "dtype is the published one");
        if (which < SB_URL_COUNT && route->arguments >> which & 1 && argument->value)
            pieces[which] = (piece){argument->value, strlen(argument->value)};
    }
    return SB_OK;
}

static sb_status read_arguments(piece pieces[SB_URL_COUNT], const struct route *route,
                                const sb_request *request, sb_error *error) {
    const char *known[SB_URL_COUNT];
    for (size_t i = 0; i < SB_URL_COUNT; i++)
        known[i] = route->arguments >> i & 1 ? PARAMETERS[i] : NULL;
    for (size_t i = 0; i < request->argument_count; i++) {
        const sb_argument *argument = &request->arguments[i];
        const sb_path *path = SB_FIELD(NULL, argument->name);
        size_t which = sb_names_find(SB_NAMES(known), argument->name);
        if (which == SB_URL_COUNT) {
            sb_error_set(error, SB_INVALID_ARGUMENT, path, "unknown argument%s",
                         route->arguments & (HUB - 1) ? "" : "; this route takes none");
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

/* Replaces the message about a body that could not be read, if the way it was sent is the cause. */
static void explain_body(const sb_request *request, sb_error *error) {
    const char *encoding = request->headers[SB_CONTENT_ENCODING].value;
    const char *type = request->headers[SB_CONTENT_TYPE].value;
    const char *body = request->body.length ? request->body.data : "";
    if (strncmp(body, "\x1F\x8B", 2) == 0)
        encoding = "gzip";
    if (type && strncasecmp(type, "multipart/", strlen("multipart/")) == 0)
        sb_error_set(error, error->status, NULL,
                     "the body is a multipart form, as from curl -F; send the file itself, as with "
                     "curl --data-binary @FILE");
    else if (encoding && strcasecmp(encoding, "identity") != 0)
        sb_error_set(error, error->status, NULL,
                     "the body is compressed with %s; send it uncompressed", SB_SHOW(encoding));
}

static sb_status handle(sb_response *response, sb_call *call, const struct route *route,
                        sb_error *error) {
    if (call->request->body.failed)
        return SB_FAIL_MEMORY(error);
    SB_TRY(
        sb_work_create(&call->work, call->service->scheduler, call->request->client_gone, error));
    sb_work_enter(call->work);
    sb_status status = sb_work_leave(route->handle(response, call, error), error);
    sb_work_free(call->work);
    if (status == SB_INVALID_JSON)
        explain_body(call->request, error);
    return status;
}

static void run(sb_response *response, sb_call *call, const struct route *route,
                piece pieces[SB_URL_COUNT]) {
    char *decoded[SB_URL_COUNT] = {0};
    sb_error error;
    bool is_hub = route->arguments & HUB;
    sb_status status =
        (is_hub ? read_hub_arguments : read_arguments)(pieces, route, call->request, &error);
    for (size_t i = 0; i < SB_URL_COUNT && status == SB_OK; i++) {
        if (pieces[i].start)
            status = decode(&decoded[i], pieces[i], PARAMETERS[i], &error);
        call->parameters[i] = decoded[i];
    }
    if (status == SB_OK)
        status = handle(response, call, route, &error);
    if (status == SB_OK && response->text.failed)
        status = SB_FAIL_MEMORY(&error);
    if (status != SB_OK)
        sb_response_failure(response, &error);
    if (is_hub)
        sb_hub_add_headers(response, call, status == SB_OK ? NULL : &error);
    sb_lease_release(&call->lease);
    for (size_t i = 0; i < SB_URL_COUNT; i++)
        free(decoded[i]);
}

static void refuse(sb_response *response, const sb_request *request) {
    char allowed[64] = "";
    piece pieces[SB_URL_COUNT];
    for (const struct route *route = ROUTES; route < ROUTES + SB_COUNT(ROUTES); route++)
        if (matches(pieces, route->pattern, request->path))
            stpcpy(stpcpy(strchr(allowed, '\0'), *allowed ? ", " : ""),
                   strcmp(route->method, "GET") == 0 ? "GET, HEAD" : route->method);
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

size_t sb_route_count(void) { return SB_COUNT(ROUTES) + 1; }

sb_route_info sb_route_describe(size_t index) {
    if (index == SB_COUNT(ROUTES))
        return (sb_route_info){.index = index, .method = "none", .pattern = "none"};
    const struct route *route = &ROUTES[index];
    return (sb_route_info){.index = index,
                           .method = route->method,
                           .pattern = route->pattern,
                           .is_open = (route->arguments & OPEN) == OPEN,
                           .is_light = route->arguments & LIGHT,
                           .is_hub = route->arguments & HUB,
                           .takes_ticket = route->arguments >> SB_URL_TICKET & 1};
}

sb_route_info sb_route_find(const sb_request *request) {
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    piece pieces[SB_URL_COUNT];
    size_t index = 0;
    while (index < SB_COUNT(ROUTES) && !(strcmp(ROUTES[index].method, method) == 0 &&
                                         matches(pieces, ROUTES[index].pattern, request->path)))
        index++;
    return sb_route_describe(index);
}

bool sb_route_may_log(const char *argument) {
    size_t which = sb_names_find(SB_NAMES(PARAMETERS), argument);
    return which < SB_URL_COUNT && which != SB_URL_TICKET;
}

void sb_route(sb_response *response, const sb_service *service, const sb_request *request,
              size_t index) {
    const struct route *route = &ROUTES[index];
    piece pieces[SB_URL_COUNT];
    if (route < ROUTES + SB_COUNT(ROUTES) && matches(pieces, route->pattern, request->path))
        run(response, &(sb_call){.service = service, .request = request}, route, pieces);
    else
        refuse(response, request);
}
