/* The only code that knows of libmicrohttpd. It keeps to the API of 0.9.75.

   Each connection has a thread, which may block on the compute pool or the disk. In the library's
   own thread pool, one blocked reader would stall every connection of its worker. */
#include "http.h"

#include "guard.h"

#include <microhttpd.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_CONNECTIONS = 8192, STACK_BYTES = 2 << 20 };

typedef struct exchange {
    sb_request request;
    uint64_t received; /* of the body, kept or not */
} exchange;

const char *sb_http_reason(unsigned status) { return MHD_get_reason_phrase_for(status); }

bool sb_http_decode(char *text) {
    size_t length = MHD_http_unescape(text);
    return length == strlen(text);
}

/* Decoding before the path is split would turn %2F into a separator, and cut it at %00. */
static size_t keep_escapes(void *context, struct MHD_Connection *connection, char *text) {
    (void)context, (void)connection;
    return strlen(text);
}

static enum MHD_Result note_value(void *context, enum MHD_ValueKind kind, const char *name,
                                  const char *value) {
    static const char *const HEADERS[SB_HEADER_NAME_COUNT] = {
        [SB_HOST] = "Host",
        [SB_ORIGIN] = "Origin",
        [SB_CONTENT_LENGTH] = "Content-Length",
        [SB_TRANSFER_ENCODING] = "Transfer-Encoding",
        [SB_RANGE] = "Range",
        [SB_IF_RANGE] = "If-Range",
        [SB_IF_MATCH] = "If-Match",
        [SB_IF_NONE_MATCH] = "If-None-Match",
        [SB_USER_AGENT] = "User-Agent",
    };
    sb_request *request = context;
    if (kind == MHD_GET_ARGUMENT_KIND) {
        if ((*name || value) && request->argument_count < SB_MOST_ARGUMENTS)
            request->arguments[request->argument_count++] = (sb_argument){name, value};
        return MHD_YES;
    }
    for (size_t i = 0; i < SB_HEADER_NAME_COUNT; i++)
        if (strcasecmp(name, HEADERS[i]) == 0 && request->headers[i].count++ == 0)
            request->headers[i].value = value;
    return MHD_YES;
}

/* The library sees a disconnect only when it next writes. Stopping it shuts the socket too. */
static bool has_hung_up(const void *connection) {
    const union MHD_ConnectionInfo *info = MHD_get_connection_info(
        (struct MHD_Connection *)connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    struct pollfd socket = {.fd = info->connect_fd, .events = POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

/* With a known length, the library asks for a whole block, or for the rest, in order. */
static ssize_t read_download(void *context, uint64_t position, char *out, size_t most) {
    sb_download *download = context;
    if (!download->feed || (most < SB_FEED_BLOCK_BYTES && position + most < download->length))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    /* The library would count the time that a matrix takes as the client's idleness. */
    size_t length;
    MHD_set_connection_option(download->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    sb_status status = sb_feed_read(out, &length, download->feed, NULL);
    MHD_set_connection_option(download->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              download->idle_seconds);
    return status == SB_OK ? (ssize_t)length : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void free_download(void *download) { sb_download_free(download); }

/* On success the library owns the body. */
static struct MHD_Response *take_body(sb_response *response) {
    struct MHD_Response *reply = NULL;
    if (response->download) {
        size_t block = response->download->feed ? SB_FEED_BLOCK_BYTES : 1;
        reply = MHD_create_response_from_callback(response->length, block, read_download,
                                                  response->download, free_download);
        if (reply)
            response->download = NULL;
    } else if (response->fd >= 0) {
        reply = MHD_create_response_from_fd_at_offset64(response->length, response->fd,
                                                        response->byte_offset);
        if (reply)
            response->fd = -1;
    } else if (!response->text.failed) {
        reply = MHD_create_response_from_buffer_with_free_callback(response->text.length,
                                                                   response->text.data, free);
        if (reply)
            response->text.data = NULL;
    }
    return reply;
}

/* Returning MHD_NO closes the connection, which is all that is left when memory has run out. */
static enum MHD_Result send_response(struct MHD_Connection *connection, sb_response *response) {
    struct MHD_Response *reply = take_body(response);
    const sb_text *headers = &response->headers;
    enum MHD_Result result = reply && !headers->failed ? MHD_YES : MHD_NO;
    for (size_t at = 0; at < headers->length && result == MHD_YES;) {
        const char *name = headers->data + at;
        const char *value = name + strlen(name) + 1;
        result = MHD_add_response_header(reply, name, value);
        at = (size_t)(value - headers->data) + strlen(value) + 1;
    }
    if (result == MHD_YES)
        result = MHD_queue_response(connection, response->status, reply);
    if (reply)
        MHD_destroy_response(reply);
    sb_response_clear(response);
    return result;
}

/* A response queued this early spares the upload, but closes the connection. */
static enum MHD_Result begin(exchange *out, const sb_service *service,
                             struct MHD_Connection *connection, const char *version) {
    sb_request *request = &out->request;
    request->needs_host = strcmp(version, MHD_HTTP_VERSION_1_0) != 0;
    request->client_gone = (sb_cancel){has_hung_up, connection};
    MHD_get_connection_values(connection, MHD_HEADER_KIND, note_value, request);
    MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, note_value, request);
    sb_response response = SB_RESPONSE;
    if (sb_guard_admit(&response, request, service->is_on_loopback))
        return MHD_YES;
    return send_response(connection, &response);
}

/* No response can be queued in mid-upload. So a chunked body that grows too long is read on for a
   while, in the hope of saying so at its end. */
static enum MHD_Result receive(exchange *current, const char *bytes, size_t length) {
    current->received += length;
    if (current->received <= SB_MOST_LAYOUT_BYTES)
        sb_text_append(&current->request.body, bytes, length);
    return current->received <= 2 * (uint64_t)SB_MOST_LAYOUT_BYTES ? MHD_YES : MHD_NO;
}

static enum MHD_Result answer(exchange *current, const sb_service *service,
                              struct MHD_Connection *connection) {
    sb_response response = SB_RESPONSE;
    if (sb_guard_body(&response, current->received))
        sb_route(&response, service, &current->request);
    if (response.download) {
        response.download->connection = connection;
        response.download->idle_seconds = service->options.idle_seconds;
    }
    /* A download may last for hours, and needs only the plan. */
    free(current->request.body.data);
    current->request.body = (sb_text){0};
    return send_response(connection, &response);
}

static enum MHD_Result handle(void *service, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_length, void **state) {
    exchange *current = *state;
    if (!current) {
        current = *state = malloc(sizeof *current);
        if (!current)
            return MHD_NO;
        *current = (exchange){.request = {.method = method, .path = path}};
        return begin(current, service, connection, version);
    }
    size_t length = *upload_length;
    *upload_length = 0;
    return length ? receive(current, upload, length) : answer(current, service, connection);
}

static void finish(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode why) {
    (void)context, (void)connection, (void)why;
    exchange *current = *state;
    if (current)
        free(current->request.body.data);
    free(current);
    *state = NULL;
}

sb_status sb_http_start(sb_http **out, int listener, sb_service *service, sb_error *error) {
    // clang-format off
    *out = MHD_start_daemon(
        MHD_USE_INTERNAL_POLLING_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL | MHD_USE_ITC,
        0, NULL, NULL, handle, service,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, service->options.idle_seconds,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, finish, NULL,
        MHD_OPTION_END);
    // clang-format on
    return *out ? SB_OK : SB_FAIL(error, SB_IO_ERROR, NULL, "cannot start the HTTP server");
}

void sb_http_stop(sb_http *http) {
    if (http)
        MHD_stop_daemon(http);
}
