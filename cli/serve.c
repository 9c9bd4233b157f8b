#include "command.h"
#include "server.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_SECONDS = 86400, MOST_AT_ONCE = 1000000 };

static sb_status read_limits(sb_server_options *out, const sb_arguments *given, sb_error *error) {
    const struct {
        sb_option option;
        uint64_t *bytes;
    } sizes[] = {
        {SB_OPTION_STORE_SIZE, &out->store_bytes}, {SB_OPTION_STORE_RESERVE, &out->reserve_bytes},
        {SB_OPTION_CACHE_SIZE, &out->cache_bytes}, {SB_OPTION_PROBE_MEMORY, &out->probe_bytes},
        {SB_OPTION_MAX_BODY, &out->body_bytes},
    };
    const struct {
        sb_option option;
        unsigned most, *count;
    } counts[] = {
        {SB_OPTION_MAX_CONNECTIONS, MOST_AT_ONCE, &out->most_connections},
        {SB_OPTION_MAX_JOBS, MOST_AT_ONCE, &out->most_jobs},
        {SB_OPTION_HEADER_TIMEOUT, MOST_SECONDS, &out->header_seconds},
        {SB_OPTION_IDLE_TIMEOUT, MOST_SECONDS, &out->idle_seconds},
        {SB_OPTION_DRAIN_TIMEOUT, MOST_SECONDS, &out->drain_seconds},
    };
    for (size_t i = 0; i < SB_COUNT(sizes); i++)
        SB_TRY(sb_arguments_size(sizes[i].bytes, given, sizes[i].option, error));
    for (size_t i = 0; i < SB_COUNT(counts); i++)
        SB_TRY(sb_arguments_count(counts[i].count, given, counts[i].option, counts[i].most, error));
    return SB_OK;
}

static sb_status read_options(sb_server_options *out, const sb_arguments *arguments,
                              sb_error *error) {
    const char *const *given = arguments->options;
    const char *token = getenv("SEEDBED_TOKEN"); /* never a flag, which any user could see in ps */
    *out = (sb_server_options)SB_SERVER_OPTIONS;
    if (given[SB_OPTION_LISTEN])
        out->listen = given[SB_OPTION_LISTEN];
    out->token_file = given[SB_OPTION_TOKEN_FILE];
    out->token = token && *token ? token : NULL;
    out->no_auth = given[SB_OPTION_NO_AUTH];
    out->allowed_hosts = given[SB_OPTION_ALLOW_HOST];
    out->certificate_file = given[SB_OPTION_TLS_CERT];
    out->key_file = given[SB_OPTION_TLS_KEY];
    out->store = given[SB_OPTION_STORE];
    out->threads = arguments->threads;
    out->no_log = given[SB_OPTION_NO_LOG];
    return read_limits(out, arguments, error);
}

sb_status sb_serve(const sb_arguments *arguments, sb_error *error) {
    /* Blocked before any thread starts, so that only sigwait sees them. */
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    (void)signal(SIGPIPE, SIG_IGN);

    sb_server_options options;
    sb_server *server;
    SB_TRY(read_options(&options, arguments, error));
    SB_TRY(sb_server_start(&server, &options, error));
    (void)fprintf(stderr, "seedbed: listening on %s with the store \"%s\"\n", sb_server_url(server),
                  SB_SHOW(sb_server_store(server)));
    int received;
    sigwait(&stop, &received);
    sb_server_stop(server);
    return SB_OK;
}
