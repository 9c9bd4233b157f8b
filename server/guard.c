/* Requests that are refused for what their headers say, before any route sees them. */
#include "server/exchange.h"
#include "support/inline.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>
#include <strings.h>

static const char SEPARATORS[] = ", ";

static bool refuse(sb_response *response, unsigned status, const char *code, const char *detail) {
    sb_response_problem(response, status, code, detail, "");
    return false;
}

/* A proxy might read these another way (RFC 9112, sections 3.2 and 6.3). */
static bool is_well_framed(sb_response *response, const sb_request *request) {
    const sb_header *headers = request->headers;
    if (headers[SB_HOST].count > 1 || (!headers[SB_HOST].value && request->needs_host))
        return refuse(response, 400, "invalid_request", "send exactly one Host header");
    if (request->has_authority && (!*request->authority || strchr(request->authority, '@')))
        return refuse(response, 400, "invalid_request",
                      "the request's URL must name a host, and no user");
    if (headers[SB_CONTENT_LENGTH].count + headers[SB_TRANSFER_ENCODING].count > 1)
        return refuse(response, 400, "invalid_request",
                      "send one Content-Length or one Transfer-Encoding header, and not both");
    const char *encoding = headers[SB_TRANSFER_ENCODING].value;
    if (encoding && strcasecmp(encoding, "chunked") != 0)
        return refuse(response, 400, "invalid_request", "the only Transfer-Encoding is chunked");
    return true;
}

/* An address, or "localhost": a name that no DNS server can point somewhere else. */
static bool is_fixed_host(const char *host) {
    char name[64];
    struct in6_addr address;
    bool bracketed = *host == '[';
    host += bracketed;
    size_t length = sb_least(strcspn(host, bracketed ? "]" : ":"), sizeof name - 1);
    *(char *)mempcpy(name, host, length) = '\0';
    return strcasecmp(name, "localhost") == 0 ||
           inet_pton(bracketed ? AF_INET6 : AF_INET, name, &address) == 1;
}

/* Without its port, or the dot that may end a name. */
static size_t name_length(const char *host, const char *ends) {
    size_t length = strcspn(host, ends);
    return length - (length > 0 && host[length - 1] == '.');
}

static bool is_listed(const char *host, const char *names) {
    size_t length = name_length(host, ":");
    for (; names && *(names += strspn(names, SEPARATORS)); names += strcspn(names, SEPARATORS))
        if (name_length(names, ":, ") == length && strncasecmp(names, host, length) == 0)
            return true;
    return false;
}

sb_status sb_guard_check_hosts(const char *names, sb_error *error) {
    for (const char *c = names; c && *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("-_.:, ", *c))
            return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                           "--allow-host: expected names such as gpu1,seedbed.lan, got \"%s\"",
                           SB_SHOW(names));
    return SB_OK;
}

/* Any web page can make a browser post to a port that it reaches, or rebind its own name to it. */
static bool is_from_no_other_site(sb_response *response, const sb_request *request,
                                  const char *allowed) {
    const char *host =
        request->has_authority ? request->authority : request->headers[SB_HOST].value;
    if (host && !is_fixed_host(host) && !is_listed(host, allowed))
        return refuse(response, 403, "forbidden",
                      "the Host header names another site; use localhost or an IP address, or "
                      "give the daemon a token or --allow-host");
    const char *origin = request->headers[SB_ORIGIN].value;
    const char *site = origin ? strstr(origin, "://") : NULL;
    site = site ? site + strlen("://") : NULL;
    if (origin && !(site && ((host && strcasecmp(site, host) == 0) || is_listed(site, allowed))))
        return refuse(response, 403, "forbidden",
                      "the Origin header names another site; pages there may not use this daemon");
    return true;
}

static const char *ticket_of(const sb_request *request) {
    for (size_t i = 0; i < request->argument_count; i++)
        if (strcmp(request->arguments[i].name, "ticket") == 0)
            return request->arguments[i].value;
    return NULL;
}

static bool is_authorized(sb_response *response, const sb_request *request,
                          const sb_route_info *route, const sb_secrets *secrets) {
    const char *given = request->headers[SB_AUTHORIZATION].value;
    const char *ticket = route->takes_ticket ? ticket_of(request) : NULL;
    if (route->is_open || (given && sb_token_matches(secrets, given)) ||
        (ticket && sb_ticket_matches(secrets, request->path, ticket)))
        return true;
    const char *detail = "this daemon needs its token, in the header Authorization: Bearer TOKEN";
    if (ticket)
        detail = "the ticket has expired, or is not for this URL";
    else if (given && route->is_hub) /* to any other words, clients say "not found" */
        detail = "Invalid credentials in Authorization header";
    else if (given)
        detail = "the Authorization header does not hold this daemon's bearer token";
    else if (route->is_hub)
        detail = "this seedbed daemon needs its token; set HF_TOKEN to it";
    refuse(response, 401, "unauthorized", detail);
    sb_response_header(response, "WWW-Authenticate", "Bearer realm=\"seedbed\"%s",
                       given ? ", error=\"invalid_token\"" : "");
    return false;
}

/* A browser sends no token by itself, so with one it does not matter which page is asking. */
bool sb_guard_admit(sb_response *response, const sb_service *service, const sb_request *request,
                    const sb_route_info *route) {
    return is_well_framed(response, request) &&
           (service->secrets.has_token
                ? is_authorized(response, request, route, &service->secrets)
                : is_from_no_other_site(response, request, service->options.allowed_hosts));
}
