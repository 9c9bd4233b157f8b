/* From a request to its response. */
#ifndef SB_ROUTES_H
#define SB_ROUTES_H

#include "message.h"
#include "server.h"

/* What all requests share. Each member is safe to use from any thread. */
typedef struct sb_service {
    sb_server_options options;
    sb_store store;
    sb_pool *pool;
    sb_catalog *catalog;
    sb_cache *cache;
    bool is_on_loopback;
} sb_service;

void sb_route(sb_response *response, const sb_service *service, const sb_request *request);

#endif
