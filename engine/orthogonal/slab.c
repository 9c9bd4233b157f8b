#include "slab.h"

#include "box.h"
#include "float_mode.h"
#include "haar.h"
#include "words.h"

#include <stdlib.h>

typedef struct sb_slab_matrix {
    const sb_slab *slab;
    uint64_t block;
    sb_haar *haar;
} matrix;

static bool is_tall(const sb_slab_id *id) { return id->rows > id->columns; }
static size_t length_of(const sb_slab_id *id) { return is_tall(id) ? id->rows : id->columns; }
static size_t count_of(const sb_slab_id *id) { return is_tall(id) ? id->columns : id->rows; }

uint64_t sb_slab_bytes(const sb_slab_id *id, bool is_finished) {
    uint64_t values = id->rows * id->blocks * id->columns * sizeof(float);
    if (is_finished)
        return values;
    bool is_small = count_of(id) <= SB_HAAR_PANEL;
    uint64_t panel = length_of(id) * (is_small ? count_of(id) : SB_HAAR_PANEL) * sizeof(double);
    return values + panel +
           (is_small ? 1 : id->blocks) * sb_haar_bytes(length_of(id), count_of(id));
}

bool sb_slab_start(sb_slab *out, const sb_slab_id *id, const sb_kernel *kernel) {
    size_t panel_count = sb_divide_up(count_of(id), SB_HAAR_PANEL);
    *out = (sb_slab){.id = *id,
                     .kernel = kernel,
                     .values = malloc(id->rows * id->blocks * id->columns * sizeof(float)),
                     .panel_count = panel_count,
                     .is_ready = calloc(panel_count, sizeof(bool))};
    return out->values && out->is_ready;
}

static void free_reflectors(sb_slab *slab) {
    for (size_t i = 0; slab->matrices && i < slab->id.blocks; i++)
        sb_haar_free(slab->matrices[i].haar);
    free(slab->matrices);
    slab->matrices = NULL;
    slab->reflector_blocks = 0;
}

void sb_slab_free(sb_slab *slab) {
    free_reflectors(slab);
    free(slab->values);
    free(slab->is_ready);
}

sb_panels sb_slab_missing(const sb_slab *slab, uint64_t first_row, uint64_t end_row) {
    sb_panels panels = {0, slab->panel_count};
    if (!is_tall(&slab->id))
        panels = (sb_panels){first_row / SB_HAAR_PANEL, sb_divide_up(end_row, SB_HAAR_PANEL)};
    while (panels.first < panels.end && slab->is_ready[panels.first])
        panels.first++;
    return panels;
}

static void draw_normals(float *out, const void *context, uint64_t first, size_t count) {
    static const sb_draw STANDARD = {.formula = SB_FORMULA_QUANTILE, .scale = 1, .mass = 1};
    const matrix *of = context;
    const sb_kernel *kernel = of->slab->kernel;
    _Alignas(64) uint32_t room[SB_WORDS_MARGIN + SB_PAGE_WORDS + SB_SPARE_WORDS];
    uint32_t *words = room + SB_WORDS_MARGIN;
    sb_keystream keystream;
    kernel->cipher->start(&keystream, of->slab->id.key);
    femode_t mode = sb_float_mode_enter();
    for (size_t step; count > 0; out += step, first += step, count -= step) {
        step = count < SB_PAGE_WORDS ? count : SB_PAGE_WORDS;
        sb_words(words, kernel->cipher, &keystream, of->slab->id.stream, (of->block << 32) + first,
                 step);
        memset(words + step, 0, SB_SPARE_WORDS * sizeof *words);
        kernel->values(out, SB_F32, &STANDARD, words, step);
    }
    sb_float_mode_leave(mode);
}

static bool start_matrix(matrix *out, const sb_slab *slab, uint64_t block) {
    *out = (matrix){slab, block, NULL};
    out->haar = sb_haar_create(length_of(&slab->id), count_of(&slab->id), draw_normals, out);
    return out->haar != NULL;
}

/* Q is a tall matrix as it stands. Otherwise its columns are the rows. */
static bool make_panel(const matrix *of, size_t panel) {
    const sb_slab_id *id = &of->slab->id;
    size_t width = id->blocks * id->columns;
    return sb_haar_make_panel(of->slab->values + of->block * id->columns, is_tall(id) ? width : 1,
                              is_tall(id) ? 1 : width, of->haar, panel);
}

/* A matrix of one panel is one task, and keeps no reflectors. There may be millions of them. */
static bool make_small_matrix(void *slab, uint64_t block) {
    matrix small;
    bool made = start_matrix(&small, slab, block);
    for (size_t i = 0; made && i * SB_HAAR_BLOCK < count_of(&small.slab->id); i++)
        made = sb_haar_make_block(small.haar, i);
    made = made && make_panel(&small, 0);
    sb_haar_free(small.haar);
    return made;
}

typedef struct build {
    const sb_slab *slab;
    sb_panels panels;
} build;

static bool make_reflectors(void *context, uint64_t task) {
    const sb_slab *slab = context;
    return sb_haar_make_block(slab->matrices[task % slab->id.blocks].haar,
                              slab->reflector_blocks + task / slab->id.blocks);
}

/* The last panel takes the longest, so it goes first. */
static bool make_missing_panel(void *context, uint64_t task) {
    const build *b = context;
    size_t panel = b->panels.end - 1 - task / b->slab->id.blocks;
    return b->slab->is_ready[panel] ||
           make_panel(&b->slab->matrices[task % b->slab->id.blocks], panel);
}

static sb_fill_result make_reflectors_for(sb_slab *slab, size_t end_panel, unsigned threads,
                                          const sb_stop *stop) {
    if (!slab->matrices) {
        slab->matrices = calloc(slab->id.blocks, sizeof *slab->matrices);
        for (size_t i = 0; i < slab->id.blocks; i++)
            if (!slab->matrices || !start_matrix(&slab->matrices[i], slab, i))
                return SB_FILL_NO_MEMORY;
    }
    size_t columns =
        end_panel < slab->panel_count ? end_panel * SB_HAAR_PANEL : count_of(&slab->id);
    size_t needed = sb_divide_up(columns, SB_HAAR_BLOCK);
    if (needed <= slab->reflector_blocks)
        return SB_FILLED;
    sb_fill_result result = sb_parallel_spawn((needed - slab->reflector_blocks) * slab->id.blocks,
                                              threads, make_reflectors, slab, stop);
    slab->reflector_blocks = needed;
    return result;
}

sb_fill_result sb_slab_build(sb_slab *slab, sb_panels panels, unsigned threads,
                             const sb_stop *stop) {
    if (slab->panel_count == 1)
        return sb_parallel_spawn(slab->id.blocks, threads, make_small_matrix, slab, stop);
    sb_fill_result result = make_reflectors_for(slab, panels.end, threads, stop);
    if (result != SB_FILLED) {
        free_reflectors(slab); /* it is not known which of them were made */
        return result;
    }
    return sb_parallel_spawn((panels.end - panels.first) * slab->id.blocks, threads,
                             make_missing_panel, &(build){slab, panels}, stop);
}

bool sb_slab_publish(sb_slab *slab, sb_panels panels) {
    for (size_t panel = panels.first; panel < panels.end; panel++)
        slab->is_ready[panel] = true;
    if (memchr(slab->is_ready, false, slab->panel_count))
        return false;
    free_reflectors(slab);
    return true;
}
