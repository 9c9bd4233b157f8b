/* The statistics of each tensor of a checkpoint, and which tensors are equal. */
#include "api/checkpoint/checkpoint.h"
#include "api/checkpoint/chunks.h"
#include "support/float_mode.h"

#include <math.h>
#include <stdlib.h>

typedef struct finding {
    const sb_saved_tensor *saved;
    size_t index;
    sb_digest digest;
} finding;

/* Any order in which equal tensors are next to each other. */
static int compare_contents(const finding *a, const finding *b) {
    int order = sb_digest_compare(&a->digest, &b->digest);
    if (order == 0)
        order = (int)a->saved->dtype - (int)b->saved->dtype;
    if (order == 0)
        order = (int)a->saved->rank - (int)b->saved->rank;
    if (order == 0)
        order = memcmp(a->saved->shape, b->saved->shape, a->saved->rank * sizeof(uint64_t));
    return order;
}

static int compare_findings(const void *left, const void *right) {
    const finding *a = left;
    const finding *b = right;
    int order = compare_contents(a, b);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static sb_statistics statistics_of(const sb_summary *summary) {
    sb_statistics result = {.finite_count = summary->count,
                            .zero_count = summary->zero_count,
                            .nan_count = summary->nan_count,
                            .infinity_count = summary->infinity_count,
                            .duplicate_of = SB_NO_TENSOR};
    bool any = summary->count > 0;
    result.mean = any ? (double)summary->mean : NAN;
    result.std = any ? (double)sqrtl(summary->scatter / (long double)summary->count) : NAN;
    result.min = any ? summary->min + 0.0 : NAN; /* which of two zeros is less depends on the ISA */
    result.max = any ? summary->max + 0.0 : NAN;
    return result;
}

static void report(sb_statistics *out, finding *findings, const sb_summary *summaries,
                   size_t count) {
    femode_t saved = sb_float_mode_enter();
    qsort(findings, count, sizeof *findings, compare_findings);
    const finding *first = findings;
    for (const finding *f = findings; f < findings + count; f++) {
        out[f->index] = statistics_of(&summaries[f->index]);
        if (compare_contents(first, f) != 0)
            first = f;
        if (first != f && f->saved->byte_count)
            out[f->index].duplicate_of = first->index;
    }
    sb_float_mode_leave(saved);
}

sb_status sb_inspect(sb_statistics *out, const sb_checkpoint *checkpoint,
                     const sb_scan_options *options, sb_error *error) {
    size_t count = checkpoint->tensor_count;
    finding *findings = calloc(count + 1, sizeof *findings);
    sb_saved_data *items = calloc(count + 1, sizeof *items);
    sb_scan scan = {items, count, .digests = calloc(count + 1, sizeof *scan.digests),
                    .summaries = calloc(count + 1, sizeof *scan.summaries)};
    sb_status status =
        findings && items && scan.digests && scan.summaries ? SB_OK : SB_FAIL_MEMORY(error);
    for (size_t i = 0; i < count && status == SB_OK; i++)
        items[i] = (sb_saved_data){checkpoint->tensors[i], checkpoint->tensors[i]->dtype, NULL};
    if (status == SB_OK)
        status = sb_scan_run(&scan, options, error);
    for (size_t i = 0; i < checkpoint->file_count && status == SB_OK; i++)
        status = sb_saved_file_check_end(&checkpoint->files[i], error);
    for (size_t i = 0; i < count && status == SB_OK; i++)
        findings[i] = (finding){checkpoint->tensors[i], i, scan.digests[i]};
    if (status == SB_OK)
        report(out, findings, scan.summaries, count);
    free(scan.summaries);
    free(scan.digests);
    free(items);
    free(findings);
    return status;
}
