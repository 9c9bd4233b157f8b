/* Which tensors to draw again, and how. */
#include "probe/report/diagnosis.h"

#define SMALL_STD 0.02 /* GPT-2's and BERT's */
#define MOST_BIAS 1.5  /* an open forget gate has 1 */
#define NEAR 1.1       /* a weight within this factor of the std that suits it is left alone */
#define FAR 3.0

const char *sb_calibrate_command(const sb_diagnosis *d) {
    return d->is_pytorch ? "seedbed.torch.calibrate" : "seedbed calibrate";
}

static double fan_in_of(const sb_diagnosis *d, const sb_parameter_use *use) {
    return isnan(use->parameter->fan_in) ? d->layers[use->row].fan_in : use->parameter->fan_in;
}

static sb_remedy suited_to(const sb_diagnosis *d, const sb_parameter_use *use) {
    const sb_parameter_row *parameter = use->parameter;
    const sb_layer_row *layer = &d->layers[use->row];
    double unit_std = 1 / sqrt(fan_in_of(d, use));
    if (sb_parameter_is(parameter, "bias"))
        return (sb_remedy){"zeros", 0};
    if (sb_parameter_is(parameter, "scale"))
        return (sb_remedy){"ones", 0};
    if (sb_parameter_is(parameter, "recurrent"))
        return (sb_remedy){"orthogonal", unit_std};
    if (sb_layer_is(layer, "embedding"))
        return (sb_remedy){NULL, d->has_tied_head ? SMALL_STD : 1};
    if (!isnormal(unit_std) || (d->has_tied_head && sb_is_output_layer(d, use->row)))
        return (sb_remedy){NULL, SMALL_STD};
    /* Each branch adds its variance to the main path's. */
    if (layer->ends_branch && d->residual_count > 1 && !d->contexts[use->row].feeds_norm)
        return (sb_remedy){NULL, unit_std / sqrt((double)d->residual_count)};
    sb_remedy remedy = d->contexts[use->row].is_rectified
                           ? (sb_remedy){"kaiming_normal", M_SQRT2 * unit_std}
                           : (sb_remedy){"lecun_normal", unit_std};
    /* An override, like nn.init, would read the fans off the wrong axes. */
    if (parameter->transposed && d->is_pytorch)
        remedy.name = NULL;
    return remedy;
}

void sb_advise_redraw(const sb_diagnosis *d, sb_parameter_use *use) {
    use->remedy = suited_to(d, use);
    use->has_remedy = true;
}

/* A branch or an output layer may start as small as it likes, and zeros are meant. */
static bool is_misfit(const sb_diagnosis *d, const sb_parameter_use *use, sb_misfit misfit) {
    const sb_parameter_row *parameter = use->parameter;
    const sb_layer_row *layer = &d->layers[use->row];
    bool is_output = sb_is_output_layer(d, use->row) && sb_layer_is_plain(layer) &&
                     !d->contexts[use->row].is_activated;
    double rms = sb_parameter_rms(parameter);
    if (sb_parameter_is(parameter, "bias")) /* an output's may be the prior of a rare class */
        return (is_output ? parameter->std : rms) > MOST_BIAS;
    bool is_recurrent = sb_parameter_is(parameter, "recurrent");
    if (rms == 0 || !(is_recurrent || sb_parameter_is(parameter, "weight")))
        return false;
    double ratio = rms / suited_to(d, use).std;
    double tolerance = misfit == SB_FAR_OFF_WEIGHTS ? FAR : NEAR;
    bool may_be_small = layer->in_branch || is_output;
    return fabs(parameter->mean) > parameter->std / 2 ||
           (misfit != SB_TOO_SMALL_WEIGHTS && ratio > tolerance) ||
           (misfit != SB_TOO_LARGE_WEIGHTS && ratio < 1 / tolerance && !may_be_small);
}

static void describe_misfit(sb_diagnosis *d, const sb_parameter_use *use) {
    const sb_parameter_row *parameter = use->parameter;
    sb_text_format(&d->change, "%s ", SB_SHOW(parameter->name));
    if (sb_parameter_is(parameter, "bias")) {
        sb_text_format(&d->change, "is too large (mean %.3g, std %.3g). Start it at zero",
                       parameter->mean, parameter->std);
        return;
    }
    if (fabs(parameter->mean) > parameter->std / 2)
        sb_text_format(&d->change, "is not centred on 0 (mean %.3g)", parameter->mean);
    else
        sb_text_format(&d->change, "is too %s (std %.3g)",
                       parameter->std > use->remedy.std ? "large" : "small", parameter->std);
    sb_text_format(&d->change, ". Use %s (std %.3g)",
                   use->remedy.name ? use->remedy.name : "a normal", use->remedy.std);
}

bool sb_advise_scales(sb_diagnosis *d, size_t row, sb_misfit misfit) {
    const sb_parameter_use *example = NULL;
    size_t others = 0;
    for (sb_parameter_use *use = d->uses; use < d->uses + d->use_count; use++) {
        if (!is_misfit(d, use, misfit))
            continue;
        sb_advise_redraw(d, use);
        others += example != NULL;
        /* The row's own is the one to show, and its bias before its weight. */
        if (!example ||
            (use->row == row && (example->row != row || sb_parameter_is(use->parameter, "bias"))))
            example = use;
    }
    if (!example)
        return false;
    describe_misfit(d, example);
    if (others)
        sb_text_format(&d->change, ", and change %zu more tensor%s likewise", others,
                       others == 1 ? "" : "s");
    sb_text_format(&d->change, ", or run %s.", sb_calibrate_command(d));
    return true;
}
