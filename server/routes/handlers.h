/* The functions behind the routes. A handler that fails leaves the response to the router. */
#ifndef SB_HANDLERS_H
#define SB_HANDLERS_H

#include "routes.h"

/* What a URL can carry, in its path or its query. */
typedef enum sb_parameter {
    SB_ID,
    SB_SEED,
    SB_DTYPE,
    SB_TENSOR,
    SB_SLICE,
    SB_FORMAT,
    SB_MODE,
    SB_BATCH_SIZE,
    SB_PARAMETER_COUNT
} sb_parameter;

typedef struct sb_call {
    const sb_service *service;
    const sb_request *request;
    const char *parameters[SB_PARAMETER_COUNT]; /* decoded; NULL if not given */
    sb_lease lease;                             /* the router releases it */
    uint64_t seed;
} sb_call;

typedef sb_status sb_handler(sb_response *response, sb_call *call, sb_error *error);

sb_handler sb_post_weights, sb_get_weights, sb_get_tensor;
sb_handler sb_post_plan, sb_list_plans, sb_get_plan, sb_delete_plan;
sb_handler sb_post_file, sb_list_files, sb_get_file, sb_delete_file;
sb_handler sb_get_health, sb_get_openapi, sb_get_page, sb_post_resolve;
sb_handler sb_post_probe, sb_post_calibrate;

/* Lease the plan of the call's body, or the stored plan of its id. */
sb_status sb_call_lease_body(sb_call *call, sb_error *error);
sb_status sb_call_lease_stored(sb_call *call, sb_error *error);

/* Sets the lease's file and the seed from the call's parameters. */
sb_status sb_call_open_file(sb_call *call, sb_error *error);

#endif
