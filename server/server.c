#include "server.h"

#include "http.h"
#include "listener.h"

#include <stdlib.h>
#include <unistd.h>

struct sb_server {
    sb_service service;
    sb_listener listener;
    sb_http *http;
};

static sb_status start(sb_server *server, const sb_server_options *options, sb_error *error) {
    sb_service *service = &server->service;
    service->options = *options;
    const char *kernel;
    SB_TRY(sb_kernel_name(&kernel, error));
    /* First, so that a bad address leaves no new folder behind. */
    SB_TRY(sb_listener_bind(&server->listener, options->listen, error));
    service->is_on_loopback = server->listener.is_on_loopback;
    SB_TRY(sb_store_open(&service->store, options->store, error));
    SB_TRY(sb_cache_create(&service->cache, options->cache_bytes, error));
    SB_TRY(sb_catalog_create(&service->catalog, service->cache, error));
    SB_TRY(sb_pool_start(&service->pool, options->threads, error));
    SB_TRY(sb_listener_listen(&server->listener, error));
    return sb_http_start(&server->http, server->listener.fd, service, error);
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

void sb_server_stop(sb_server *server) {
    if (!server)
        return;
    if (!server->http && server->listener.fd >= 0)
        close(server->listener.fd);
    sb_http_stop(server->http); /* first, since its threads hold the feeds and leases */
    sb_pool_stop(server->service.pool);
    sb_catalog_free(server->service.catalog);
    sb_cache_free(server->service.cache);
    free(server);
}

const char *sb_server_url(const sb_server *server) { return server->listener.url; }
const char *sb_server_store(const sb_server *server) { return server->service.store.root; }
