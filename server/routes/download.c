/* An answer's body that is computed as its client takes it.

   While the connection's thread sends a block, idle threads of the team make the next ones. A
   client that stalls costs no work, and on a busy daemon each block is made in its own turn. */
#include "server/routes/handlers.h"
#include "support/inline.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SMALL_BODY_BYTES = 64 << 10,  /* so little is made before the headers, and sent with them */
    QUICK_MATRIX_BYTES = 4 << 20, /* matrices that take this much need milliseconds */
    /* With the HTTP library's own block and the socket's unsent bytes, a stalled client holds less
       than 1 MiB. */
    BLOCK_BYTES = 256 << 10,
    BLOCKS_AHEAD = 2,
    CACHE_LINE = 64,
};

#define SLOW_BLOCK (250 * SB_MILLISECOND)

typedef struct block {
    sb_offer offer;
    sb_range range;
    bool is_made;
    char *bytes;
} block;

typedef struct download {
    sb_stream stream;
    sb_lease lease;
    sb_work *work;
    sb_cancel client_gone;
    unsigned threads;
    sb_range rest;  /* what no block has been given yet */
    size_t current; /* the block that is sent next */
    uint64_t block_began;
    block blocks[BLOCKS_AHEAD];
    char room[];
} download;

static sb_status make(void *out, const sb_range *range, unsigned threads, sb_error *error) {
    SB_TRY(sb_poll(error));
    return sb_file_read(out, range->file, range->seed, range->byte_offset, range->length, threads,
                        error);
}

/* After a failure the connection's thread tries again. */
static void make_ahead(void *context, uint64_t task) {
    (void)task;
    block *next = context;
    next->is_made = make(next->bytes, &next->range, 1, NULL) == SB_OK;
}

static const sb_range *assign(download *body, block *next) {
    *next = (block){
        {.run = make_ahead, .context = next, .task_count = 1}, body->rest, false, next->bytes};
    next->range.length = sb_least(next->range.length, BLOCK_BYTES);
    body->rest.byte_offset += next->range.length;
    body->rest.length -= next->range.length;
    return &next->range;
}

/* A block that no thread has begun is made in place, which saves two switches and a copy just when
   CPUs are short. No matrix is begun ahead, since it may have to wait for room. */
static sb_status take_block(download *body, char *out) {
    block *next = &body->blocks[body->current++ % BLOCKS_AHEAD];
    sb_offer_withdraw(&next->offer);
    if (next->is_made)
        memcpy(out, next->bytes, next->range.length);
    else
        SB_TRY(make(out, &next->range, body->threads, NULL));
    sb_work_rest_briefly();
    const sb_range *range = assign(body, next);
    if (range->length > 0 && !sb_file_has_matrices(range->file, range->byte_offset, range->length))
        sb_offer_ahead(&next->offer);
    return SB_OK;
}

static bool read_download(sb_stream *stream, char *out, size_t length) {
    download *body = (download *)stream;
    if (length != body->blocks[body->current % BLOCKS_AHEAD].range.length)
        return false;
    body->block_began = sb_now();
    sb_work_enter(body->work);
    return sb_work_leave(take_block(body, out), NULL) == SB_OK;
}

static void close_download(sb_stream *stream) {
    download *body = (download *)stream;
    for (size_t i = 0; i < BLOCKS_AHEAD; i++)
        sb_offer_withdraw(&body->blocks[i].offer);
    sb_work_free(body->work);
    sb_lease_release(&body->lease);
    free(body);
}

/* Sending a block shows whether its client has left. The socket is asked only during a slow one,
   since it cannot tell that from a client which has closed its sending half and still reads. */
static bool is_abandoned(const void *context) {
    const download *body = context;
    return sb_now() - body->block_began > SLOW_BLOCK && sb_is_cancelled(&body->client_gone);
}

/* It takes the call's lease and work. `range` is empty if no body will be sent. */
static sb_status start_download(sb_response *response, sb_call *call, const sb_range *range,
                                sb_error *error) {
    /* Before 2.38, glibc's aligned_alloc cannot reuse what it has freed, and the heap grows. */
    size_t block_bytes = sb_most(sb_least(range->length, BLOCK_BYTES), 1);
    download *body = malloc(sizeof *body + CACHE_LINE + BLOCKS_AHEAD * block_bytes);
    if (!body)
        return SB_FAIL_MEMORY(error);
    *body = (download){
        .stream = {.block_bytes = block_bytes, .read = read_download, .close = close_download},
        .lease = call->lease,
        .work = call->work,
        .client_gone = call->request->client_gone,
        .threads = call->service->options.threads,
        .rest = *range};
    for (size_t i = 0; i < BLOCKS_AHEAD; i++) {
        body->blocks[i].bytes = body->room + -(uintptr_t)body->room % CACHE_LINE + i * block_bytes;
        assign(body, &body->blocks[i]);
    }
    sb_work_accept(body->work, (sb_cancel){is_abandoned, body});
    response->stream = &body->stream;
    call->lease = (sb_lease){0};
    call->work = NULL;
    return SB_OK;
}

/* Requests for one plan and seed share their matrices, whatever their ranges, slices and dtypes. */
static sb_status admit(const sb_call *call, const sb_matrix_footprint *needed, sb_error *error) {
    char key[SB_JOB_KEY_SIZE];
    (void)snprintf(key, sizeof key, "%s %" PRIu64, call->lease.id, call->seed);
    SB_TRY(sb_work_admit(key, error));
    uint64_t deadline = sb_now() + SB_PATIENCE;
    while (!sb_file_book_room(call->lease.file, call->seed, needed))
        SB_TRY(sb_work_wait(deadline, "--cache-size", error));
    return SB_OK;
}

sb_status sb_call_send_body(sb_response *response, sb_call *call, sb_error *error) {
    sb_range range = {call->lease.file, call->seed, response->byte_offset, response->length};
    sb_matrix_footprint needed;
    SB_TRY(sb_call_check_matrices(&needed, call, &range, error));
    if (response->status == 304 || strcmp(call->request->method, "HEAD") == 0)
        return start_download(response, call, &(sb_range){0}, error);
    if (needed.bytes > QUICK_MATRIX_BYTES || needed.total_bytes > QUICK_MATRIX_BYTES)
        SB_TRY(admit(call, &needed, error));
    if (range.length > SMALL_BODY_BYTES)
        return start_download(response, call, &range, error);
    response->text = (sb_text){.data = malloc(range.length + 1), .length = range.length};
    return response->text.data
               ? make(response->text.data, &range, call->service->options.threads, error)
               : SB_FAIL_MEMORY(error);
}
