/* How much memory things hold or will need, so that the daemon can keep to its limits. The shared
   library does not export this. */
#ifndef SB_FOOTPRINT_H
#define SB_FOOTPRINT_H

#include "seedbed.h"

uint64_t sb_plan_footprint(const sb_plan *plan);

/* Without its plan and its cache. */
uint64_t sb_file_footprint(const sb_file *file);

/* Whether a range reaches a tensor with orthogonal matrices, which may take seconds or minutes. */
bool sb_file_has_matrices(const sb_file *file, uint64_t byte_offset, uint64_t length);

typedef struct sb_matrix_footprint {
    uint64_t bytes;       /* the most of its cache at one time; 0 if there is no matrix */
    const char *tensor;   /* that needs that much */
    uint64_t elements;    /* of the matrices that it needs together */
    uint64_t total_bytes; /* of all the matrices of the tensors that it reaches, as f32 */
} sb_matrix_footprint;

/* What reading a range needs. */
sb_matrix_footprint sb_file_matrix_footprint(const sb_file *file, uint64_t byte_offset,
                                             uint64_t length);

/* Books the room for such a read, if it would get that now and not queue. It never waits. */
bool sb_file_book_room(const sb_file *file, uint64_t seed, const sb_matrix_footprint *needed);

#endif
