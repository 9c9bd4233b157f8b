/* What probing and calibrating share: from a layout and options to a program that can run. */
#ifndef SB_SESSION_H
#define SB_SESSION_H

#include "probe/run/program.h"
#include "seedbed_probe.h"
#include "support/crew.h"

typedef enum sb_purpose {
    SB_TO_PROBE,
    SB_TO_CALIBRATE,
    SB_TO_CALIBRATE_AGAIN, /* in the memory that the first round was admitted to */
} sb_purpose;

/* A scale that is this near 1 is left out, so that calibrating again changes nothing. */
#define SB_NEAR_ONE 1e-3

typedef struct sb_session {
    sb_purpose purpose;
    sb_network network;
    sb_program program;
    sb_team team;
    sb_crew crew;
    bool has_own_cancel; /* from the options, in place of the thread's until the session ends */
    const sb_cancel *callers_cancel;
    const char *mode;
    double most_bytes;
    double spare_bytes; /* of those, to work on several weights at once */
    size_t *use_counts; /* for each entry of the plan */
    float *batch;       /* the user's, or NULL */
} sb_session;

/* Checks the options and the limits, and only then reads the batch and makes the weights. Call it
   between sb_numerics_enter and sb_numerics_leave, and free `out` even after a failure. */
sb_status sb_session_begin(sb_session *out, sb_purpose purpose, const char *layout, size_t length,
                           const sb_probe_options *options, sb_error *error);
void sb_session_free(sb_session *session);

/* The failure, if any, of the team's work so far. */
sb_status sb_session_status(const sb_session *session, sb_error *error);

/* Refuses a batch that takes too much memory or work, and says how many samples would fit. */
sb_status sb_session_check_limits(sb_session *session, const sb_probe_options *options,
                                  sb_error *error);

/* Runs a task for each binding, on as many threads as the memory that one may take allows. */
void sb_session_each_binding(sb_session *session, sb_task_fn *run, void *context);

void sb_session_make_weights(sb_session *session);

#endif
