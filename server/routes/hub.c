/* The Hugging Face Hub's routes: as much of them as its clients need to download a model. */
#include "api/json/json.h"
#include "server/routes/handlers.h"
#include "support/names.h"
#include "support/numerics.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_PREFIX = 200, MOST_PATHS = 1000 };

static sb_status no_entry(sb_call *call, const char *what, sb_error *error) {
    const sb_model *model = call->lease.model;
    const char *path = call->parameters[SB_URL_PATH];
    call->missing = "EntryNotFound";
    sb_error_set(error, SB_NOT_FOUND, NULL, "the model \"%s\" has no %s \"%s\"",
                 SB_SHOW(call->parameters[SB_URL_MODEL]), what, SB_SHOW(path));
    sb_names_suggest(error, (sb_names){model->files, model->file_count, sizeof *model->files},
                     path);
    return SB_NOT_FOUND;
}

/* The Hub's client resumes a download without If-Range, from the URL that its HEAD ended at. That
   must be a commit's, or publishing meanwhile would leave it with halves of two files. */
static bool needs_a_commit(const sb_call *call) {
    const char *agent = call->request->headers[SB_USER_AGENT].value;
    return strcmp(call->request->method, "HEAD") == 0 && agent && strstr(agent, "hf_hub/") &&
           strcmp(call->parameters[SB_URL_REVISION], call->commit) != 0;
}

static void add_encoded(sb_text *text, const char *path) {
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        sb_text_format(text, isalnum(*c) || strchr("/-._", *c) ? "%c" : "%%%02X", *c);
}

/* Only a plain path, so that it cannot lead to another host. */
static bool is_prefix(const char *text) {
    size_t length = text ? strspn(text, SB_NAME_CHARACTERS "/~%") : 0;
    return length > 1 && length <= LONGEST_PREFIX && !text[length] && *text == '/' &&
           text[1] != '/';
}

/* A proxy may have taken a prefix off the path, so the location is relative. It climbs to the root,
   since older clients put it straight after the host; behind a prefix, those need the header. */
static sb_status redirect_to_commit(sb_response *response, const sb_call *call, sb_error *error) {
    sb_text location = {0};
    const char *prefix = call->request->headers[SB_FORWARDED_PREFIX].value;
    if (is_prefix(prefix))
        sb_text_format(&location, "%s%s", prefix, prefix[strlen(prefix) - 1] == '/' ? "" : "/");
    else
        for (const char *slash = call->request->path; (slash = strchr(slash + 1, '/'));)
            sb_text_add(&location, "../");
    sb_text_format(&location, "%s/resolve/%s/", call->parameters[SB_URL_MODEL], call->commit);
    add_encoded(&location, call->parameters[SB_URL_PATH]);
    response->status = 307;
    if (!location.failed)
        sb_response_header(response, "Location", "%s", location.data);
    free(location.data);
    return location.failed ? SB_FAIL_MEMORY(error) : SB_OK;
}

sb_status sb_hub_get_file(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_lease_model(call, error));
    const sb_model_file *found = sb_model_find(call->lease.model, call->parameters[SB_URL_PATH]);
    if (!found)
        return no_entry(call, "file", error);
    if (needs_a_commit(call))
        return redirect_to_commit(response, call, error);
    call->lease.file = found->file;
    call->seed = sb_model_file_seed(found, call->seed);
    return sb_call_send_file(response, call, NULL, error);
}

/* Adds the file's size and id, and closes its object. */
static void end_file(sb_text *text, const sb_model_file *file, uint64_t seed, const char *id_key) {
    char id[SB_ID_SIZE];
    sb_file_id(id, file->file, sb_model_file_seed(file, seed));
    sb_put_integer(text, "size", sb_file_size(file->file));
    sb_put_string(text, id_key, id);
    sb_put_close(text, '}');
}

sb_status sb_hub_get_info(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_lease_model(call, error));
    const sb_model *model = call->lease.model;
    const char *name = call->parameters[SB_URL_MODEL];
    sb_printable owner = sb_text_printable(name);
    *strchrnul(owner.text, '/') = '\0';
    sb_text *text = sb_response_object(response, 200);
    sb_put_string(text, "id", name);
    sb_put_string(text, "author", owner.text);
    sb_put_string(text, "sha", call->commit);
    sb_put_bool(text, "private", false);
    sb_put_bool(text, "gated", false);
    sb_put_bool(text, "disabled", false);
    sb_put_json(text, "tags", "[\"safetensors\"]");
    sb_put_open(text, "siblings", '[');
    for (size_t i = 0; i < model->file_count; i++) {
        sb_put_open(text, NULL, '{');
        sb_put_string(text, "rfilename", model->files[i].name);
        end_file(text, &model->files[i], call->seed, "blobId");
    }
    sb_put_close(text, ']');
    sb_response_end(response);
    return SB_OK;
}

typedef struct tree {
    sb_text *text;
    const sb_call *call;
    bool is_recursive;
    size_t entry_count;
} tree;

static void begin_entry(tree *listing, const char *type, const char *path) {
    listing->entry_count++;
    sb_put_open(listing->text, NULL, '{');
    sb_put_string(listing->text, "type", type);
    sb_put_string(listing->text, "path", path);
}

/* The first `length` bytes of a file's name. */
static void put_folder(tree *listing, const char *name, size_t length) {
    char path[SB_LONGEST_FILE_NAME + 1];
    *(char *)mempcpy(path, name, length) = '\0';
    begin_entry(listing, "directory", path);
    sb_put_integer(listing->text, "size", 0);
    sb_put_string(listing->text, "oid", listing->call->commit);
    sb_put_close(listing->text, '}');
}

static void put_file(tree *listing, const sb_model_file *file) {
    begin_entry(listing, "file", file->name);
    end_file(listing->text, file, listing->call->seed, "oid");
}

static size_t folder_length(const char *path) {
    size_t length = strlen(path);
    return length - (length > 0 && path[length - 1] == '/');
}

/* 0 for a file in the folder. Those lie together, since the files are sorted. */
static int compare_with_folder(const void *folder, const void *file) {
    const char *name = ((const sb_model_file *)file)->name;
    size_t length = folder_length(folder);
    int order = strncmp(folder, name, length);
    return order || length == 0 ? order : '/' - (unsigned char)name[length];
}

/* Lists a file after those of its folders, from `depth` bytes on, that `previous` was not in. */
static void list_file(tree *listing, const sb_model_file *file, size_t depth,
                      const char *previous) {
    for (const char *slash = file->name + depth; (slash = strchr(slash, '/')); slash++) {
        size_t length = (size_t)(slash - file->name);
        if (strncmp(previous, file->name, length + 1) != 0)
            put_folder(listing, file->name, length);
        if (!listing->is_recursive)
            return;
    }
    put_file(listing, file);
}

sb_status sb_hub_get_tree(sb_response *response, sb_call *call, sb_error *error) {
    static const char *const YES[] = {"true", "1"};
    SB_TRY(sb_call_lease_model(call, error));
    const sb_model *model = call->lease.model;
    const char *recursive = call->parameters[SB_URL_RECURSIVE];
    tree listing = {&response->text, call,
                    recursive && sb_names_find_loosely(SB_NAMES(YES), recursive) < SB_COUNT(YES),
                    0};
    const char *folder = call->parameters[SB_URL_PATH] ? call->parameters[SB_URL_PATH] : "";
    size_t length = folder_length(folder);

    sb_response_json(response, 200);
    sb_text_add(listing.text, "[");
    const char *previous = "";
    for (const sb_model_file *file = model->files; file < model->files + model->file_count;
         file++) {
        if (compare_with_folder(folder, file) == 0) {
            list_file(&listing, file, length ? length + 1 : 0, previous);
            previous = file->name;
        }
    }
    sb_text_add(listing.text, "]\n");
    return listing.entry_count ? SB_OK : no_entry(call, "folder", error);
}

/* As on the Hub, a path that the model lacks is left out. */
static sb_status put_path(tree *listing, size_t *count, const char *path, sb_error *error) {
    const sb_model *model = listing->call->lease.model;
    if (++*count > MOST_PATHS)
        return SB_FAIL(error, SB_TOO_LARGE, SB_FIELD(NULL, "paths"),
                       "too many; the limit is %d in one request", MOST_PATHS);
    const sb_model_file *file = sb_model_find(model, path);
    size_t length = folder_length(path);
    if (file)
        put_file(listing, file);
    else if (length > 0 &&
             bsearch(path, model->files, model->file_count, sizeof *file, compare_with_folder))
        put_folder(listing, path, length);
    return sb_poll(error);
}

/* Python's client sends a form, such as paths=a&paths=b%2Fc&expand=False. */
static sb_status put_form_paths(tree *listing, const char *body, sb_error *error) {
    static const char KEY[] = "paths=";
    size_t count = 0;
    for (size_t length; *body; body += length + (body[length] == '&')) {
        char field[sizeof KEY + (size_t)3 * (SB_LONGEST_FILE_NAME + 1)];
        SB_TRY(sb_poll(error));
        length = strcspn(body, "&");
        if (length >= sizeof field || strncmp(body, KEY, strlen(KEY)) != 0)
            continue;
        *(char *)mempcpy(field, body, length) = '\0';
        for (char *plus = field; (plus = strchr(plus, '+'));)
            *plus = ' ';
        if (sb_http_decode(field))
            SB_TRY(put_path(listing, &count, field + strlen(KEY), error));
    }
    return SB_OK;
}

static sb_status put_listed_paths(tree *listing, const sb_json *body, sb_error *error) {
    size_t count = 0;
    sb_json paths = sb_json_member(body, "paths");
    SB_JSON_ONE_OR_EACH (each, &paths) {
        const char *path;
        SB_TRY(sb_json_string(&path, &each, error));
        SB_TRY(put_path(listing, &count, path, error));
    }
    return SB_OK;
}

/* The Hub also takes {"paths": [...]}. */
static sb_status put_json_paths(tree *listing, const sb_text *text, sb_error *error) {
    sb_json body;
    sb_numerics saved = sb_numerics_enter();
    sb_status status = sb_json_parse(&body, text->data, text->length, error);
    sb_numerics_leave(saved);
    if (status == SB_OK)
        status = put_listed_paths(listing, &body, error);
    sb_json_free(&body);
    return status;
}

sb_status sb_hub_post_paths(sb_response *response, sb_call *call, sb_error *error) {
    const sb_text *body = &call->request->body;
    SB_TRY(sb_call_lease_model(call, error));
    const char *text = body->length ? body->data : "";
    tree listing = {.text = &response->text, .call = call};
    sb_response_json(response, 200);
    sb_text_add(listing.text, "[");
    SB_TRY(text[strspn(text, " \t\r\n")] == '{' ? put_json_paths(&listing, body, error)
                                                : put_form_paths(&listing, text, error));
    sb_text_add(listing.text, "]\n");
    return SB_OK;
}

/* Whoever has got this far may read every model. */
sb_status sb_hub_check_access(sb_response *response, sb_call *call, sb_error *error) {
    SB_TRY(sb_call_lease_model(call, error));
    sb_response_object(response, 200);
    sb_response_end(response);
    return SB_OK;
}

void sb_hub_add_headers(sb_response *response, const sb_call *call, const sb_error *failure) {
    /* With a 404 too, so that the client remembers which optional files the commit lacks. */
    if (*call->commit)
        sb_response_header(response, "X-Repo-Commit", "%s", call->commit);
    if (failure && failure->status == SB_NOT_FOUND)
        sb_response_header(response, "X-Error-Code", "%s", call->missing);
    if (failure)
        sb_response_header(response, "X-Error-Message", "%s", failure->message);
}
