/* Keeps recent matrix sets, so that the chunks, ranges and shards of a matrix do not each compute
   it. Whoever needs rows makes the pieces that are missing, so no work outlives its readers.

   Sets go oldest first when a new one needs their room. One that is held stays, and so does a large
   one that was used a moment ago, since its reader is probably between two chunks. If that leaves
   no room, a cache goes over its size, unless it is strict. Then large sets take turns: a newcomer
   queues, and a set that has had its turn is dropped for it, and made again if it is still needed.
 */
#ifndef SB_MATRIX_CACHE_H
#define SB_MATRIX_CACHE_H

#include "engine/orthogonal/matrix_set.h"

typedef struct sb_matrix_cache sb_matrix_cache;

/* For a cache that one reader owns: what it keeps besides the matrix that is being read. */
enum { SB_OWN_CACHE_BYTES = 32 << 20 };

/* NULL if memory runs out. */
sb_matrix_cache *sb_matrix_cache_create(uint64_t most_bytes, bool is_strict);

/* Nothing may be held. Accepts NULL. */
void sb_matrix_cache_free(sb_matrix_cache *cache);

/* Books room for sets that take `bytes`, if they would get it without queueing. It lasts until they
   are begun, or for a second, and only other bookings heed it. True also if they seem to have room
   already: some with this seed and this many elements together are there, or booked. */
bool sb_matrix_cache_book(sb_matrix_cache *cache, uint64_t seed, uint64_t elements, uint64_t bytes);

/* Where a fill gets its sets, and who makes them. */
typedef struct sb_matrix_source {
    sb_matrix_cache *cache;
    sb_team *team;
} sb_matrix_source;

typedef struct sb_matrix_request {
    sb_matrix_set_id id;
    sb_span rows;
    uint64_t reach; /* rows from here on will not be asked for next */
    uint64_t seed;
    /* Sets that take turns within a tensor's rows, or that it views, are of use only together, so
       they are kept and dropped as one. `family` is that tensor or NULL, and is never followed. */
    const void *family;
    uint64_t family_elements; /* that it needs at one time. It may keep twice as many */
} sb_matrix_request;

/* Start with {0}. */
typedef struct sb_matrix_hold {
    struct sb_cached_set *entry;
    const float *values;
    sb_span ready_rows;
    bool wants_more; /* of the set, after the last request */
    bool is_tiny;    /* then the set is not in the cache */
} sb_matrix_hold;

/* Waits or works until the request's rows are ready, and fails only with its team. Lets go of what
   was held before. A thread must not hold another set meanwhile, whose room this one may need. */
sb_status sb_matrix_acquire(sb_matrix_hold *hold, const sb_matrix_source *source,
                            const sb_kernel *kernel, const sb_matrix_request *request);

void sb_matrix_release(sb_matrix_hold *hold, sb_matrix_cache *cache);

#endif
