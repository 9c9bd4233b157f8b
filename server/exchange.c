#include "server/exchange.h"

#include "api/json/write.h"
#include "server/telemetry/log.h"
#include "support/clock.h"
#include "support/inline.h"

#include <inttypes.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum {
    SLOWEST_BYTES_PER_SECOND = 64 << 10,
    LONG_ANSWER_BYTES = 64 << 10,
    CLIENT_LEFT = 499, /* nginx's status for it, which is never sent */
};

typedef struct exchange {
    const sb_service *service;
    sb_connection *connection;
    sb_request request;
    sb_route_info route;
    uint64_t start;     /* by sb_now */
    uint64_t held;      /* the body's room */
    uint64_t delivered; /* on this connection, before a long answer */
    bool is_working, has_no_room;
    sb_request_record record;
    sb_problem problem;
} exchange;

typedef struct client {
    exchange current; /* first, so that the client is its exchange too */
    sb_connection connection;
} client;

static void expect_headers(const exchange *self, uint64_t from) {
    self->connection->deadline = from + self->service->options.header_seconds * SB_SECOND;
}

static void *open_client(void *context, int fd, const struct sockaddr *address) {
    const sb_service *service = context;
    client *opened = calloc(1, sizeof *opened);
    if (!opened)
        return NULL;
    opened->current = (exchange){.service = service, .connection = &opened->connection};
    expect_headers(&opened->current, sb_now());
    sb_connections_add(service->connections, &opened->connection, fd, address);
    return opened;
}

static void close_client(void *context) {
    client *closed = context;
    sb_connections_remove(closed->current.service->connections, &closed->connection);
    free(closed);
}

/* The first sign that a connection which was kept alive is idle no longer. */
static void note_request_line(void *context) { expect_headers(context, sb_now()); }

/* The HTTP library sees a disconnect only when it next writes. Stopping it shuts the socket too. */
static bool has_hung_up(const void *connection) {
    struct pollfd socket = {.fd = ((const sb_connection *)connection)->fd, .events = POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

/* Nobody without a token can make the daemon hold a body. */
static uint64_t longest_body(const exchange *self) {
    return self->route.is_light ? 0 : self->service->options.body_bytes;
}

/* Finds room for the whole body or gives up on it, and then says why at the first chance. */
static bool make_room(exchange *self, uint64_t length) {
    self->has_no_room =
        self->has_no_room || length > longest_body(self) ||
        (length > self->held &&
         !sb_connections_hold_body(self->service->connections, &self->held, length));
    return !self->has_no_room;
}

static void drop_body(exchange *self) {
    free(self->request.body.data);
    self->request.body = (sb_text){0};
    sb_connections_hold_body(self->service->connections, &self->held, 0);
}

static void refuse_body(sb_response *response, const exchange *self, uint64_t length) {
    uint64_t most = longest_body(self);
    bool is_round = most % (1 << 20) == 0;
    if (length <= most) {
        sb_response_busy(response, "too many long bodies are here at once; try again");
        return;
    }
    sb_error error;
    if (self->route.is_light)
        sb_error_set(&error, SB_TOO_LARGE, NULL, "this route takes no body");
    else
        sb_error_set(&error, SB_TOO_LARGE, NULL,
                     "the body is too long; the limit is %" PRIu64 " %s (--max-body)",
                     is_round ? most >> 20 : most, is_round ? "MiB" : "bytes");
    sb_response_failure(response, &error);
}

static bool begin_work(sb_response *response, exchange *self) {
    sb_connections *connections = self->service->connections;
    self->is_working = sb_connections_begin_work(connections);
    if (!self->is_working) {
        /* The Hub's client tries a download again after a 429, and gives it up after a 503. */
        sb_response_draining(response, self->route.is_hub ? 429 : 503);
        return false;
    }
    if (sb_connections_admit(connections, self->connection))
        return true;
    sb_response_busy(response, "the daemon has all the connections that it takes "
                               "(--max-connections); try again");
    return false;
}

static bool admit(sb_response *response, exchange *self) {
    const sb_request *request = &self->request;
    if (!sb_guard_admit(response, self->service, request, &self->route) ||
        (!self->route.is_light && !begin_work(response, self)))
        return false;
    uint64_t length = 0;
    if (request->headers[SB_CONTENT_LENGTH].value)
        sb_text_to_integer(&length, request->headers[SB_CONTENT_LENGTH].value);
    if (make_room(self, length))
        return true;
    refuse_body(response, self, length);
    return false;
}

/* What the client's machine has acknowledged. Only the kernel knows, when it sends a file. */
static uint64_t bytes_delivered(const sb_connection *connection) {
    struct tcp_info info = {0};
    getsockopt(connection->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_acked;
}

static void note_answer(exchange *self, const sb_response *response) {
    sb_request_record *record = &self->record;
    record->status = response->status;
    if (response->status != 304 && strcmp(self->request.method, "HEAD") != 0)
        record->sent_bytes = response->stream ? response->length : response->text.length;
    if (record->sent_bytes > LONG_ANSWER_BYTES)
        self->delivered = bytes_delivered(self->connection);
    self->problem = response->problem;
}

/* The Hub's clients show only this header, since a HEAD has no body. */
static void note_refusal(exchange *self, sb_response *response) {
    if (self->route.is_hub)
        sb_response_header(response, "X-Error-Message", "%s", response->problem.detail.text);
    note_answer(self, response);
}

static bool begin(sb_response *response, void *context, const sb_request *request) {
    exchange *self = context;
    *self = (exchange){self->service, self->connection, *request, sb_route_find(request),
                       .start = sb_now()};
    self->request.client_gone = (sb_cancel){has_hung_up, self->connection};
    self->record.route = self->route.index;
    expect_headers(self, self->start);
    if (admit(response, self))
        return true;
    note_refusal(self, response);
    return false;
}

/* No response can be queued in mid-upload. So a chunked body that finds no room is read on for a
   while, in the hope of saying so at its end. */
static bool receive(void *context, const char *bytes, size_t length) {
    exchange *self = context;
    uint64_t received = self->record.received_bytes += length;
    self->connection->deadline += length * SB_SECOND / SLOWEST_BYTES_PER_SECOND;
    if (make_room(self, received)) {
        sb_text_append(&self->request.body, bytes, length);
        return true;
    }
    drop_body(self);
    if (received <= 2 * longest_body(self) + LONG_ANSWER_BYTES)
        return true;
    self->record.status = 413;
    return false;
}

static void answer(sb_response *response, void *context) {
    exchange *self = context;
    self->connection->deadline = 0;
    if (self->has_no_room) {
        refuse_body(response, self, self->record.received_bytes);
        note_refusal(self, response);
        return;
    }
    sb_route(response, self->service, &self->request, self->route.index);
    drop_body(self); /* a download may last for hours, and needs only the plan */
    note_answer(self, response);
}

/* Only our own arguments, since a client may have put a secret in any other. */
static void log_query(sb_text *line, const sb_request *request) {
    sb_text query = {0};
    for (size_t i = 0; i < request->argument_count; i++) {
        const sb_argument *argument = &request->arguments[i];
        if (!argument->value || !sb_route_may_log(argument->name))
            continue;
        sb_text_add(&query, query.length ? "&" : "");
        sb_text_add(&query, argument->name);
        sb_text_add(&query, "=");
        sb_text_add(&query, argument->value);
    }
    sb_log_string(line, "query", query.data);
    free(query.data);
}

static void log_request(const exchange *self, uint64_t length) {
    const sb_request *request = &self->request;
    const sb_request_record *record = &self->record;
    sb_text line = sb_log_begin("request");
    sb_log_string(&line, "client", self->connection->address);
    sb_log_string(&line, "method", request->method);
    sb_log_string(&line, "path", request->path);
    log_query(&line, request);
    sb_log_string(&line, "range", request->headers[SB_RANGE].value);
    sb_put_integer(&line, "status", record->status);
    sb_put_integer(&line, "microseconds", record->microseconds);
    sb_put_integer(&line, "received", record->received_bytes);
    sb_put_integer(&line, "sent", record->sent_bytes);
    if (record->is_cut) {
        sb_put_bool(&line, "cut", true);
        sb_put_integer(&line, "length", length);
    }
    sb_log_string(&line, "code", self->problem.code);
    /* The detail of a client's fault may quote what it sent. */
    if (self->problem.code && (record->status >= 500 || record->status == 429))
        sb_log_string(&line, "detail", self->problem.detail.text);
    sb_log_end(&line);
}

static void end(void *context, bool is_complete) {
    exchange *self = context;
    const sb_service *service = self->service;
    sb_request_record *record = &self->record;
    uint64_t length = record->sent_bytes;
    uint64_t now = sb_now();
    record->microseconds = (now - self->start) / SB_MICROSECOND;
    record->is_cut = !is_complete || record->status == 0;
    if (record->status == 0)
        record->status = self->connection->is_late ? 408 : CLIENT_LEFT;
    if (record->is_cut) {
        uint64_t sent =
            length > LONG_ANSWER_BYTES ? bytes_delivered(self->connection) - self->delivered : 0;
        record->sent_bytes = sb_least(sent, length);
    }
    sb_metrics_add(service->metrics, record);
    if (!service->options.no_log || record->status >= 500)
        log_request(self, length);
    drop_body(self);
    sb_request_clear(&self->request);
    if (self->is_working)
        sb_connections_end_work(service->connections);
    expect_headers(self, now + service->options.idle_seconds * SB_SECOND);
}

const sb_http_callbacks sb_exchange_callbacks = {
    open_client, close_client, note_request_line, begin, receive, answer, end};
