#include "api/checkpoint/chunks.h"

#include "api/shard/shard.h"
#include "support/float_mode.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { PAGE = 4096, MOST_CHUNKS = 256 };

/* A task reads once: a chunk, and with an item's last chunk, the small items that follow it. */
typedef struct slot {
    sb_chunk chunks[MOST_CHUNKS];
    size_t chunk_count;
    sb_status status;
    sb_error error;
} slot;

typedef struct scanning {
    const sb_scan *scan;
    const sb_scan_options *options;
    const sb_kernel *kernel;
    uint64_t *task_counts; /* before each item, and then in all */
    slot *slots;
    unsigned slot_count;
    char *buffers; /* one for each thread */
    atomic_bool is_taken[SB_MOST_THREADS];
    sb_team team;
} scanning;

static uint64_t size_of(const sb_saved_data *item) {
    return item->tensor ? sb_saved_data_size(item) : 0;
}

static bool is_as_saved(const sb_saved_data *item) {
    return item->dtype == item->tensor->dtype && !item->shape;
}

static bool follows(const sb_saved_data *item, const sb_saved_data *before) {
    return is_as_saved(item) && is_as_saved(before) && item->tensor->file == before->tensor->file &&
           item->tensor->byte_offset == before->tensor->byte_offset + before->tensor->byte_count;
}

static void count_tasks(uint64_t *counts, const sb_scan *scan) {
    const sb_saved_data *before = NULL;
    uint64_t used = 0; /* of the last task's buffer */
    size_t chunk_count = 0;
    for (size_t i = 0; i < scan->item_count; i++) {
        const sb_saved_data *item = &scan->items[i];
        uint64_t size = size_of(item);
        counts[i + 1] = counts[i];
        if (size == 0)
            continue;
        if (before && follows(item, before) && used + size <= SB_DIGEST_CHUNK &&
            chunk_count < MOST_CHUNKS && used % sb_most(sb_dtypes[item->dtype].size, 1) == 0) {
            used += size;
            chunk_count++;
        } else {
            counts[i + 1] += sb_divide_up(size, SB_DIGEST_CHUNK);
            used = (size - 1) % SB_DIGEST_CHUNK + 1;
            chunk_count = 1;
        }
        before = item;
    }
}

/* Returns their length. */
static size_t list_chunks(slot *out, const scanning *s, uint64_t task) {
    size_t item = 0;
    for (size_t end = s->scan->item_count; item + 1 < end;) {
        size_t middle = (item + end) / 2;
        *(s->task_counts[middle] <= task ? &item : &end) = middle;
    }
    uint64_t offset = (task - s->task_counts[item]) * SB_DIGEST_CHUNK;
    size_t total = 0;
    out->chunk_count = 0;
    do {
        size_t length = sb_least(size_of(&s->scan->items[item]) - offset, SB_DIGEST_CHUNK);
        if (length)
            out->chunks[out->chunk_count++] =
                (sb_chunk){.item = item, .byte_offset = offset, .length = length};
        total += length;
        offset = 0;
    } while (++item < s->scan->item_count && s->task_counts[item + 1] == task + 1);
    return total;
}

/* The first free buffer is mostly the one that this thread has just left, and has in its cache. */
static unsigned take_buffer(scanning *s, unsigned threads) {
    unsigned i = 0;
    while (atomic_exchange(&s->is_taken[i], true))
        i = (i + 1) % threads;
    return i;
}

static sb_status examine_chunk(const scanning *s, sb_chunk *chunk, char *bytes, sb_error *error) {
    const sb_scan *scan = s->scan;
    chunk->needs_digest = scan->digests != NULL;
    if (scan->check)
        SB_TRY(scan->check(scan->context, chunk, bytes, error));
    if (chunk->needs_digest)
        chunk->digest = sb_digest_chunk(s->kernel, bytes, chunk->length);
    if (scan->summaries)
        chunk->summary =
            sb_summary_of(s->kernel, scan->items[chunk->item].dtype, bytes, chunk->length);
    return SB_OK;
}

static void examine(void *context, uint64_t task) {
    scanning *s = context;
    slot *own = &s->slots[task % s->slot_count];
    size_t length = list_chunks(own, s, task);
    unsigned taken = take_buffer(s, (s->slot_count + 1) / 2);
    char *bytes = s->buffers + (size_t)taken * SB_DIGEST_CHUNK;
    femode_t saved = sb_float_mode_enter();
    own->status = sb_saved_data_read(bytes, &s->scan->items[own->chunks->item],
                                     own->chunks->byte_offset, length, &own->error);
    for (size_t i = 0; i < own->chunk_count && own->status == SB_OK;
         bytes += own->chunks[i++].length)
        own->status = examine_chunk(s, &own->chunks[i], bytes, &own->error);
    sb_float_mode_leave(saved);
    s->is_taken[taken] = false;
}

static void collect(void *context, uint64_t task) {
    scanning *s = context;
    slot *own = &s->slots[task % s->slot_count];
    if (own->status != SB_OK) {
        const char *name = s->scan->items[own->chunks->item].tensor->file->name;
        sb_team_fail(&s->team, sb_blame(own->status, name, &own->error), &own->error);
        return;
    }
    femode_t saved = sb_float_mode_enter();
    size_t length = 0;
    for (const sb_chunk *chunk = own->chunks; chunk < own->chunks + own->chunk_count; chunk++) {
        if (chunk->needs_digest)
            sb_digest_extend(&s->scan->digests[chunk->item], chunk->digest);
        if (s->scan->summaries)
            sb_summary_merge(&s->scan->summaries[chunk->item], &chunk->summary);
        length += chunk->length;
    }
    sb_float_mode_leave(saved);
    if (s->options->advance)
        s->options->advance(s->options->context, length);
}

static sb_status run(scanning *s, sb_error *error) {
    const sb_scan *scan = s->scan;
    SB_TRY(sb_kernel_choose(&s->kernel, error));
    s->task_counts = calloc(scan->item_count + 1, sizeof *s->task_counts);
    if (!s->task_counts)
        return SB_FAIL_MEMORY(error);
    count_tasks(s->task_counts, scan);
    bool has_pipe = false;
    for (size_t i = 0; i < scan->item_count; i++)
        has_pipe |= scan->items[i].tensor && scan->items[i].tensor->file->is_pipe;
    uint64_t task_count = s->task_counts[scan->item_count];
    sb_team_start(&s->team, has_pipe ? 1 : s->options->threads);
    s->slot_count = sb_team_slots(&s->team, task_count);
    unsigned threads = (s->slot_count + 1) / 2;
    s->slots = malloc(s->slot_count * sizeof *s->slots);
    s->buffers = s->slots ? aligned_alloc(PAGE, (size_t)threads * SB_DIGEST_CHUNK) : NULL;
    if (!s->buffers)
        return SB_FAIL_MEMORY(error);
    sb_team_in_order(&s->team, task_count, s->slot_count, examine, collect, s);
    return sb_team_status(&s->team, error);
}

sb_status sb_scan_run(const sb_scan *scan, const sb_scan_options *options, sb_error *error) {
    scanning s = {.scan = scan, .options = options ? options : &(sb_scan_options){0}};
    sb_status status = run(&s, error);
    free(s.buffers);
    free(s.slots);
    free(s.task_counts);
    return status;
}
