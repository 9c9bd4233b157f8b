/* The server is libmicrohttpd, kept to the API of 0.9.75.

   Each connection has a thread, which may wait for the compute threads or the disk. In the
   library's own thread pool, one blocked reader would stall every connection of its worker. */
#include "server/http/http.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { STACK_BYTES = 2 << 20 };

/* ---- Responses ---- */

static int socket_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

/* The library writes each TLS record by itself, and each would be a packet that wakes the client.
   So the socket is corked until the last block. A plain download would lose by that. */
static void cork(const sb_stream *stream, uint64_t position, size_t length) {
    int has_more = position + length < stream->length;
    if (has_more ? position == 0 : position > 0)
        setsockopt(socket_of(stream->connection), IPPROTO_TCP, TCP_CORK, &has_more, sizeof(int));
}

/* With a known length, the library asks for a whole block, or for the rest, in order. It would
   count the time that this takes as the client's idleness. */
static ssize_t read_stream(void *context, uint64_t position, char *out, size_t length) {
    sb_stream *stream = context;
    if (stream->http->key)
        cork(stream, position, length);
    MHD_set_connection_option(stream->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    bool is_made = stream->read(stream, out, length);
    MHD_set_connection_option(stream->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              stream->http->idle_seconds);
    return is_made ? (ssize_t)length : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void close_stream(void *stream) { ((sb_stream *)stream)->close(stream); }

/* On success the library owns the body. */
static struct MHD_Response *take_body(sb_response *response) {
    struct MHD_Response *reply = NULL;
    if (response->stream) {
        reply = MHD_create_response_from_callback(response->length, response->stream->block_bytes,
                                                  read_stream, response->stream, close_stream);
        if (reply)
            response->stream = NULL;
    } else if (!response->text.failed) {
        reply = MHD_create_response_from_buffer_with_free_callback(response->text.length,
                                                                   response->text.data, free);
        if (reply)
            response->text.data = NULL;
    }
    return reply;
}

/* Clears the response. MHD_NO closes the connection: all that is left when memory has run out. */
static enum MHD_Result send_response(const sb_http *http, struct MHD_Connection *connection,
                                     sb_response *response) {
    if (response->stream) {
        response->stream->http = http;
        response->stream->connection = connection;
        response->stream->length = response->length;
    }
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

/* ---- Requests ---- */

/* Decoding before the path is split would turn %2F into a separator, and cut it at %00. */
static size_t keep_escapes(void *context, struct MHD_Connection *connection, char *text) {
    (void)context, (void)connection;
    return strlen(text);
}

/* RFC 9110, section 5.3. */
static void join(sb_header *header, const char *line) {
    if (header->count == 2)
        sb_text_add(&header->joined, header->value);
    sb_text_add(&header->joined, ", ");
    sb_text_add(&header->joined, line);
    header->value = header->joined.failed ? "" : header->joined.data;
}

static enum MHD_Result note_value(void *context, enum MHD_ValueKind kind, const char *name,
                                  const char *value) {
    static const struct {
        const char *name;
        bool is_list;
    } HEADERS[SB_HEADER_NAME_COUNT] = {
        [SB_HOST] = {"Host", false},
        [SB_AUTHORIZATION] = {"Authorization", false},
        [SB_ORIGIN] = {"Origin", false},
        [SB_CONTENT_LENGTH] = {"Content-Length", false},
        [SB_CONTENT_TYPE] = {"Content-Type", false},
        [SB_CONTENT_ENCODING] = {"Content-Encoding", true},
        [SB_TRANSFER_ENCODING] = {"Transfer-Encoding", true},
        [SB_PREFER] = {"Prefer", true},
        [SB_RANGE] = {"Range", false},
        [SB_IF_RANGE] = {"If-Range", false},
        [SB_IF_MATCH] = {"If-Match", true},
        [SB_IF_NONE_MATCH] = {"If-None-Match", true},
        [SB_USER_AGENT] = {"User-Agent", false},
        [SB_FORWARDED_PREFIX] = {"X-Forwarded-Prefix", false},
    };
    sb_request *request = context;
    if (kind == MHD_GET_ARGUMENT_KIND) {
        if ((*name || value) && request->argument_count < SB_MOST_ARGUMENTS)
            request->arguments[request->argument_count++] = (sb_argument){name, value};
        return MHD_YES;
    }
    for (size_t i = 0; i < SB_HEADER_NAME_COUNT; i++) {
        if (strcasecmp(name, HEADERS[i].name) != 0)
            continue;
        if (request->headers[i].count++ == 0)
            request->headers[i].value = value;
        else if (HEADERS[i].is_list)
            join(&request->headers[i], value);
    }
    return MHD_YES;
}

/* A client that takes us for a proxy sends the whole URL (RFC 9112, section 3.2.2). */
static void read_target(sb_request *request, const char *target) {
    request->path = target;
    request->has_authority = strncasecmp(target, "http://", strlen("http://")) == 0 ||
                             strncasecmp(target, "https://", strlen("https://")) == 0;
    if (!request->has_authority)
        return;
    const char *authority = strchr(target, '/') + 2;
    size_t length = strcspn(authority, "/");
    if (length < sizeof request->authority)
        memcpy(request->authority, authority, length);
    request->path = authority[length] ? authority + length : "/";
}

static void *client_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void note_connection(void *context, struct MHD_Connection *connection, void **client,
                            enum MHD_ConnectionNotificationCode event) {
    const sb_http *http = context;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (*client)
            http->callbacks->close(*client);
        return;
    }
    int fd = socket_of(connection);
    *client = http->callbacks->open(
        http->context, fd,
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
    if (!*client)
        shutdown(fd, SHUT_RDWR);
}

static void *note_request_line(void *context, const char *target,
                               struct MHD_Connection *connection) {
    (void)target;
    const sb_http *http = context;
    void *client = client_of(connection);
    if (client)
        http->callbacks->request_line(client);
    return NULL;
}

/* `*client` is NULL in a request's first call, which has the headers. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_length, void **client) {
    const sb_http *http = context;
    size_t length = *upload_length;
    *upload_length = 0;
    if (length)
        return http->callbacks->receive(*client, upload, length) ? MHD_YES : MHD_NO;
    sb_response response = SB_RESPONSE;
    if (*client) {
        http->callbacks->answer(&response, *client);
        return send_response(http, connection, &response);
    }
    if (!(*client = client_of(connection)))
        return MHD_NO;
    sb_request request = {.method = method,
                          .needs_host = strcmp(version, MHD_HTTP_VERSION_1_0) != 0};
    read_target(&request, path);
    MHD_get_connection_values(connection, MHD_HEADER_KIND, note_value, &request);
    MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, note_value, &request);
    /* A response queued this early spares the upload, but closes the connection. */
    return http->callbacks->begin(&response, *client, &request)
               ? MHD_YES
               : send_response(http, connection, &response);
}

static void finish(void *context, struct MHD_Connection *connection, void **client,
                   enum MHD_RequestTerminationCode why) {
    (void)connection;
    const sb_http *http = context;
    if (*client)
        http->callbacks->end(*client, why == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    *client = NULL;
}

/* ---- Starting and stopping ---- */

/* The library says only here why it cannot start. What it says later, on its own threads, is about
   clients and may quote them. */
static _Thread_local char complaint[256];

__attribute__((format(printf, 2, 0))) static void note_complaint(void *context, const char *format,
                                                                 va_list arguments) {
    (void)context;
    if (!*complaint)
        (void)vsnprintf(complaint, sizeof complaint, format, arguments);
}

static sb_status explain_failure(const sb_http *http, sb_error *error) {
    complaint[strcspn(complaint, "\n")] = '\0';
    if (http->key)
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL, "cannot use --tls-cert and --tls-key: %s",
                       complaint);
    return SB_FAIL(error, SB_IO_ERROR, NULL, "cannot start the HTTP server: %s", complaint);
}

sb_status sb_http_start(sb_http *http, int listener, sb_error *error) {
    static char versions[] = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";
    struct MHD_OptionItem tls[] = {{MHD_OPTION_HTTPS_MEM_CERT, 0, http->certificate},
                                   {MHD_OPTION_HTTPS_MEM_KEY, 0, http->key},
                                   {MHD_OPTION_HTTPS_PRIORITIES, 0, versions},
                                   {MHD_OPTION_END, 0, NULL}};
    // clang-format off
    http->daemon = MHD_start_daemon(
        MHD_USE_INTERNAL_POLLING_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL |
            MHD_USE_ITC | MHD_USE_ERROR_LOG | (http->key ? MHD_USE_TLS : 0),
        0, NULL, NULL, handle, http,
        MHD_OPTION_EXTERNAL_LOGGER, note_complaint, NULL,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, http->most_connections,
        MHD_OPTION_CONNECTION_TIMEOUT, http->idle_seconds,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, note_connection, http,
        MHD_OPTION_URI_LOG_CALLBACK, note_request_line, http,
        MHD_OPTION_NOTIFY_COMPLETED, finish, http,
        MHD_OPTION_ARRAY, http->key ? tls : &tls[SB_COUNT(tls) - 1],
        MHD_OPTION_END);
    // clang-format on
    return http->daemon ? SB_OK : explain_failure(http, error);
}

void sb_http_stop(sb_http *http) {
    if (http->daemon)
        MHD_stop_daemon(http->daemon);
}
