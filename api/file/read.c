/* The one way to get a file: read these bytes of it. */
#include "api/file/file.h"
#include "api/file/safetensors.h"
#include "support/threads.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LEAST_SHARE = 768 << 10,  /* it repays the start of a thread */
    STREAM_CHUNK = 256 << 10, /* long beside its set-up, and still in L2 for a sink */
    PAGE = 4096,
};

/* A range of a file, and the memory that holds it. */
typedef struct window {
    char *out;
    uint64_t start, end;
} window;

/* Copies what the window sees of some bytes that lie at `offset`. */
static void copy_visible(window to, const void *bytes, uint64_t offset, size_t length) {
    uint64_t start = offset > to.start ? offset : to.start;
    uint64_t end = sb_least(offset + length, to.end);
    if (start < end)
        memcpy(to.out + (start - to.start), (const char *)bytes + (start - offset), end - start);
}

static void read_header(window to, const sb_file *file, uint64_t seed) {
    copy_visible(to, file->header.data, 0, file->header.length);
    if (file->seed_offset) {
        char field[SB_SEED_FIELD_SIZE];
        copy_visible(to, field, file->seed_offset, sb_safetensors_seed_field(field, seed));
    }
}

/* A grown tensor is drawn, and then gets its corner, unless the file is only being verified. */
static void make_elements(void *out, const sb_kept *kept, const sb_fill_job *job, uint64_t first,
                          size_t count, sb_team *team) {
    if (!sb_kept_is_whole(kept))
        sb_team_fail(team, sb_fill(out, job, first, count), NULL);
    if (kept && kept->source.tensor) {
        sb_error cause;
        sb_status status = sb_saved_data_read_box(out, &kept->source, NULL, first, count, &cause);
        sb_team_fail(team, sb_blame(status, "the base", &cause), &cause);
    }
}

/* The window's offsets count from the section's start. Its ends may cut elements in two. */
static void read_section(window to, const sb_kept *kept, const sb_fill_job *job, sb_team *team) {
    size_t size = sb_dtypes[job->dtype].size;
    uint64_t first = sb_divide_up(to.start, size);
    uint64_t end = to.end / size;
    if (first < end)
        make_elements(to.out + (first * size - to.start), kept, job, first, end - first, team);
    const uint64_t edges[] = {to.start, to.end};
    for (size_t i = 0; i < SB_COUNT(edges); i++) {
        if (edges[i] % size) {
            char element[SB_LARGEST_ELEMENT] = {0};
            make_elements(element, kept, job, edges[i] / size, 1, team);
            copy_visible(to, element, edges[i] / size * size, size);
        }
    }
}

/* A range that is being read, maybe in chunks. */
typedef struct reading {
    const sb_file *file;
    uint64_t seed;
    window whole;
    uint64_t chunk_bytes;
    uint64_t slots; /* how many chunks `whole.out` has room for */
    sb_sink *sink;
    void *context;
    sb_error sink_error;
    sb_team team;
} reading;

static void read_window(window to, reading *r) {
    const sb_file *file = r->file;
    uint64_t at = to.start;
    if (at < file->header.length) {
        read_header(to, file, r->seed);
        at = file->header.length;
    }
    for (const sb_section *section = sb_section_at(file, at - file->header.length);
         at < to.end && r->team.status == SB_OK; section++) {
        uint64_t origin = file->header.length + section->data_offset;
        uint64_t end = sb_least(origin + section->byte_count, to.end);
        sb_fill_job job = {file->kernel,
                           &section->entry->tensor,
                           file->is_sliced ? file->slice.box : NULL,
                           section->dtype,
                           r->seed,
                           {file->cache, &r->team},
                           .plan_dtype = file->plan_dtype,
                           .skips_cache =
                               !r->sink && r->whole.end - r->whole.start >= SB_UNCACHED_BYTES};
        window part = {to.out + (at - to.start), at - origin, end - origin};
        read_section(part, section->kept, &job, &r->team);
        at = end;
    }
}

static window chunk_of(const reading *r, uint64_t task) {
    uint64_t start = r->whole.start + task * r->chunk_bytes;
    return (window){r->whole.out + task % r->slots * r->chunk_bytes, start,
                    sb_least(start + r->chunk_bytes, r->whole.end)};
}

static void read_chunk(void *context, uint64_t task) {
    read_window(chunk_of(context, task), context);
}

static void deliver_chunk(void *context, uint64_t task) {
    reading *r = context;
    window chunk = chunk_of(r, task);
    sb_status status = r->sink(r->context, chunk.out, chunk.end - chunk.start, &r->sink_error);
    sb_team_fail(&r->team, status, &r->sink_error);
}

static sb_status check_range(const sb_file *file, uint64_t byte_offset, size_t length,
                             sb_error *error) {
    if (byte_offset <= file->size && length <= file->size - byte_offset)
        return SB_OK;
    return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                   "cannot read %zu bytes at offset %" PRIu64 ": the file has %" PRIu64, length,
                   byte_offset, file->size);
}

sb_status sb_file_check_seed(const sb_file *file, uint64_t seed, sb_error *error) {
    return sb_seed_need_check(&file->seed_need, seed, error);
}

sb_status sb_file_read(void *out, const sb_file *file, uint64_t seed, uint64_t byte_offset,
                       size_t length, unsigned threads, sb_error *error) {
    SB_TRY(sb_file_check_seed(file, seed, error));
    SB_TRY(check_range(file, byte_offset, length, error));
    reading r = {.file = file,
                 .seed = seed,
                 .whole = {out, byte_offset, byte_offset + length},
                 .team.threads = threads};
    r.chunk_bytes = sb_team_task_length(&r.team, length, LEAST_SHARE);
    r.slots = sb_divide_up(length, r.chunk_bytes);
    sb_team_each(&r.team, r.slots, read_chunk, &r);
    return sb_team_status(&r.team, error);
}

sb_status sb_file_stream(const sb_file *file, uint64_t seed, unsigned threads, sb_sink *sink,
                         void *context, sb_error *error) {
    SB_TRY(sb_file_check_seed(file, seed, error));
    reading r = {.file = file,
                 .seed = seed,
                 .whole.end = file->size,
                 .chunk_bytes = STREAM_CHUNK,
                 .sink = sink,
                 .context = context,
                 .team.threads = threads};
    uint64_t chunk_count = sb_divide_up(file->size, STREAM_CHUNK);
    unsigned slots = sb_team_slots(&r.team, chunk_count);
    r.slots = slots;
    r.whole.out = aligned_alloc(PAGE, r.slots * STREAM_CHUNK);
    if (!r.whole.out)
        return SB_FAIL_MEMORY(error);
    sb_team_in_order(&r.team, chunk_count, slots, read_chunk, deliver_chunk, &r);
    free(r.whole.out);
    return sb_team_status(&r.team, error);
}
