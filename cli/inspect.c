#include "api/json/write.h"
#include "cli/command.h"
#include "cli/display.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct inspection {
    const sb_checkpoint *checkpoint;
    sb_checkpoint_info info;
    sb_statistics *tensors;
    uint64_t nan_count, infinity_count;
} inspection;

enum { NAME, SHAPE, DTYPE, MEAN, STD, MIN, MAX, ZEROS, NOTES, COLUMN_COUNT };

/* Equal constants, such as the scales of fresh norms, are nothing to point out. */
static bool is_notable_duplicate(const sb_statistics *s) {
    return s->duplicate_of != SB_NO_TENSOR && s->min != s->max;
}

static void add_notes(sb_text *cell, const inspection *in, const sb_statistics *s) {
    if (s->nan_count)
        sb_text_format(cell, "%" PRIu64 " NaN", s->nan_count);
    if (s->infinity_count)
        sb_text_format(cell, "%s%" PRIu64 " infinite", cell->length ? ", " : "", s->infinity_count);
    if (is_notable_duplicate(s))
        sb_text_format(cell, "%sduplicate of %s", cell->length ? ", " : "",
                       SB_SHOW(sb_stored_describe(in->checkpoint, s->duplicate_of).name));
    else if (s->min == s->max && s->finite_count > 1 && !cell->length)
        sb_text_add(cell, "constant");
}

static void describe(sb_text *cells, const void *context, size_t row) {
    const inspection *in = context;
    const sb_statistics *s = &in->tensors[row];
    sb_stored_info tensor = sb_stored_describe(in->checkpoint, row);
    uint64_t count = s->finite_count + s->nan_count + s->infinity_count;
    sb_text_add(&cells[NAME], SB_SHOW(tensor.name));
    sb_text_add(&cells[SHAPE], SB_SHOW_SHAPE(tensor.shape, tensor.rank));
    sb_text_add(&cells[DTYPE], tensor.dtype);
    const double numbers[] = {s->mean, s->std, s->min, s->max};
    for (size_t i = 0; i < SB_COUNT(numbers); i++) {
        if (s->finite_count)
            sb_text_format(&cells[MEAN + i], "%.4g", numbers[i]);
        else
            sb_text_add(&cells[MEAN + i], "-");
    }
    if (count)
        sb_text_format(&cells[ZEROS], "%.3g%%", 100 * (double)s->zero_count / (double)count);
    else
        sb_text_add(&cells[ZEROS], "-");
    add_notes(&cells[NOTES], in, s);
}

static sb_status print_table(const inspection *in, sb_error *error) {
    static const char *const HEADINGS[COLUMN_COUNT] = {"TENSOR", "SHAPE", "DTYPE", "MEAN", "STD",
                                                       "MIN",    "MAX",   "ZEROS", "NOTES"};
    size_t count = in->info.tensor_count;
    size_t duplicates = 0;
    for (size_t i = 0; i < count; i++)
        duplicates += is_notable_duplicate(&in->tensors[i]);
    SB_TRY(sb_table_print(&(sb_table){HEADINGS, COLUMN_COUNT, count, describe, in}, error));
    printf("\n%zu tensor%s, %" PRIu64 " elements, %s; %" PRIu64 " NaN, %" PRIu64
           " infinite; %zu duplicate%s\n",
           count, count == 1 ? "" : "s", in->info.element_count,
           sb_size_for_people((double)in->info.byte_count).text, in->nan_count, in->infinity_count,
           duplicates, duplicates == 1 ? "" : "s");
    return SB_OK;
}

static void write_tensor(sb_text *json, const inspection *in, size_t index) {
    const sb_statistics *s = &in->tensors[index];
    sb_stored_info tensor = sb_stored_describe(in->checkpoint, index);
    sb_put_line(json);
    sb_put_open(json, NULL, '{');
    sb_put_string(json, "name", tensor.name);
    sb_put_string(json, "file", tensor.file);
    sb_put_string(json, "dtype", tensor.dtype);
    sb_put_integers(json, "shape", tensor.shape, tensor.rank);
    sb_put_rounded(json, "mean", s->mean, DBL_DECIMAL_DIG);
    sb_put_rounded(json, "std", s->std, DBL_DECIMAL_DIG);
    sb_put_rounded(json, "min", s->min, DBL_DECIMAL_DIG);
    sb_put_rounded(json, "max", s->max, DBL_DECIMAL_DIG);
    sb_put_integer(json, "zeros", s->zero_count);
    sb_put_integer(json, "nan", s->nan_count);
    sb_put_integer(json, "inf", s->infinity_count);
    sb_put_string(json, "duplicate_of",
                  s->duplicate_of == SB_NO_TENSOR
                      ? NULL
                      : sb_stored_describe(in->checkpoint, s->duplicate_of).name);
    sb_put_close(json, '}');
}

static sb_status print_json(const inspection *in, sb_error *error) {
    sb_text json = {0};
    sb_put_open(&json, NULL, '{');
    sb_put_integer(&json, "elements", in->info.element_count);
    sb_put_integer(&json, "bytes", in->info.byte_count);
    sb_put_integer(&json, "nan", in->nan_count);
    sb_put_integer(&json, "inf", in->infinity_count);
    sb_put_open(&json, "tensors", '[');
    for (size_t i = 0; i < in->info.tensor_count; i++)
        write_tensor(&json, in, i);
    if (!json.failed)
        printf("%s\n]}\n", json.data); /* main checks the stream */
    free(json.data);
    return json.failed ? SB_FAIL_MEMORY(error) : SB_OK;
}

static sb_status inspect(inspection *in, const sb_arguments *arguments, sb_error *error) {
    sb_bar bar = sb_bar_start(in->info.byte_count);
    sb_scan_options options = sb_bar_scan(&bar, arguments->threads);
    sb_status status = sb_inspect(in->tensors, in->checkpoint, &options, error);
    sb_bar_finish(&bar);
    SB_TRY(sb_input_blame(status == SB_MISMATCH ? SB_INVALID_FILE : status, arguments->operand,
                          error));
    for (size_t i = 0; i < in->info.tensor_count; i++) {
        in->nan_count += in->tensors[i].nan_count;
        in->infinity_count += in->tensors[i].infinity_count;
    }
    return arguments->json ? print_json(in, error) : print_table(in, error);
}

sb_status sb_inspect_file(const sb_arguments *arguments, sb_error *error) {
    sb_checkpoint *checkpoint;
    SB_TRY(sb_input_checkpoint(&checkpoint, arguments->operand, SB_INVALID_FILE, error));
    inspection in = {.checkpoint = checkpoint, .info = sb_checkpoint_describe(checkpoint)};
    in.tensors = calloc(in.info.tensor_count + 1, sizeof *in.tensors);
    sb_status status = in.tensors ? inspect(&in, arguments, error) : SB_FAIL_MEMORY(error);
    free(in.tensors);
    sb_checkpoint_free(checkpoint);
    return status;
}
