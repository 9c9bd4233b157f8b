/* The routes that describe the daemon, or serve its own running. */
#include "handlers.h"
#include "log.h"

#include <stdio.h>

sb_status sb_get_health(sb_response *response, sb_call *call, sb_error *error) {
    (void)call;
    const char *kernel;
    SB_TRY(sb_kernel_name(&kernel, error));
    sb_response_json(response, 200);
    sb_text_format(&response->text,
                   "{\"status\":\"ok\",\"version\":\"" SB_VERSION "\",\"kernel\":\"%s\"}\n",
                   kernel);
    return SB_OK;
}

sb_status sb_get_readiness(sb_response *response, sb_call *call, sb_error *error) {
    (void)error;
    if (sb_crowd_describe(call->service->crowd).is_draining) {
        sb_response_draining(response, 503);
    } else {
        sb_response_json(response, 200);
        sb_text_add(&response->text, "{\"status\":\"ready\"}\n");
    }
    return SB_OK;
}

sb_status sb_get_metrics(sb_response *response, sb_call *call, sb_error *error) {
    const sb_service *service = call->service;
    const char *kernel;
    SB_TRY(sb_kernel_name(&kernel, error));
    sb_crowd_info crowd = sb_crowd_describe(service->crowd);
    const struct {
        const char *name, *help;
        uint64_t value;
    } rows[] = {
        {"requests_in_flight", "Requests that a drain would wait for.", crowd.working},
        {"connections", "Open connections.", crowd.connections},
        {"connections_seated", "Those that count against --max-connections.", crowd.seated},
        {"connections_limit", "The value of --max-connections.", service->options.most_connections},
        {"connections_late_total", "Connections closed for slow headers or bodies.", crowd.late},
        {"connections_pushed_out_total", "Connections closed for newer ones.", crowd.pushed_out},
        {"body_bytes", "Room that long bodies hold.", crowd.body_bytes},
        {"draining", "1 once the daemon has been asked to stop.", crowd.is_draining},
        {"threads", "Threads that compute.", sb_pool_thread_count(service->pool)},
        {"log_dropped_lines_total", "Lines that standard error did not take.", sb_log_dropped()},
    };
    sb_text *text = &response->text;
    sb_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    sb_text_format(text,
                   "# HELP seedbed_build_info The version and the kernel.\n"
                   "# TYPE seedbed_build_info gauge\n"
                   "seedbed_build_info{version=\"" SB_VERSION "\",kernel=\"%s\"} 1\n",
                   kernel);
    for (size_t i = 0; i < SB_COUNT(rows); i++)
        sb_metrics_write_one(text, rows[i].name, rows[i].help, rows[i].value);
    sb_metrics_write(text, service->metrics);
    return SB_OK;
}

sb_status sb_post_ticket(sb_response *response, sb_call *call, sb_error *error) {
    sb_item plan;
    SB_TRY(sb_store_find(&plan, &call->service->store, SB_PLANS, call->parameters[SB_ID], error));
    char path[sizeof "/v1/plans//weights" + SB_ID_SIZE];
    char ticket[SB_TICKET_SIZE];
    (void)snprintf(path, sizeof path, "/v1/plans/%s/weights", plan.id);
    sb_ticket_write(ticket, &call->service->secrets, path);
    sb_response_json(response, 200);
    sb_response_header(response, "Cache-Control", "no-store");
    sb_text_format(&response->text, "{\"ticket\":\"%s\",\"seconds\":%d}\n", ticket,
                   SB_TICKET_SECONDS);
    return SB_OK;
}

sb_status sb_get_openapi(sb_response *response, sb_call *call, sb_error *error) {
    (void)call, (void)error;
    static const unsigned char DOCUMENT[] = {
#include "openapi.json.inc"
    };
    sb_response_json(response, 200);
    sb_text_append(&response->text, DOCUMENT, sizeof DOCUMENT);
    return SB_OK;
}
