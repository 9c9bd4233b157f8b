#include "server/limits/connections.h"

#include "support/clock.h"

#include <netdb.h>
#include <pthread.h>
#include <stdlib.h>

/* A short body needs no room, so long ones cannot keep it out. --max-connections bounds them. */
enum { SHORT_BODY_BYTES = 64 << 10 };

typedef struct sb_connection_list {
    TAILQ_HEAD(, sb_connection) members; /* the oldest first */
    uint64_t count;
} sb_connection_list;

struct sb_connections {
    const sb_server_options *options;
    _Atomic uint64_t working;
    atomic_bool is_draining;
    pthread_t watcher;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t stop_asked;
    bool is_stopping;
    sb_connection_list admitted, pending;
    uint64_t body_bytes, late, pushed_out;
};

/* Called with the lock. `list` may be NULL. */
static void move(sb_connection *connection, sb_connection_list *list) {
    if (connection->list) {
        TAILQ_REMOVE(&connection->list->members, connection, link);
        connection->list->count--;
    }
    connection->list = list;
    if (list) {
        TAILQ_INSERT_TAIL(&list->members, connection, link);
        list->count++;
    }
}

/* Called with the lock. The connection's thread then finds its socket at an end. */
static void shut(sb_connection *connection) {
    move(connection, NULL);
    shutdown(connection->fd, SHUT_RDWR);
}

static void shut_late(sb_connections *connections, sb_connection_list *list, uint64_t now) {
    for (sb_connection *connection = TAILQ_FIRST(&list->members), *next; connection;
         connection = next) {
        next = TAILQ_NEXT(connection, link);
        uint64_t deadline = connection->deadline;
        if (deadline == 0 || deadline > now)
            continue;
        connection->is_late = true;
        connections->late++;
        shut(connection);
    }
}

static void *watch(void *context) {
    sb_connections *connections = context;
    pthread_mutex_lock(&connections->lock);
    while (!connections->is_stopping) {
        uint64_t now = sb_now();
        shut_late(connections, &connections->admitted, now);
        shut_late(connections, &connections->pending, now);
        sb_wait_until(&connections->stop_asked, &connections->lock, now + 250 * SB_MILLISECOND);
    }
    pthread_mutex_unlock(&connections->lock);
    return NULL;
}

sb_status sb_connections_start(sb_connections **out, const sb_server_options *options,
                               sb_error *error) {
    sb_connections *connections = *out = malloc(sizeof *connections);
    if (!connections)
        return SB_FAIL_MEMORY(error);
    *connections = (sb_connections){.options = options,
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .stop_asked = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&connections->admitted.members);
    TAILQ_INIT(&connections->pending.members);
    if (pthread_create(&connections->watcher, NULL, watch, connections) == 0)
        return SB_OK;
    free(connections);
    *out = NULL;
    return SB_FAIL(error, SB_NO_MEMORY, NULL, "cannot start a thread");
}

void sb_connections_stop(sb_connections *connections) {
    if (!connections)
        return;
    pthread_mutex_lock(&connections->lock);
    connections->is_stopping = true;
    pthread_mutex_unlock(&connections->lock);
    pthread_cond_signal(&connections->stop_asked);
    pthread_join(connections->watcher, NULL);
    free(connections);
}

void sb_connections_add(sb_connections *connections, sb_connection *connection, int fd,
                        const struct sockaddr *address) {
    connection->fd = fd;
    getnameinfo(address,
                address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6)
                                               : sizeof(struct sockaddr_in),
                connection->address, sizeof connection->address, NULL, 0, NI_NUMERICHOST);
    pthread_mutex_lock(&connections->lock);
    if (connections->admitted.count + connections->pending.count >=
        connections->options->most_connections + SB_MOST_PENDING) {
        connections->pushed_out++;
        shut(TAILQ_FIRST(&connections->pending.members));
    }
    move(connection, &connections->pending);
    pthread_mutex_unlock(&connections->lock);
}

void sb_connections_remove(sb_connections *connections, sb_connection *connection) {
    pthread_mutex_lock(&connections->lock);
    move(connection, NULL);
    pthread_mutex_unlock(&connections->lock);
}

bool sb_connections_admit(sb_connections *connections, sb_connection *connection) {
    if (connection->is_admitted)
        return true;
    pthread_mutex_lock(&connections->lock);
    connection->is_admitted =
        connection->list && connections->admitted.count < connections->options->most_connections;
    if (connection->is_admitted)
        move(connection, &connections->admitted);
    pthread_mutex_unlock(&connections->lock);
    return connection->is_admitted;
}

bool sb_connections_hold_body(sb_connections *connections, uint64_t *held, uint64_t length) {
    uint64_t needed = length > SHORT_BODY_BYTES ? length : 0;
    if (needed == *held)
        return true;
    pthread_mutex_lock(&connections->lock);
    uint64_t sum = connections->body_bytes - *held + needed;
    bool fits = needed < *held || (sum - 1) / SB_BODIES_AT_ONCE < connections->options->body_bytes;
    if (fits) {
        connections->body_bytes = sum;
        *held = needed;
    }
    pthread_mutex_unlock(&connections->lock);
    return fits;
}

/* Counted first, so that a drain either sees the work or stops it. */
bool sb_connections_begin_work(sb_connections *connections) {
    connections->working++;
    if (!connections->is_draining)
        return true;
    connections->working--;
    return false;
}

void sb_connections_end_work(sb_connections *connections) { connections->working--; }

void sb_connections_drain(sb_connections *connections) { connections->is_draining = true; }

sb_connections_info sb_connections_describe(sb_connections *connections) {
    pthread_mutex_lock(&connections->lock);
    sb_connections_info info = {.connections =
                                    connections->admitted.count + connections->pending.count,
                                .admitted = connections->admitted.count,
                                .working = connections->working,
                                .body_bytes = connections->body_bytes,
                                .late = connections->late,
                                .pushed_out = connections->pushed_out,
                                .is_draining = connections->is_draining};
    pthread_mutex_unlock(&connections->lock);
    return info;
}
