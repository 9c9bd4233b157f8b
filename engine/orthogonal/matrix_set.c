#include "engine/orthogonal/matrix_set.h"

#include "engine/kernel/words.h"
#include "engine/orthogonal/haar/haar.h"
#include "engine/orthogonal/haar/matrix.h"
#include "support/float_mode.h"

#include <stdlib.h>

/* A piece is one block of reflectors, or one panel, of one matrix. The reflectors are numbered
   first, and then the panels from the last, which takes the longest.

   A matrix of one panel keeps no reflectors, and there may be millions of them. So a piece is then
   whole matrices, of about this many elements together. */
enum { SMALL_PIECE_ELEMENTS = 1 << 14 };

_Static_assert(SB_HAAR_BLOCK == SB_HAAR_PANEL, "each panel adds one block of reflectors");

typedef struct sb_set_member {
    const sb_matrix_set *set;
    uint64_t block;
    sb_haar *haar;
} matrix;

static bool is_tall(const sb_matrix_set_id *id) { return id->rows > id->columns; }
static size_t length_of(const sb_matrix_set_id *id) { return sb_most(id->rows, id->columns); }
static size_t count_of(const sb_matrix_set_id *id) { return sb_least(id->rows, id->columns); }

uint64_t sb_matrix_set_bytes(const sb_matrix_set_id *id, bool is_finished) {
    uint64_t values = id->rows * id->blocks * id->columns * sizeof(float);
    if (is_finished)
        return values;
    bool is_small = count_of(id) <= SB_HAAR_PANEL;
    uint64_t panel = length_of(id) * (is_small ? count_of(id) : SB_HAAR_PANEL) * sizeof(double);
    return values + panel +
           (is_small ? 1 : id->blocks) * sb_haar_bytes(length_of(id), count_of(id));
}

static void draw_normals(float *out, const void *context, uint64_t first, size_t count) {
    static const sb_draw STANDARD = {.formula = SB_FORMULA_QUANTILE, .scale = 1, .mass = 1};
    const matrix *of = context;
    const sb_kernel *kernel = of->set->kernel;
    _Alignas(64) uint32_t room[SB_WORDS_MARGIN + SB_PAGE_WORDS + SB_SPARE_WORDS];
    uint32_t *words = room + SB_WORDS_MARGIN;
    sb_keystream keystream;
    kernel->cipher->start(&keystream, of->set->id.key);
    femode_t mode = sb_float_mode_enter();
    for (size_t step; count > 0; out += step, first += step, count -= step) {
        step = sb_least(count, SB_PAGE_WORDS);
        sb_words(words, kernel->cipher, &keystream, of->set->id.stream, (of->block << 32) + first,
                 step);
        memset(words + step, 0, SB_SPARE_WORDS * sizeof *words);
        kernel->values(out, SB_F32, &STANDARD, words, step);
    }
    sb_float_mode_leave(mode);
}

static bool start_matrix(matrix *out, const sb_matrix_set *set, uint64_t block) {
    *out = (matrix){set, block, NULL};
    out->haar = sb_haar_create(length_of(&set->id), count_of(&set->id), draw_normals, out);
    return out->haar != NULL;
}

static size_t matrices_per_piece(const sb_matrix_set_id *id) {
    return sb_divide_up(SMALL_PIECE_ELEMENTS, id->rows * id->columns);
}

static size_t reflector_piece_count(const sb_matrix_set *set) {
    return set->panel_count > 1 ? set->panel_count * set->pieces_per_panel : 0;
}

bool sb_matrix_set_start(sb_matrix_set *out, const sb_matrix_set_id *id, const sb_kernel *kernel) {
    *out = (sb_matrix_set){.id = *id,
                           .kernel = kernel,
                           .values = malloc(sb_matrix_set_bytes(id, true)),
                           .panel_count = sb_divide_up(count_of(id), SB_HAAR_PANEL),
                           .pieces_per_panel = sb_divide_up(id->blocks, matrices_per_piece(id))};
    out->unmade_count = reflector_piece_count(out) + out->panel_count * out->pieces_per_panel;
    out->states = calloc(out->unmade_count, sizeof *out->states);
    if (out->panel_count > 1) {
        out->members = calloc(id->blocks, sizeof *out->members);
        for (size_t i = 0; i < id->blocks; i++)
            if (!out->members || !start_matrix(&out->members[i], out, i))
                return false;
    }
    return out->values && out->states;
}

void sb_matrix_set_free_reflectors(sb_matrix_set *set) {
    for (size_t i = 0; set->members && i < set->id.blocks; i++)
        sb_haar_free(set->members[i].haar);
    free(set->members);
    set->members = NULL;
}

void sb_matrix_set_free(sb_matrix_set *set) {
    sb_matrix_set_free_reflectors(set);
    sb_free_in_steps(set->values, sb_matrix_set_bytes(&set->id, true));
    free(set->states);
}

sb_span sb_matrix_set_panels(const sb_matrix_set *set, sb_span rows) {
    if (is_tall(&set->id))
        return (sb_span){0, set->panel_count};
    return (sb_span){rows.start / SB_HAAR_PANEL, sb_divide_up(rows.stop, SB_HAAR_PANEL)};
}

sb_span sb_matrix_set_rows(const sb_matrix_set *set, sb_span panels) {
    if (is_tall(&set->id))
        return (sb_span){0, set->id.rows};
    return (sb_span){panels.start * SB_HAAR_PANEL, panels.stop * SB_HAAR_PANEL};
}

static sb_span without_made(const sb_matrix_set *set, sb_span pieces) {
    while (pieces.start < pieces.stop && set->states[pieces.start] == SB_PIECE_MADE)
        pieces.start++;
    return pieces;
}

sb_span sb_matrix_set_next(const sb_matrix_set *set, sb_span panels) {
    if (set->unmade_count == 0)
        return (sb_span){0, 0};
    size_t each = set->pieces_per_panel;
    size_t end = reflector_piece_count(set) + set->panel_count * each;
    sb_span own = without_made(set, (sb_span){end - panels.stop * each, end - panels.start * each});
    if (own.start == own.stop || set->panel_count == 1)
        return own;
    sb_span reflectors = without_made(set, (sb_span){0, panels.stop * each});
    return reflectors.start < reflectors.stop ? reflectors : own;
}

/* Q is a tall matrix as it stands. Otherwise its columns are the rows. */
static bool make_panel(const matrix *of, size_t panel, sb_team *team) {
    const sb_matrix_set_id *id = &of->set->id;
    size_t width = id->blocks * id->columns;
    return sb_haar_make_panel(of->set->values + of->block * id->columns, is_tall(id) ? width : 1,
                              is_tall(id) ? 1 : width, of->haar, panel, team);
}

static bool make_small_matrices(const sb_matrix_set *set, size_t piece, sb_team *team) {
    size_t count = matrices_per_piece(&set->id);
    size_t end = sb_least((piece + 1) * count, set->id.blocks);
    for (size_t block = piece * count; block < end && sb_team_goes_on(team); block++) {
        matrix small;
        if (!start_matrix(&small, set, block))
            sb_team_fail(team, SB_NO_MEMORY, NULL);
        else if (sb_haar_make_block(small.haar, 0, team))
            make_panel(&small, 0, team);
        sb_haar_free(small.haar);
    }
    return team->status == SB_OK;
}

bool sb_matrix_set_make(const sb_matrix_set *set, size_t piece, sb_team *team) {
    if (set->panel_count == 1)
        return make_small_matrices(set, piece, team);
    const matrix *of = &set->members[piece % set->id.blocks];
    size_t index = piece / set->id.blocks;
    if (index < set->panel_count)
        return sb_haar_make_block(of->haar, index, team);
    return make_panel(of, 2 * set->panel_count - 1 - index, team);
}
