/* A report's JSON, as docs/reference/probe-report.md specifies it, with a line for each row. */
#include "api/json/write.h"
#include "probe/report/fields.h"
#include "probe/report/report.h"
#include "support/names.h"
#include "support/numerics.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* Nine digits are all that f32 arithmetic gives. */
static void write_numbers(sb_text *text, const void *row, sb_names table) {
    const sb_field *fields = table.rows;
    for (const sb_field *field = fields; field < fields + table.count; field++)
        if (field->offset != SB_NOT_A_NUMBER)
            sb_put_rounded(text, field->key, *sb_field_of(row, field), FLT_DECIMAL_DIG);
}

static void write_histogram(sb_text *text, const sb_histogram *histogram) {
    if (!isfinite(histogram->low) || !isfinite(histogram->high)) {
        sb_put_json(text, "histogram", "null");
        return;
    }
    sb_put_open(text, "histogram", '{');
    write_numbers(text, histogram, SB_NAMES(SB_HISTOGRAM_FIELDS));
    sb_put_integers(text, "counts", histogram->counts, SB_HISTOGRAM_BINS);
    sb_put_close(text, '}');
}

static void write_layer(sb_text *text, const sb_layer_row *layer) {
    sb_put_line(text);
    sb_put_open(text, NULL, '{');
    sb_put_string(text, "name", layer->name);
    sb_put_string(text, "type", layer->type);
    sb_put_rounded(text, "source", layer->source == SB_NO_ROW ? NAN : (double)layer->source,
                   FLT_DECIMAL_DIG);
    sb_put_bool(text, "in_branch", layer->in_branch);
    sb_put_bool(text, "ends_branch", layer->ends_branch);
    sb_put_bool(text, "in_band", sb_layer_is_in_band(layer));
    write_numbers(text, layer, SB_NAMES(SB_LAYER_FIELDS));
    write_histogram(text, &layer->histogram);
    sb_put_open(text, "parameters", '[');
    for (size_t i = 0; i < layer->parameter_count; i++) {
        sb_put_open(text, NULL, '{');
        sb_put_string(text, "name", layer->parameters[i].name);
        sb_put_string(text, "role", layer->parameters[i].role);
        sb_put_string(text, "tied_to", layer->parameters[i].tied_to);
        sb_put_bool(text, "transposed", layer->parameters[i].transposed);
        write_numbers(text, &layer->parameters[i], SB_NAMES(SB_PARAMETER_FIELDS));
        sb_put_close(text, '}');
    }
    sb_put_close(text, ']');
    sb_put_open(text, "steps", '[');
    for (size_t i = 0; i < layer->step_count; i++) {
        sb_put_open(text, NULL, '{');
        write_numbers(text, &layer->steps[i], SB_NAMES(SB_STEP_FIELDS));
        sb_put_close(text, '}');
    }
    sb_put_close(text, ']');
    sb_put_close(text, '}');
}

static void write_finding(sb_text *text, const sb_finding *finding, const sb_layer_row *layers) {
    sb_put_line(text);
    sb_put_open(text, NULL, '{');
    sb_put_string(text, "code", finding->code);
    sb_put_string(text, "layer", layers[finding->row].name);
    sb_put_integer(text, "row", finding->row);
    sb_put_string(text, "cause", finding->cause);
    sb_put_string(text, "change", finding->change);
    sb_put_json(text, "overrides", finding->overrides);
    sb_put_close(text, '}');
}

static void write_report(sb_text *text, const sb_report_info *report) {
    sb_put_open(text, NULL, '{');
    sb_put_decimal(text, "seed", report->seed);
    sb_put_string(text, "origin", report->origin);
    sb_put_string(text, "mode", report->mode);
    sb_put_string(text, "dtype", report->dtype);
    sb_put_integer(text, "batch_size", report->batch_size);
    sb_put_rounded(text, "batch_std", report->batch_std, FLT_DECIMAL_DIG);
    sb_put_open(text, "layers", '[');
    for (size_t i = 0; i < report->layer_count; i++)
        write_layer(text, &report->layers[i]);
    sb_text_add(text, "\n]");
    sb_put_open(text, "findings", '[');
    for (size_t i = 0; i < report->finding_count; i++)
        write_finding(text, &report->findings[i], report->layers);
    sb_text_add(text, "\n]}\n");
}

sb_status sb_report_json(char **out, const sb_report *report, sb_error *error) {
    sb_text text = {0};
    sb_numerics saved = sb_numerics_enter();
    write_report(&text, &report->info);
    sb_numerics_leave(saved);
    *out = text.failed ? NULL : text.data;
    if (text.failed)
        free(text.data);
    return text.failed ? SB_FAIL_MEMORY(error) : SB_OK;
}
