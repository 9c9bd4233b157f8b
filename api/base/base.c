/* Making a base, and the digests that its files need. */
#include "api/base/base.h"

#include "api/checkpoint/chunks.h"
#include "support/numerics.h"

#include <stdlib.h>

/* A checkpoint may hold a tied tensor under each of its names, and then they must be equal. */
static sb_status check_tie(const sb_saved_tensor *a, const sb_saved_tensor *b, sb_error *error) {
    bool converts = sb_dtype_is_float(a->dtype) && sb_dtype_is_float(b->dtype);
    if (sb_saved_tensor_has_shape(a, b->shape, b->rank) && (a->dtype == b->dtype || converts)) {
        sb_dtype dtype = a->dtype == b->dtype ? a->dtype : SB_F64;
        const sb_saved_data both[] = {{a, dtype, NULL}, {b, dtype, NULL}};
        sb_digest digests[2] = {0};
        SB_TRY(sb_scan_run(&(sb_scan){both, 2, .digests = digests}, NULL, error));
        if (sb_digest_compare(&digests[0], &digests[1]) == 0)
            return SB_OK;
    }
    return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                   "\"%s\" and \"%s\" are one tensor in the layout, and differ in the base; untie "
                   "them, or name one with --redraw",
                   SB_SHOW(a->name), SB_SHOW(b->name));
}

static sb_status match(sb_base *base, const char *redraw, const char *grow, sb_error *error) {
    const sb_checkpoint *checkpoint = base->checkpoint;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        if (checkpoint->files[i].is_pipe)
            return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                           "a base is read twice, so it must be a file and not a pipe");
    SB_TRY(sb_base_pair(base, redraw, grow, error));
    SB_TRY(sb_base_check_drawn(base, redraw, error));
    SB_TRY(sb_base_follow_views(base, error));
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        size_t first = base->users[i] == SB_NO_TENSOR ? i : base->pairings[base->users[i]].source;
        if (first != i)
            SB_TRY(check_tie(checkpoint->tensors[first], checkpoint->tensors[i], error));
    }
    return SB_OK;
}

static sb_status hand_over(sb_base **out, sb_status status) {
    if (status != SB_OK) {
        sb_base_free(*out);
        *out = NULL;
    }
    return status;
}

sb_status sb_base_match(sb_base **out, const sb_plan *plan, const sb_checkpoint *checkpoint,
                        const char *redraw, const char *grow, sb_error *error) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return SB_FAIL_MEMORY(error);
    **out = (sb_base){.plan = plan, .checkpoint = checkpoint};
    sb_numerics saved = sb_numerics_enter();
    sb_status status = match(*out, redraw, grow, error);
    sb_numerics_leave(saved);
    return hand_over(out, status);
}

sb_status sb_base_data(sb_saved_data *out, const sb_base *base, size_t entry, sb_dtype dtype,
                       bool may_round, sb_error *error) {
    const sb_entry *planned = &base->plan->entries[entry];
    const sb_pairing *pairing = &base->pairings[entry];
    const sb_saved_tensor *saved = base->checkpoint->tensors[pairing->source];
    *out = (sb_saved_data){saved, dtype, pairing->is_grown ? planned->tensor.shape : NULL};
    bool are_floats = sb_dtype_is_float(dtype) && sb_dtype_is_float(saved->dtype);
    if (dtype == saved->dtype ||
        (are_floats && (may_round || sb_dtype_converts_exactly(dtype, saved->dtype))))
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                   "tensor \"%s\" is %s in the layout and %s in the base; %s",
                   SB_SHOW(planned->name), sb_dtypes[dtype].name,
                   sb_dtypes[saved->dtype].safetensors,
                   are_floats ? "choose with --dtype whether to keep its bits or to round it"
                              : "only f64, f32, f16 and bf16 convert, so correct the layout, or "
                                "name it with --redraw");
}

/* The items go by the checkpoint's tensors, so that it is read in order and each once. A copy has
   the dtype and shape of the entry that uses its source. */
static sb_status digest(sb_base *base, sb_selection *whole, bool may_round,
                        const sb_scan_options *options, sb_error *error) {
    size_t count = base->checkpoint->tensor_count;
    sb_saved_data *items = sb_arena_array(&base->arena, count, sizeof *items);
    sb_digest *digests = sb_arena_array(&base->arena, count, sizeof *digests);
    sb_kept *kept = sb_arena_array(&base->arena, whole->count, sizeof *kept);
    if (!items || !digests || !kept)
        return SB_FAIL_MEMORY(error);
    for (size_t i = 0; i < whole->count; i++) {
        const sb_pairing *pairing = &base->pairings[i];
        sb_dtype dtype = sb_entry_dtype(&whole->entries[i], whole->dtype);
        SB_TRY(pairing->is_kept
                   ? sb_base_data(&items[pairing->source], base, i, dtype, may_round, error)
                   : sb_base_check_view(base, i, error));
    }
    SB_TRY(sb_scan_run(&(sb_scan){items, count, .digests = digests}, options, error));
    for (size_t i = 0; i < whole->count; i++) {
        size_t source = base->pairings[i].source;
        if (base->pairings[i].is_kept)
            kept[i] = (sb_kept){true, digests[source], items[source],
                                items[source].shape ? items[source].tensor->shape : NULL};
    }
    whole->kept = kept;
    base->whole = *whole;
    return SB_OK;
}

sb_status sb_base_digest(sb_base *base, const sb_file_options *options, const sb_scan_options *scan,
                         sb_error *error) {
    if (options && (options->tensor || options->slice))
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "a base is for a whole plan, not for one tensor or a slice");
    sb_selection whole;
    SB_TRY(sb_select(&whole, base->plan, options, error));
    return digest(base, &whole, options && options->dtype, scan, error);
}

sb_status sb_base_create(sb_base **out, const sb_plan *plan, const sb_checkpoint *checkpoint,
                         const char *redraw, const sb_file_options *options,
                         const sb_scan_options *scan, sb_error *error) {
    SB_TRY(sb_base_match(out, plan, checkpoint, redraw, NULL, error));
    return hand_over(out, sb_base_digest(*out, options, scan, error));
}

void sb_base_free(sb_base *base) {
    if (base)
        sb_arena_free(&base->arena);
    free(base);
}

void sb_base_query(sb_base_info *out, size_t size, const sb_base *base, size_t tensor) {
    const sb_pairing *pairing = &base->pairings[tensor];
    sb_base_info info = {.source = pairing->source,
                         .is_kept = pairing->is_kept,
                         .is_named = pairing->is_named,
                         .is_copy = pairing->is_copy,
                         .is_grown = pairing->is_grown,
                         .is_refused =
                             !pairing->is_kept && sb_base_check_view(base, tensor, NULL) != SB_OK};
    if (info.is_kept && tensor < base->whole.count) {
        const sb_saved_data *data = &base->whole.kept[tensor].source;
        info.is_converted = data->dtype != data->tensor->dtype;
        info.is_rounded = !sb_dtype_converts_exactly(data->dtype, data->tensor->dtype);
    }
    memcpy(out, &info, sb_least(size, sizeof info));
}

bool sb_base_uses(const sb_base *base, size_t saved) { return base->users[saved] != SB_NO_TENSOR; }

static sb_status check_digested(const sb_base *base, sb_error *error) {
    if (base->whole.kept)
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL, "call sb_base_digest before making a file");
}

sb_status sb_base_open(sb_file **out, const sb_base *base, sb_error *error) {
    *out = NULL;
    SB_TRY(check_digested(base, error));
    return sb_file_open_selection(out, &base->whole, error);
}

sb_status sb_base_split(sb_split **out, const sb_base *base, uint64_t most_bytes, sb_error *error) {
    *out = NULL;
    SB_TRY(check_digested(base, error));
    return sb_split_selection(out, &base->whole, most_bytes, error);
}
