#include "support/blocks.h"

#include "support/files.h"
#include "support/inline.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BLOCK_BYTES = 4 << 20,
    BLOCK_THREADS = 4, /* that such a block keeps busy */
    MOST_BLOCKS_JOINED = 8,
    MOST_IN_FLIGHT = 6,
    /* So many files fill any disk's queue. Further ones get little memory. */
    MOST_FAST_FILES = 4,
    SMALL_BLOCK_BYTES = 512 << 10,
};

typedef struct block block;

typedef struct transfer {
    int fd;
    const char *name;
    const sb_content *content;
    sb_status (*move)(const block *, sb_error *);
    size_t copies; /* of each block in memory */
    size_t block_bytes, slots, movers;
    bool is_direct;
} transfer;

struct block {
    const transfer *of;
    char *bytes;
    uint64_t byte_offset;
    size_t length;
    sem_t is_free;
    sb_status status;
    sb_error error;
};

/* The caller makes blocks in turn, and each mover takes the oldest that waits. */
typedef struct ring {
    const transfer *of;
    block blocks[MOST_IN_FLIGHT + 1];
    sem_t waiting; /* a post for each block, and then one for each mover to end it */
    _Atomic uint64_t made, taken;
} ring;

static sb_status copy_text(void *text, void *out, uint64_t byte_offset, size_t length,
                           sb_error *error) {
    (void)error;
    memcpy(out, (const char *)text + byte_offset, length);
    return SB_OK;
}

sb_content sb_content_of_text(const char *text) {
    return (sb_content){.size = strlen(text), .make = copy_text, .context = (void *)text};
}

static bool set_direct(int fd, bool is_direct) {
    int flags = fcntl(fd, F_GETFL);
    return fcntl(fd, F_SETFL, is_direct ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
}

static sb_status write_block(const block *b, sb_error *error) {
    const transfer *t = b->of;
    SB_TRY(sb_io_write_at(t->fd, b->bytes, b->length, b->byte_offset, t->name, error));
    if (t->is_direct || b->length < t->block_bytes)
        return SB_OK;
    /* Only clean pages can be dropped. A failure that this reports, fsync does not report again. */
    if (sync_file_range(t->fd, (off_t)b->byte_offset, (off_t)b->length,
                        SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0 &&
        errno != ENOSYS && errno != EINVAL && errno != EOPNOTSUPP)
        return sb_io_failure("write", t->name, error);
    posix_fadvise(t->fd, (off_t)b->byte_offset, (off_t)b->length, POSIX_FADV_DONTNEED);
    return SB_OK;
}

static sb_status differs(const char *name, sb_error *error) {
    return SB_FAIL(error, SB_MISMATCH, NULL, "\"%s\" is damaged", SB_SHOW(name));
}

static sb_status compare_block(const block *b, sb_error *error) {
    char *found = b->bytes + b->length;
    size_t length = b->length;
    sb_status status = sb_io_read_at(found, &length, b->of->fd, b->byte_offset, b->of->name, error);
    if (status != SB_OK && errno != EIO)
        return status;
    bool is_equal = status == SB_OK && length == b->length && memcmp(found, b->bytes, length) == 0;
    return is_equal ? SB_OK : differs(b->of->name, error);
}

static void move(block *b) {
    b->status = b->of->move(b, &b->error);
    /* Some file systems take the flag, and then refuse the call. */
    if (b->status == SB_IO_ERROR && errno == EINVAL && set_direct(b->of->fd, false))
        b->status = b->of->move(b, &b->error);
    sem_post(&b->is_free);
}

static void *keep_moving(void *context) {
    ring *r = context;
    for (;;) {
        TEMP_FAILURE_RETRY(sem_wait(&r->waiting));
        uint64_t turn = r->taken++;
        if (turn >= r->made)
            return NULL;
        move(&r->blocks[turn % r->of->slots]);
    }
}

/* The first failure so far, once a block has been moved. */
static sb_status outcome(const block *b, sb_status status, sb_error *error) {
    if (status != SB_OK || b->status == SB_OK)
        return status;
    if (error)
        *error = b->error;
    return b->status;
}

static sb_status make_blocks(ring *r, uint64_t count, bool has_movers, sb_error *error) {
    const sb_content *content = r->of->content;
    while (r->made < count) {
        block *b = &r->blocks[r->made % r->of->slots];
        TEMP_FAILURE_RETRY(sem_wait(&b->is_free));
        SB_TRY(outcome(b, SB_OK, error));
        b->byte_offset = r->made * b->length;
        SB_TRY(content->make(content->context, b->bytes, b->byte_offset, b->length, error));
        r->made++;
        if (has_movers)
            sem_post(&r->waiting);
        else
            move(b);
    }
    return SB_OK;
}

static sb_status move_whole_blocks(const transfer *t, uint64_t count, sb_error *error) {
    size_t slot_bytes = t->copies * t->block_bytes;
    size_t bytes = t->slots * slot_bytes;
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return SB_FAIL_MEMORY(error);
    madvise(memory, bytes, MADV_HUGEPAGE); /* a direct write pins every page */
    ring r = {.of = t};
    sem_init(&r.waiting, 0, 0);
    for (size_t i = 0; i < t->slots; i++) {
        r.blocks[i] = (block){.of = t, .bytes = memory + i * slot_bytes, .length = t->block_bytes};
        sem_init(&r.blocks[i].is_free, 0, 1);
    }
    pthread_t movers[MOST_IN_FLIGHT];
    size_t started = 0;
    while (started < sb_least(t->movers, count) &&
           pthread_create(&movers[started], NULL, keep_moving, &r) == 0)
        started++;

    sb_status status = make_blocks(&r, count, started > 0, error);

    for (size_t i = 0; i < started; i++)
        sem_post(&r.waiting);
    for (size_t i = 0; i < started; i++)
        pthread_join(movers[i], NULL);
    for (size_t i = 0; i < t->slots; i++) {
        status = outcome(&r.blocks[i], status, error);
        sem_destroy(&r.blocks[i].is_free);
    }
    sem_destroy(&r.waiting);
    munmap(memory, bytes);
    return status;
}

/* Direct calls take only whole sectors, so this goes through the page cache. */
static sb_status move_rest(const transfer *t, uint64_t byte_offset, sb_error *error) {
    block b = {.of = t, .byte_offset = byte_offset, .length = t->content->size - byte_offset};
    b.bytes = malloc(t->copies * b.length + 1);
    if (!b.bytes)
        return SB_FAIL_MEMORY(error);
    sb_status status = t->content->make(t->content->context, b.bytes, byte_offset, b.length, error);
    if (status == SB_OK)
        status = t->move(&b, error);
    free(b.bytes);
    return status;
}

/* Chooses the blocks and the threads that move them. */
static void size_ring(transfer *t, bool is_fast, bool is_in_memory) {
    size_t threads = sb_least(sb_most(t->content->threads, 1), MOST_BLOCKS_JOINED * BLOCK_THREADS);
    size_t joined = sb_divide_up(threads, BLOCK_THREADS);
    if (!is_fast) {
        t->block_bytes = SMALL_BLOCK_BYTES;
        t->movers = 1;
        t->slots = 2;
    } else if (is_in_memory) {
        /* The kernel takes one write to such a file at a time, and that sets the pace. It needs a
           core to itself, so a block has too little work for all the threads. */
        t->block_bytes = threads * SMALL_BLOCK_BYTES;
        t->movers = 1;
        t->slots = 4;
    } else {
        t->block_bytes = joined * BLOCK_BYTES;
        t->movers = (MOST_IN_FLIGHT - 2) / joined + 2;
        t->slots = t->movers + 1;
    }
}

static sb_status move_all(transfer t, sb_error *error) {
    static atomic_uint file_count;
    bool is_in_memory = sb_io_is_in_memory(t.fd);
    size_ring(&t, file_count++ < MOST_FAST_FILES, is_in_memory);
    uint64_t count = t.content->size / t.block_bytes;
    t.is_direct = count > 0 && !is_in_memory && set_direct(t.fd, true);
    sb_status status = count > 0 ? move_whole_blocks(&t, count, error) : SB_OK;
    if (t.is_direct)
        set_direct(t.fd, false);
    if (status == SB_OK)
        status = move_rest(&t, count * t.block_bytes, error);
    file_count--;
    return status;
}

sb_status sb_blocks_write(int fd, const sb_content *content, const char *name, sb_error *error) {
    return move_all(
        (transfer){.fd = fd, .name = name, .content = content, .move = write_block, .copies = 1},
        error);
}

sb_status sb_blocks_compare(int fd, const sb_content *content, const char *name, sb_error *error) {
    struct stat file;
    if (fstat(fd, &file) != 0)
        return sb_io_failure("read", name, error);
    if (!S_ISREG(file.st_mode) || (uint64_t)file.st_size != content->size)
        return differs(name, error);
    return move_all(
        (transfer){.fd = fd, .name = name, .content = content, .move = compare_block, .copies = 2},
        error);
}
