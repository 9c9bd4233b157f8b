/* The functions behind the routes. A handler that fails leaves the response to the router. */
#ifndef SB_HANDLERS_H
#define SB_HANDLERS_H

#include "api/file/footprint.h"
#include "api/json/write.h"
#include "server/hub/names.h"
#include "server/routes/routes.h"
#include "support/names.h"

/* What a URL can carry, in its path or its query. */
typedef enum sb_url_parameter {
    SB_URL_ID,
    SB_URL_SEED,
    SB_URL_DTYPE,
    SB_URL_TENSOR,
    SB_URL_SLICE,
    SB_URL_FORMAT,
    SB_URL_MODE,
    SB_URL_BATCH_SIZE,
    SB_URL_MODEL,
    SB_URL_REVISION,
    SB_URL_PATH,
    SB_URL_RECURSIVE,
    SB_URL_TICKET,
    SB_URL_FILENAME,
    SB_URL_COUNT
} sb_url_parameter;

typedef struct sb_call {
    const sb_service *service;
    const sb_request *request;
    const char *parameters[SB_URL_COUNT]; /* decoded; NULL if not given */
    sb_lease lease;                       /* the router releases it */
    sb_work *work; /* entered; the router frees it, unless the handler takes it */
    uint64_t seed;
    char commit[SB_COMMIT_SIZE]; /* of a leased model */
    const char *missing;         /* the Hub's code for what was not found */
} sb_call;

typedef sb_status sb_handler(sb_response *response, sb_call *call, sb_error *error);

sb_handler sb_post_weights, sb_get_weights, sb_get_tensor;
sb_handler sb_post_plan, sb_list_plans, sb_get_plan, sb_delete_plan;
sb_handler sb_post_file, sb_list_files, sb_get_file, sb_delete_file;
sb_handler sb_list_jobs, sb_get_job, sb_delete_job;
sb_handler sb_put_model, sb_list_models, sb_get_model, sb_delete_model;
sb_handler sb_hub_get_file, sb_hub_get_info, sb_hub_get_tree, sb_hub_post_paths,
    sb_hub_check_access;
sb_handler sb_get_health, sb_get_readiness, sb_get_metrics, sb_get_openapi;
sb_handler sb_get_page, sb_post_resolve, sb_post_ticket;
sb_handler sb_post_probe, sb_post_calibrate;

/* Lease the plan of the call's body, the model of its body, or the plan of the stored plan or file
   of its id. */
sb_status sb_call_lease_body(sb_call *call, sb_error *error);
sb_status sb_call_lease_model_body(sb_call *call, sb_error *error);
sb_status sb_call_lease_stored_plan(sb_call *call, sb_error *error);
sb_status sb_call_lease_stored_file(sb_call *call, sb_error *error);

/* A plan that was found in the store is not looked for again for so long: that would be a tenth of
   a small request on a local disk, and a round trip on a cluster's. A DELETE waits as long before
   it answers, so that no daemon serves the plan afterwards. */
#define SB_PLAN_FRESH_TIME SB_MILLISECOND

/* Sets the lease's file to the text of the stored plan of the call's id. */
sb_status sb_call_lease_plan_text(sb_call *call, sb_error *error);

/* Leases the model of the call's name and revision, and sets the seed and the commit. */
sb_status sb_call_lease_model(sb_call *call, sb_error *error);

/* Sets the lease's file and the seed from the call's parameters. */
sb_status sb_call_open_file(sb_call *call, sb_error *error);

typedef struct sb_range {
    const sb_file *file;
    uint64_t seed;
    uint64_t byte_offset, length; /* within the file */
} sb_range;

/* Gives what a range's orthogonal matrices need, and refuses it if they could never fit. */
sb_status sb_call_check_matrices(sb_matrix_footprint *out, const sb_call *call,
                                 const sb_range *range, sb_error *error);

/* The 201 of an item that is in the store. It leaves the object open. */
void sb_describe_created(sb_response *response, const sb_call *call, const sb_item *item);

/* Answers with the lease's file, or with the range asked for. It is offered as <id>.<extension>, or
 * under the URL's own name if `extension` is NULL. */
sb_status sb_call_send_file(sb_response *response, sb_call *call, const char *extension,
                            sb_error *error);

/* The body of such an answer: the bytes of the lease's file that the response names. */
sb_status sb_call_send_body(sb_response *response, sb_call *call, sb_error *error);

/* What the Hub's clients read in any answer. `failure` is NULL after a success. */
void sb_hub_add_headers(sb_response *response, const sb_call *call, const sb_error *failure);

#endif
