/* Fills shards on the CPU. Their elements are numbered end to end and cut into equal tasks, so that
   one huge tensor and ten thousand tiny ones are shared out alike. */
#include "api/shard/shard.h"
#include "support/threads.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE /* Linux 5.14 has it, and glibc 2.35 */
#define MADV_POPULATE_WRITE 23
#endif

enum {
    HUGE_PAGE = 2 << 20,
    LEAST_POPULATED = 128 << 10,
    LEAST_SHARE = 1 << 18, /* of elements: it repays the start of a thread */
};

typedef struct filling {
    const sb_shard_job *jobs;
    uint64_t *ends; /* for each job, the number that follows its last element */
    size_t count;
    sb_piece_fn *make;
    sb_team team;
    uint64_t task_elements;
} filling;

static size_t job_at(const filling *f, uint64_t element) {
    size_t low = 0;
    for (size_t high = f->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (f->ends[middle] <= element)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void fill_task(void *context, uint64_t task) {
    filling *f = context;
    uint64_t at = task * f->task_elements;
    uint64_t end = sb_least(at + f->task_elements, f->ends[f->count - 1]);
    for (size_t i = job_at(f, at); at < end && f->team.status == SB_OK; i++) {
        const sb_shard_job *shard = &f->jobs[i];
        uint64_t first = at - (f->ends[i] - shard->element_count);
        uint64_t count = sb_least(f->ends[i], end) - at;
        if (count == 0)
            continue;
        f->make(shard, first, count, &f->team);
        at += count;
    }
}

/* Faulting fresh memory in by small pages takes five times as long as filling it. Every byte is
   about to be written, so huge pages waste nothing. */
static void ask_for_huge_pages(const sb_shard_job *shard) {
    size_t size = shard->element_count * sb_dtypes[shard->job.dtype].size;
    size_t before = -(uintptr_t)shard->out % HUGE_PAGE;
    if (shard->out && size >= before + HUGE_PAGE)
        madvise(shard->out + before, (size - before) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

sb_status sb_shards_run(sb_shard_job *jobs, size_t count, unsigned threads, sb_piece_fn *make,
                        sb_error *error) {
    if (count == 0)
        return SB_OK;
    filling f = {jobs, calloc(count, sizeof *f.ends), count, make, .team.threads = threads};
    bool needs_cache = false;
    for (size_t i = 0; i < count; i++)
        needs_cache |= sb_has_orthogonal(jobs[i].job.tensor);
    sb_matrix_source matrices = {
        needs_cache ? sb_matrix_cache_create(SB_OWN_CACHE_BYTES, false) : NULL, &f.team};
    if (f.ends && (matrices.cache || !needs_cache)) {
        uint64_t total = 0;
        for (size_t i = 0; i < count; i++) {
            f.ends[i] = total += jobs[i].element_count;
            jobs[i].job.matrices = matrices;
            ask_for_huge_pages(&jobs[i]);
        }
        for (size_t i = 0; i < count; i++)
            jobs[i].job.skips_cache = total >= SB_UNCACHED_BYTES / sizeof(float);
        f.task_elements = sb_team_task_length(&f.team, total, LEAST_SHARE);
        sb_team_each(&f.team, sb_divide_up(total, f.task_elements), fill_task, &f);
    } else {
        sb_team_fail(&f.team, SB_NO_MEMORY, NULL);
    }
    sb_matrix_cache_free(matrices.cache);
    free(f.ends);
    return sb_team_status(&f.team, error);
}

/* One call maps small pages in three fifths of the time that their faults take. It is slow on pages
   that are mapped already, so one is asked about first. */
static void populate(char *memory, size_t size) {
    if (size < LEAST_POPULATED)
        return;
    size_t page = (size_t)getpagesize();
    size_t before = -(uintptr_t)memory % page;
    unsigned char residence;
    if (mincore(memory + before, 1, &residence) == 0 && !(residence & 1))
        madvise(memory + before, (size - before) / page * page, MADV_POPULATE_WRITE);
}

static void draw_piece(const sb_shard_job *job, uint64_t first, size_t count, sb_team *team) {
    char *out = job->out + first * sb_dtypes[job->job.dtype].size;
    size_t size = count * sb_dtypes[job->job.dtype].size;
    size_t head = sb_least(-(uintptr_t)out % HUGE_PAGE, size); /* huge pages lie between these */
    size_t tail = (size - head) % HUGE_PAGE;
    populate(out, head);
    populate(out + size - tail, tail);
    sb_team_fail(team, sb_fill(out, &job->job, first, count), NULL);
}

sb_status sb_shards_fill(const sb_shard *shards, size_t count, const sb_plan *plan, uint64_t seed,
                         unsigned threads, sb_error *error) {
    sb_shard_job *jobs;
    sb_status status = sb_shards_resolve(&jobs, shards, count, plan, seed, error);
    if (status == SB_OK)
        status = sb_shards_run(jobs, count, threads, draw_piece, error);
    free(jobs);
    return status;
}
