#include "server/server.h"

#include "api/json/write.h"
#include "engine/orthogonal/matrix_cache.h"
#include "server/exchange.h"
#include "server/hub/history.h"
#include "server/telemetry/log.h"
#include "support/clock.h"
#include "support/cpus.h"
#include "support/inline.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DRAIN_POLL_MILLISECONDS = 10 };

struct sb_server {
    sb_service service;
    sb_listener listener;
    sb_http http;
};

static sb_status bind_safely(sb_server *server, const sb_server_options *options, sb_error *error) {
    sb_secrets *secrets = &server->service.secrets;
    SB_TRY(sb_guard_check_hosts(options->allowed_hosts, error));
    SB_TRY(sb_secrets_read_token(secrets, options->token_file, options->token, options->no_auth,
                                 error));
    SB_TRY(sb_secrets_read_tls(secrets, options->certificate_file, options->key_file, error));
    SB_TRY(sb_listener_bind(&server->listener, options->listen, error));
    if (server->listener.is_on_loopback || secrets->has_token || options->no_auth)
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                   "listening beyond loopback needs a token, from --token-file or SEEDBED_TOKEN; "
                   "or give --no-auth, which lets in anyone who can reach \"%s\"",
                   SB_SHOW(options->listen));
}

static sb_status serve(sb_server *server, sb_error *error) {
    sb_service *service = &server->service;
    SB_TRY(sb_connections_start(&service->connections, &service->options, error));
    SB_TRY(sb_metrics_create(&service->metrics, sb_route_count(), error));
    for (size_t i = 0; i < sb_route_count(); i++)
        sb_metrics_name_route(service->metrics, i, sb_route_describe(i).method,
                              sb_route_describe(i).pattern);
    SB_TRY(sb_listener_listen(&server->listener, error));
    int fd = server->listener.fd;
    server->listener.fd = -1;
    server->http =
        (sb_http){.callbacks = &sb_exchange_callbacks,
                  .context = service,
                  .certificate = service->secrets.certificate,
                  .key = service->secrets.key,
                  /* Out of reach, so that our own limit can answer with a 429. */
                  .most_connections = service->options.most_connections + 2 * SB_MOST_PENDING,
                  .idle_seconds = service->options.idle_seconds};
    SB_TRY(sb_http_start(&server->http, fd, error));
    char line[512];
    (void)snprintf(line, sizeof line, "seedbed: listening on %s://%s with the store \"%s\"",
                   service->secrets.key ? "https" : "http", server->listener.address,
                   SB_SHOW(service->store.root));
    return sb_log_start(line, error);
}

static sb_status start(sb_server *server, const sb_server_options *options, sb_error *error) {
    sb_service *service = &server->service;
    service->options = *options;
    service->options.threads = options->threads ? options->threads : sb_default_threads();
    /* Each of glibc's arenas keeps about the most that it ever held. Its eight for each CPU, which
       connections take in turn, would keep many times what the limits allow. */
    mallopt(M_ARENA_MAX, (int)sb_default_threads());
    /* Its fast bins are merged again at each allocation of a kibibyte, so in every request. */
    mallopt(M_MXFAST, 0);
    const char *kernel;
    SB_TRY(sb_kernel_name(&kernel, error));
    SB_TRY(bind_safely(server, options, error)); /* first, so that a mistake leaves no new folder */
    sb_store_limits limits = {options->store_bytes, options->reserve_bytes};
    SB_TRY(sb_store_open(&service->store, options->store, limits, error));
    sb_history_sweep(&service->store);
    service->cache = sb_matrix_cache_create(options->cache_bytes, true);
    if (!service->cache)
        return SB_FAIL_MEMORY(error);
    SB_TRY(sb_plan_cache_create(&service->plans, service->cache, options->plan_bytes, error));
    SB_TRY(sb_scheduler_start(&service->scheduler, &service->options, error));
    return serve(server, error);
}

uint64_t sb_server_memory(unsigned sixteenths) {
    return sixteenths * sb_least(sb_machine_bytes() / 16, 1 << 30);
}

sb_status sb_server_start(sb_server **out, const sb_server_options *options, sb_error *error) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return SB_FAIL_MEMORY(error);
    (*out)->listener.fd = -1;
    sb_status status = start(*out, options, error);
    if (status != SB_OK) {
        sb_server_stop(*out);
        *out = NULL;
    }
    return status;
}

/* Requests are counted first, since only they detach jobs. */
static uint64_t work_left(const sb_service *service) {
    uint64_t requests = sb_connections_describe(service->connections).working;
    return requests + sb_scheduler_describe(service->scheduler).detached;
}

static void log_work(const char *event, const sb_service *service) {
    sb_text line = sb_log_begin(event);
    sb_put_integer(&line, "unfinished", work_left(service));
    sb_log_end(&line);
}

void sb_server_drain(sb_server *server, const sb_cancel *cancel) {
    const sb_service *service = &server->service;
    uint64_t deadline = sb_now() + service->options.drain_seconds * SB_SECOND;
    sb_connections_drain(service->connections);
    log_work("draining", service);
    while (work_left(service) > 0 && sb_now() < deadline && !cancel->is_requested(cancel->context))
        sb_sleep(DRAIN_POLL_MILLISECONDS * SB_MILLISECOND);
    log_work("stopping", service);
}

void sb_server_stop(sb_server *server) {
    if (!server)
        return;
    if (server->listener.fd >= 0)
        close(server->listener.fd);
    sb_http_stop(&server->http); /* first, since its threads hold the feeds and leases */
    sb_scheduler_stop(server->service.scheduler);
    sb_plan_cache_free(server->service.plans);
    sb_matrix_cache_free(server->service.cache);
    sb_connections_stop(server->service.connections);
    free(server->service.metrics);
    sb_secrets_clear(&server->service.secrets);
    free(server);
    sb_log_flush();
}
