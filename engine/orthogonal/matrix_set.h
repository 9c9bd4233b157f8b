/* A matrix set is the orthogonal matrices that share rows: [rows, blocks, columns] in f32, with a
   gain of 1.

   Where a matrix is square or wide, its rows are made a panel at a time as they are needed. A tall
   one needs every panel for any row. The work is cut into numbered pieces, which any threads may
   make at once, while others read the rows that are ready. */
#ifndef SB_MATRIX_SET_H
#define SB_MATRIX_SET_H

#include "engine/kernel/kernel.h"
#include "engine/tensor/box.h"
#include "support/threads.h"

typedef struct sb_matrix_set_id {
    uint8_t key[SB_KEY_SIZE];
    uint64_t stream;
    uint64_t rows, blocks, columns;
} sb_matrix_set_id;

typedef enum sb_piece_state { SB_PIECE_OPEN, SB_PIECE_TAKEN, SB_PIECE_MADE } sb_piece_state;

typedef struct sb_matrix_set {
    sb_matrix_set_id id;
    const sb_kernel *kernel;
    float *values;
    size_t panel_count, pieces_per_panel;
    struct sb_set_member *members; /* the reflectors of each block, until every piece is made */
    /* The set's owner guards these two with a lock. */
    uint8_t *states; /* of each piece */
    size_t unmade_count;
} sb_matrix_set;

/* The memory of a set while one thread makes it, or once it is finished. */
uint64_t sb_matrix_set_bytes(const sb_matrix_set_id *id, bool is_finished);

/* Returns false if memory runs out. Call sb_matrix_set_free in either case. */
bool sb_matrix_set_start(sb_matrix_set *out, const sb_matrix_set_id *id, const sb_kernel *kernel);

/* These two poll, so the caller holds no lock. */
void sb_matrix_set_free(sb_matrix_set *set);
void sb_matrix_set_free_reflectors(sb_matrix_set *set);

/* The panels that some rows need, and all the rows that those panels give. */
sb_span sb_matrix_set_panels(const sb_matrix_set *set, sb_span rows);
sb_span sb_matrix_set_rows(const sb_matrix_set *set, sb_span panels);

/* The pieces to make next for some panels, with the longest first. None waits for another, and some
   may be taken or made. There are none if the panels are ready. */
sb_span sb_matrix_set_next(const sb_matrix_set *set, sb_span panels);

/* Changes no state, so it needs no lock. False if the team stops. */
bool sb_matrix_set_make(const sb_matrix_set *set, size_t piece, sb_team *team);

#endif
