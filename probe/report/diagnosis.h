/* What the checks share. Each check adds at most one finding, at the first layer that has the
   cause, and blames every layer that has it, so that a later check does not report its effects. */
#ifndef SB_DIAGNOSIS_H
#define SB_DIAGNOSIS_H

#include "probe/report/report.h"
#include "support/error.h"

#include <math.h>

/* What a row's place in the network says of it. */
typedef struct sb_row_context {
    bool feeds_weights;  /* a layer with a weight matrix comes after it */
    bool feeds_norm;     /* a norm takes its output before any weights do */
    bool feeds_other;    /* something that heeds its scale takes its output */
    bool is_silenced;    /* it is a layer of zeros, or follows one */
    bool is_blamed;      /* for a finding, reported or not */
    bool is_rectified;   /* the first activation after it is of the ReLU family */
    bool is_activated;   /* one of those or tanh takes its output */
    size_t stage;        /* the last row before it that sets a scale, or SB_NO_ROW */
    size_t last_dropout; /* since the last norm, or SB_NO_ROW */
} sb_row_context;

/* An initializer that a finding advises: a name, or else a normal with this std. */
typedef struct sb_remedy {
    const char *name;
    double std;
} sb_remedy;

/* One use of a parameter by a row. */
typedef struct sb_parameter_use {
    const sb_parameter_row *parameter;
    size_t row;
    bool has_remedy; /* in the finding in hand */
    sb_remedy remedy;
} sb_parameter_use;

typedef struct sb_diagnosis {
    sb_report *report;
    const sb_layer_row *layers;
    size_t count;
    sb_row_context *contexts;
    sb_parameter_use *uses;
    size_t use_count;
    size_t residual_count;
    bool is_pytorch;       /* and so the advice is in overrides, where a layout's is in rules */
    bool has_tied_head;    /* an embedding is also the output layer */
    bool has_bad_signal;   /* which says why gradients are bad too */
    sb_text cause, change; /* of the finding in hand */
} sb_diagnosis;

/* A check writes its finding's cause and change, and returns its row, or else SB_NO_ROW. */
typedef size_t sb_check(sb_diagnosis *d);

sb_check sb_check_symmetric, sb_check_stuck_zeros, sb_check_stuck_weights, sb_check_unbalanced;
sb_check sb_check_norm_scale, sb_check_saturated, sb_check_dead, sb_check_logits;
sb_check sb_check_dropout, sb_check_small_batch;
sb_check sb_check_exploding, sb_check_vanishing, sb_check_overflow;

/* ---- Rows and their contexts ---- */

/* Fills in all that the checks read. False if memory runs out. */
bool sb_diagnosis_begin(sb_diagnosis *out, sb_report *report);

bool sb_layer_is(const sb_layer_row *layer, const char *type);
bool sb_layer_rectifies(const sb_layer_row *layer);

/* A linear layer or a convolution. */
bool sb_layer_is_plain(const sb_layer_row *layer);

/* Whether it sets its output's scale. A batch norm on fresh running statistics does not. */
bool sb_layer_normalises(const sb_layer_row *layer);

/* A layer with a weight matrix, a norm, or a residual sum. */
bool sb_layer_is_stage(const sb_layer_row *layer);

/* Its first parameter with this role, or NULL. */
const sb_parameter_row *sb_layer_parameter(const sb_layer_row *layer, const char *role);

bool sb_parameter_is(const sb_parameter_row *parameter, const char *role);

static inline double sb_parameter_rms(const sb_parameter_row *parameter) {
    return hypot(parameter->mean, parameter->std);
}

/* The name by which a rule or an override finds it. */
static inline const char *sb_parameter_tensor(const sb_parameter_row *parameter) {
    return parameter->tied_to ? parameter->tied_to : parameter->name;
}

static inline bool sb_is_output_layer(const sb_diagnosis *d, size_t row) {
    return !d->layers[row].in_branch && !d->contexts[row].feeds_weights;
}

/* Blames all the rows with a fault, counts those after the first, and returns the first. */
size_t sb_blame_rows(size_t *others, sb_diagnosis *d,
                     bool (*has_fault)(const sb_diagnosis *d, size_t row));

/* Ends the cause's sentence, and says how many later layers have it too. */
void sb_end_cause(sb_diagnosis *d, size_t others);

/* ---- Advice ---- */

typedef enum sb_misfit { SB_TOO_SMALL_WEIGHTS, SB_TOO_LARGE_WEIGHTS, SB_FAR_OFF_WEIGHTS } sb_misfit;

/* Advises the initializer that suits a parameter's role, and the activation after it. */
void sb_advise_redraw(const sb_diagnosis *d, sb_parameter_use *use);

/* Advises that for every weight that is off in this way or off centre, and for every large bias,
   and says so, starting from `row`. False if there is none. */
bool sb_advise_scales(sb_diagnosis *d, size_t row, sb_misfit misfit);

/* `seedbed calibrate`, or what it is called for a PyTorch model. */
const char *sb_calibrate_command(const sb_diagnosis *d);

/* Writes the remedies as an object from patterns to initializers, and ends the change with how to
   apply them. It clears them for the next finding. */
void sb_write_overrides(sb_text *out, sb_diagnosis *d);

#endif
