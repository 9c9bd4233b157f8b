#include "probe/ops/chunks.h"

#include "support/float_mode.h"

#include <stdlib.h>
#include <sys/mman.h>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

enum { LEAST_CHUNK = 1 << 16 }; /* elements that repay starting a thread */
enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

/* The kernel may take a millisecond to give one, and a tile of a matrix lies across many. */
static void touch_page(void *memory, uint64_t page) { ((char *)memory)[page * HUGE_PAGE] = 0; }

void *sb_team_allocate(sb_team *team, size_t count, size_t size) {
    size_t unit = count * size < 2 * HUGE_PAGE ? CACHE_LINE : HUGE_PAGE;
    size_t bytes = sb_divide_up(count ? count * size : 1, unit) * unit;
    void *memory = aligned_alloc(unit, bytes);
    if (memory && unit == HUGE_PAGE) {
        size_t pages = count * size / HUGE_PAGE; /* the rest takes only the memory that it uses */
        (void)madvise(memory, pages * HUGE_PAGE, MADV_HUGEPAGE);
        sb_team_each(team, pages, touch_page, memory);
    }
    if (!memory)
        sb_team_fail(team, SB_NO_MEMORY, NULL);
    return memory;
}

typedef struct tasks {
    sb_task_fn *run;
    void *context;
} tasks;

static void run_task(void *context, uint64_t task) {
    const tasks *t = context;
    femode_t mode = sb_float_mode_enter();
#ifdef __x86_64__
    /* A vanishing signal passes through the subnormals, where some CPUs are 100 times slower. */
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
    t->run(t->context, task);
    sb_float_mode_leave(mode);
}

void sb_team_compute(sb_team *team, size_t task_count, sb_task_fn *run, void *context) {
    sb_team_each(team, task_count, run_task, &(tasks){run, context});
}

size_t sb_chunk_count(size_t items, size_t size) {
    return sb_least(sb_least(items, SB_MOST_CHUNKS), sb_divide_up(items * size, LEAST_CHUNK));
}

typedef struct chunks {
    sb_chunk_fn *run;
    void *context;
    size_t items, count;
} chunks;

static void run_chunk(void *context, uint64_t task) {
    const chunks *s = context;
    s->run(s->context, sb_chunk_of(s->items, task, s->count));
}

void sb_team_split(sb_team *team, size_t items, size_t size, sb_chunk_fn *run, void *context) {
    chunks s = {run, context, items, sb_chunk_count(items, size)};
    sb_team_compute(team, s.count, run_chunk, &s);
}
