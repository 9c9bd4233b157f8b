/* Splitting a probe's arithmetic. How work is cut up never depends on the number of threads, and
   sums are added in the order of their parts, so any number gives the same bits. */
#ifndef SB_CHUNKS_H
#define SB_CHUNKS_H

#include "support/inline.h"
#include "support/threads.h"

#include <stddef.h>

/* For a function whose loops gain from wider vectors. It has the same bits either way. */
#ifdef __x86_64__
#define SB_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SB_VECTORIZED
#endif

enum { SB_MOST_CHUNKS = 64 };

/* For free(). It is aligned for vectors, on huge pages if it is large, and a failure is noted. */
void *sb_team_allocate(sb_team *team, size_t count, size_t size);

/* sb_team_each, with subnormals flushed to zero. */
void sb_team_compute(sb_team *team, size_t task_count, sb_task_fn *run, void *context);

/* Some items that follow each other. */
typedef struct sb_loop_chunk {
    size_t index; /* below SB_MOST_CHUNKS */
    size_t begin, end;
} sb_loop_chunk;

typedef void sb_chunk_fn(void *context, sb_loop_chunk chunk);

/* How many chunks are worth making of items that have `size` elements each. */
size_t sb_chunk_count(size_t items, size_t size);
void sb_team_split(sb_team *team, size_t items, size_t size, sb_chunk_fn *run, void *context);

/* One of `count` chunks that are as even as they can be. */
static inline sb_loop_chunk sb_chunk_of(size_t items, size_t index, size_t count) {
    return (sb_loop_chunk){index, items * index / count, items * (index + 1) / count};
}

/* The items of a chunk of groups, where the last group may be short. */
static inline sb_loop_chunk sb_chunk_items(sb_loop_chunk groups, size_t group_size, size_t items) {
    return (sb_loop_chunk){groups.index, groups.begin * group_size,
                           sb_least(groups.end * group_size, items)};
}

#endif
