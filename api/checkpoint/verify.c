/* Checks safetensors files against what their own metadata says they are. Each is read once, from
   start to end, so it may be a pipe. */
#include "api/checkpoint/checkpoint.h"
#include "api/checkpoint/chunks.h"
#include "api/file/safetensors.h"
#include "support/names.h"
#include "support/numerics.h"

#include <inttypes.h>
#include <stdlib.h>

/* Of one file. The arrays go by its sections, but for `kept`, which goes by the plan. */
typedef struct verification {
    const sb_saved_file *saved;
    const sb_scan_options *options;
    uint64_t seed;
    sb_plan *plan;
    sb_kept *kept;
    sb_file *file;
    sb_saved_data *items;
    sb_digest *digests;
} verification;

static sb_status open_from_metadata(verification *v, sb_error *error) {
    const sb_saved_file *saved = v->saved;
    SB_TRY(sb_seed_parse(&v->seed, saved->metadata.seed ? saved->metadata.seed : "", error));
    SB_TRY(sb_plan_parse(&v->plan, saved->metadata.plan, strlen(saved->metadata.plan), error));
    sb_file_options options = SB_FILE_OPTIONS;
    options.slice = saved->metadata.slice;
    sb_selection chosen;
    SB_TRY(sb_select(&chosen, v->plan, &options, error));
    if (saved->metadata.kept) {
        chosen.kept = v->kept = calloc(chosen.count + 1, sizeof *v->kept);
        if (!v->kept)
            return SB_FAIL_MEMORY(error);
        SB_TRY(sb_kept_parse(v->kept, v->plan, saved->metadata.kept, error));
    }
    return sb_file_open_selection(&v->file, &chosen, error);
}

/* Sets `*same` to how many of the bytes, from the first, are what the file should have there. */
static sb_status count_same(size_t *same, const verification *v, const char *bytes,
                            uint64_t byte_offset, size_t length, sb_error *error) {
    _Alignas(64) char expected[64 << 10];
    for (*same = 0; *same < length;) {
        size_t count = sb_least(sizeof expected, length - *same);
        const char *actual = bytes + *same;
        SB_TRY(sb_file_read(expected, v->file, v->seed, byte_offset + *same, count,
                            v->options ? v->options->threads : 0, error));
        if (memcmp(actual, expected, count) != 0) {
            for (size_t i = 0; actual[i] == expected[i]; i++)
                ++*same;
            break;
        }
        *same += count;
    }
    return SB_OK;
}

static sb_status check_header(const verification *v, sb_error *error) {
    size_t same;
    size_t length = sb_least(v->saved->header_length, v->file->header.length);
    SB_TRY(count_same(&same, v, v->saved->header, 0, length, error));
    if (same < length)
        return SB_FAIL(error, SB_MISMATCH, NULL,
                       "the header differs at byte %zu from the one that its plan gives", same);
    return SB_OK;
}

static sb_status prepare(verification *v, sb_error *error) {
    if (!v->saved->metadata.plan)
        return SB_FAIL(error, SB_INVALID_FILE, NULL,
                       "the file's metadata has no \"" SB_METADATA_PLAN
                       "\"; only files that seedbed made can be verified");
    SB_TRY(sb_blame_content(open_from_metadata(v, error), "cannot use the file's metadata", error));
    SB_TRY(check_header(v, error));

    size_t count = v->file->section_count;
    v->items = calloc(count + 1, sizeof *v->items);
    v->digests = calloc(count + 1, sizeof *v->digests);
    if (!v->items || !v->digests)
        return SB_FAIL_MEMORY(error);
    /* The headers are equal, so the orders differ only in where empty tensors stand. */
    const sb_saved_tensor *next = v->saved->tensors;
    for (size_t i = 0; i < count; i++) {
        if (v->file->sections[i].byte_count == 0)
            continue;
        while (next->byte_count == 0)
            next++;
        v->items[i] = (sb_saved_data){next, next->dtype, NULL};
        next++;
    }
    return SB_OK;
}

/* Checks that some bytes of a chunk are as they are drawn. */
static sb_status check_drawn(const verification *v, const sb_chunk *chunk, const char *bytes,
                             sb_span range, sb_error *error) {
    const sb_section *section = &v->file->sections[chunk->item];
    uint64_t start = chunk->byte_offset + range.start;
    uint64_t offset = v->items[chunk->item].tensor->byte_offset + start;
    size_t same;
    SB_TRY(count_same(&same, v, bytes + range.start, offset, sb_extent(range), error));
    if (same < sb_extent(range))
        return SB_FAIL(error, SB_MISMATCH, NULL,
                       "tensor \"%s\" differs at element %" PRIu64 " (byte %" PRIu64
                       " of the file)",
                       SB_SHOW(section->entry->name),
                       (start + same) / sb_dtypes[section->dtype].size, offset + same);
    return SB_OK;
}

/* Checks what lies beside a grown tensor's corner, and leaves zeros there, as its digest has. */
static sb_status check_grown(const verification *v, const sb_chunk *chunk, char *bytes,
                             sb_error *error) {
    const sb_section *section = &v->file->sections[chunk->item];
    const sb_tensor *tensor = &section->entry->tensor;
    size_t size = sb_dtypes[section->dtype].size;
    uint64_t first = chunk->byte_offset / size;
    uint64_t end = first + chunk->length / size;
    sb_span whole[SB_MOST_AXES];
    sb_box_whole(whole, tensor->shape, tensor->rank);
    sb_corner_walk walk;
    sb_corner_walk_start(&walk, section->kept->corner, whole, tensor->rank, first, end - first);
    for (uint64_t at = first, left = walk.count; at < end;) {
        sb_span kept = left ? sb_walk_next(&walk.in_box, left) : (sb_span){end, end};
        sb_span drawn = {(at - first) * size, (kept.start - first) * size};
        SB_TRY(check_drawn(v, chunk, bytes, drawn, error));
        memset(bytes + drawn.start, 0, sb_extent(drawn));
        left -= sb_extent(kept);
        at = kept.stop;
    }
    return SB_OK;
}

static sb_status check_chunk(const void *context, sb_chunk *chunk, char *bytes, sb_error *error) {
    const verification *v = context;
    const sb_kept *kept = v->file->sections[chunk->item].kept;
    chunk->needs_digest = kept != NULL;
    if (!kept)
        return check_drawn(v, chunk, bytes, (sb_span){0, chunk->length}, error);
    return kept->corner ? check_grown(v, chunk, bytes, error) : SB_OK;
}

static sb_status conclude(sb_verdict *verdict, const verification *v, sb_error *error) {
    for (size_t i = 0; i < v->file->section_count; i++) {
        const sb_section *section = &v->file->sections[i];
        if (section->kept && sb_digest_compare(&v->digests[i], &section->kept->digest) != 0)
            return SB_FAIL(error, SB_MISMATCH, NULL,
                           "tensor \"%s\", which was kept from a base, differs from its digest",
                           SB_SHOW(section->entry->name));
        verdict->kept_count += section->kept != NULL;
    }
    verdict->seed = v->seed;
    return sb_saved_file_check_end(v->saved, error);
}

/* What an index of seedbed's says that one of its files is. */
typedef struct expectation {
    const char *seed, *id;
} expectation;

static sb_status check_belongs(const verification *v, const expectation *expected,
                               sb_error *error) {
    char id[SB_ID_SIZE];
    sb_file_id(id, v->file, 0);
    if (strcmp(v->saved->metadata.seed, expected->seed) != 0)
        return SB_FAIL(error, SB_MISMATCH, NULL,
                       "it is from another run: its seed is %" PRIu64 ", and the index has %s",
                       v->seed, SB_SHOW(expected->seed));
    if (strcmp(id, expected->id) != 0)
        return SB_FAIL(error, SB_MISMATCH, NULL,
                       "it is from another run: its plan, dtype or base is not the index's");
    return SB_OK;
}

static sb_status check(sb_verdict *verdict, verification *v, const expectation *expected,
                       sb_error *error) {
    const char *name = v->saved->name;
    sb_status status = prepare(v, error);
    if (status == SB_INVALID_FILE && expected)
        status = SB_MISMATCH; /* the index vouched for it */
    if (status == SB_OK && expected)
        status = check_belongs(v, expected, error);
    SB_TRY(sb_blame(status, name, error));
    SB_TRY(
        sb_scan_run(&(sb_scan){v->items, v->saved->tensor_count, v->digests, NULL, check_chunk, v},
                    v->options, error));
    return sb_blame(conclude(verdict, v, error), name, error);
}

/* `expected` is NULL for a file on its own. */
static sb_status verify_file(sb_verdict *verdict, const sb_saved_file *saved,
                             const expectation *expected, const sb_scan_options *options,
                             sb_error *error) {
    verification v = {.saved = saved, .options = options};
    sb_status status = check(verdict, &v, expected, error);
    free(v.digests);
    free(v.items);
    sb_file_free(v.file);
    free(v.kept);
    sb_plan_free(v.plan);
    return status;
}

/* Opening found each listed tensor in its place. This finds what was taken off the lists. */
static sb_status check_totals(const sb_checkpoint *checkpoint, const sb_json *ids,
                              sb_error *error) {
    sb_json map = sb_json_member(&checkpoint->index, "weight_map");
    sb_json metadata = sb_json_member(&checkpoint->index, "metadata");
    sb_json total = sb_json_member(&metadata, "total_size");
    uint64_t total_size;
    SB_TRY(sb_json_whole(&total_size, &total, error));
    if (sb_json_length(ids) != checkpoint->file_count ||
        sb_json_length(&map) != checkpoint->tensor_count ||
        total_size != sb_checkpoint_describe(checkpoint).byte_count)
        return SB_FAIL(error, SB_MISMATCH, NULL, "its ids, weight_map and total_size disagree");
    return SB_OK;
}

static sb_status verify_all(sb_verdict *verdict, const sb_checkpoint *checkpoint,
                            const sb_scan_options *options, sb_error *error) {
    sb_json ours = sb_json_member(&checkpoint->index, "seedbed");
    sb_json seed = sb_json_member(&ours, "seed");
    sb_json ids = sb_json_member(&ours, "ids");
    expectation expected;
    if (sb_json_string(&expected.seed, &seed, NULL) != SB_OK ||
        sb_json_type_of(&ids) != SB_JSON_OBJECT)
        return SB_FAIL(
            error, SB_INVALID_FILE, NULL,
            "the index has no seed and ids; only files that seedbed made can be verified");
    SB_TRY(sb_blame_content(check_totals(checkpoint, &ids, error), "damaged index", error));
    SB_JSON_EACH (each, &ids) {
        const sb_saved_file *file = &checkpoint->files[each.path.index];
        if (strcmp(file->name, sb_json_key(&each)) != 0 ||
            sb_json_string(&expected.id, &each, NULL) != SB_OK)
            return SB_FAIL(error, SB_MISMATCH, NULL, "damaged index: its ids are not of its files");
        SB_TRY(verify_file(verdict, file, &expected, options, error));
    }
    return SB_OK;
}

sb_status sb_verify(sb_verdict *out, const sb_checkpoint *checkpoint,
                    const sb_scan_options *options, sb_error *error) {
    const sb_kernel *kernel;
    SB_TRY(sb_kernel_choose(&kernel, error)); /* its failure is not the file's fault */
    *out = (sb_verdict){0};
    if (checkpoint->folder)
        SB_TRY(sb_folder_check_strays(checkpoint, error));
    sb_numerics saved = sb_numerics_enter();
    sb_status status = checkpoint->index.item
                           ? verify_all(out, checkpoint, options, error)
                           : verify_file(out, checkpoint->files, NULL, options, error);
    sb_numerics_leave(saved);
    return status;
}
