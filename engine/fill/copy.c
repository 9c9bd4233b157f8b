/* Nothing of a source is kept, so a copy makes just the values that it needs, in one of three ways:

   - where its rows are rows of the source, they are made in place;
   - where its rows go across those of a plain draw, the cipher is asked for those very blocks, and
     gives four rows of words at a time, so that no value is ever moved;
   - otherwise it goes through a tile, which is filled in the source's order. */
#include "engine/fill/copy.h"

#include "engine/tensor/view.h"
#include "support/error.h"

#include <stdlib.h>

enum {
    TILE_BYTES = 64 << 10,
    LEAST_IN_PLACE = 64, /* consecutive values that repay a call of their own */
    LEAST_ACROSS = 16,
    ACROSS_WORDS = 512,
    LONGEST_GAP = 4, /* in a tile, making the values between is quicker than shorter runs */
};

typedef struct copier {
    char *out;
    uint64_t first; /* the number of the component at `out` */
    size_t out_size, source_size;
    sb_filler *source;
    const sb_fill_job *job; /* the source's */
    const sb_draw *draw;    /* NULL unless the source is one draw, with no parts and no mask */
    bool has_map;
    sb_map map;
    char *tiles; /* two, or NULL until they are needed */
} copier;

static char *place_of(const copier *c, uint64_t component) {
    return c->out + (component - c->first) * c->out_size;
}

/* ---- Reading the source ---- */

/* The ends of a run of components may cut complex elements in two. */
static sb_status read_run(char *out, const copier *c, sb_span run) {
    uint64_t components = sb_dtype_components(c->job->dtype);
    for (uint64_t count; run.start < run.stop; run.start += count, out += count * c->source_size) {
        uint64_t skipped = run.start % components;
        char element[SB_LARGEST_ELEMENT];
        bool is_cut = skipped > 0 || sb_extent(run) < components;
        count = is_cut ? 1 : sb_extent(run) - sb_extent(run) % components;
        SB_TRY(c->source->fill(is_cut ? element : out, c->source, NULL, run.start / components,
                               sb_divide_up(count, components)));
        if (is_cut)
            memcpy(out, element + skipped * c->source_size, c->source_size);
    }
    return SB_OK;
}

/* Whether a walk that has not begun gives a box of a real tensor, in the box's own order. */
static bool find_box(sb_span *out, const sb_tensor *tensor, const sb_walk *walk, size_t count) {
    sb_span whole[SB_MOST_AXES];
    sb_box_whole(whole, tensor->shape, tensor->rank);
    uint64_t first = walk->rest.start;
    uint64_t last = walk->rest.stop - 1;
    for (size_t i = 0; i < walk->axis_count; i++)
        last += (walk->axes[i].extent - 1) * walk->axes[i].stride;
    for (size_t axis = tensor->rank; axis-- > 0;) {
        uint64_t size = tensor->shape[axis];
        out[axis] = (sb_span){first % size, last % size + 1};
        if (out[axis].start >= out[axis].stop)
            return false;
        first /= size;
        last /= size;
    }
    sb_walk own;
    sb_walk_start(&own, out, whole, tensor->rank, 0);
    return sb_box_volume(out, tensor->rank) == count && own.row_length == walk->row_length &&
           own.axis_count == walk->axis_count &&
           memcmp(own.axes, walk->axes, own.axis_count * sizeof *own.axes) == 0;
}

/* Stores, one after another, the components that a walk through the source gives. */
static sb_status read_walk(char *out, const copier *c, sb_walk *walk, size_t count) {
    if (c->draw) {
        c->source->buffer.out = out;
        for (size_t done = 0; done < count; done += SB_STRIP) {
            SB_TRY(sb_poll(NULL));
            sb_word_buffer_append(&c->source->buffer, c->draw, walk,
                                  sb_least(count - done, SB_STRIP));
            sb_word_buffer_flush(&c->source->buffer);
        }
        return SB_OK;
    }
    sb_span box[SB_MOST_AXES];
    if (walk->axis_count > 0 && sb_dtype_components(c->job->dtype) == 1 &&
        find_box(box, c->job->tensor, walk, count))
        return c->source->fill(out, c->source, box, 0, count);
    for (sb_span run; count > 0; count -= sb_extent(run), out += sb_extent(run) * c->source_size) {
        run = sb_walk_next(walk, count);
        SB_TRY(read_run(out, c, run));
    }
    return SB_OK;
}

static void add_axis(sb_walk *walk, sb_loop loop) {
    walk->axes[walk->axis_count++] = (sb_walk_axis){0, loop.count, loop.source_stride};
}

/* ---- In place ---- */

/* How many of the fastest loops fill consecutive memory from rows of the source. */
static size_t count_in_place(uint64_t *volume, const sb_copy *copy) {
    const sb_loop *row = &copy->loops[copy->loop_count - 1];
    size_t count = 0;
    for (*volume = 1; row->source_stride == 1 && count < sb_least(copy->loop_count, SB_MOST_AXES) &&
                      (row - count)->out_stride == *volume;
         count++)
        *volume *= (row - count)->count;
    return count;
}

static sb_status copy_in_place(const copier *c, sb_copy *copy, size_t inner, uint64_t volume) {
    const sb_loop *row = &copy->loops[copy->loop_count - 1];
    uint64_t turns[SB_MOST_LOOPS] = {0};
    do {
        sb_walk walk;
        sb_walk_start_row(&walk, copy->source, row->count);
        for (size_t i = 1; i < inner; i++)
            add_axis(&walk, *(row - i));
        SB_TRY(read_walk(place_of(c, copy->out), c, &walk, volume));
    } while (sb_copy_advance(copy, turns, copy->loop_count - inner));
    return SB_OK;
}

/* ---- Across the rows of a draw ---- */

/* Rows of the output whose words are in the same blocks. */
typedef struct row_group {
    uint64_t block; /* of their first words */
    size_t count;
    struct {
        uint64_t out, word;
    } rows[SB_BLOCK_WORDS];
} row_group;

static sb_status make_rows(const copier *c, const row_group *group, sb_loop row) {
    enum { PITCH = ACROSS_WORDS + SB_SPARE_WORDS };
    _Alignas(64) uint32_t words[SB_BLOCK_WORDS * PITCH];
    _Alignas(64) char unmapped[ACROSS_WORDS * SB_LARGEST_ELEMENT];
    const sb_kernel *kernel = c->job->kernel;
    uint64_t stride = (uint64_t)((int64_t)row.source_stride / SB_BLOCK_WORDS);
    for (uint64_t done = 0; done < row.count; done += ACROSS_WORDS) {
        size_t count = sb_least(row.count - done, ACROSS_WORDS);
        if (done % SB_STRIP == 0)
            SB_TRY(sb_poll(NULL));
        kernel->cipher->encrypt_strided(words, PITCH, &c->source->buffer.keystream,
                                        group->block + done * stride, stride, count);
        for (size_t i = 0; i < group->count; i++) {
            uint32_t *own = words + group->rows[i].word * PITCH;
            char *out = place_of(c, group->rows[i].out + done);
            memset(own + count, 0, SB_SPARE_WORDS * sizeof *own);
            kernel->values(c->has_map ? unmapped : out, c->job->dtype, c->draw, own, count);
            if (c->has_map)
                kernel->map(out, &c->map, unmapped, count);
        }
    }
    return SB_OK;
}

static sb_status copy_across(const copier *c, sb_copy *copy) {
    sb_loop row = copy->loops[--copy->loop_count];
    sb_copy_follow_source(copy);
    sb_word_buffer_need_key(&c->source->buffer);
    uint64_t turns[SB_MOST_LOOPS] = {0};
    for (bool has_more = true; has_more;) {
        row_group group = {.block = copy->source / SB_BLOCK_WORDS};
        for (; has_more && group.count < SB_BLOCK_WORDS &&
               copy->source / SB_BLOCK_WORDS == group.block;
             has_more = sb_copy_advance(copy, turns, copy->loop_count)) {
            group.rows[group.count].out = copy->out;
            group.rows[group.count++].word = copy->source % SB_BLOCK_WORDS;
        }
        SB_TRY(make_rows(c, &group, row));
    }
    return SB_OK;
}

/* ---- Through a tile ---- */

/* Gives the walk that fills a tile for the copy, and the copy from that tile. Returns how many
   components it holds, or more than `room`. */
static uint64_t lay_out_tile(sb_walk *walk, sb_copy *move, const copier *c, const sb_copy *copy,
                             uint64_t room) {
    /* Gaps would multiply from one view to the next. */
    uint64_t gap = c->job->tensor->depth == 0 ? LONGEST_GAP : 1;
    uint64_t volume = 1;
    size_t i = copy->loop_count;
    *move = *copy;
    move->source = move->out = 0;
    for (; i > 0 && copy->loops[i - 1].source_stride <= sb_most(volume, gap); i--)
        volume += (copy->loops[i - 1].count - 1) * copy->loops[i - 1].source_stride;
    sb_walk_start_row(walk, copy->source, volume);
    for (; i > 0 && volume <= room; i--) {
        add_axis(walk, copy->loops[i - 1]);
        move->loops[i - 1].source_stride = volume;
        volume *= copy->loops[i - 1].count;
    }
    return volume;
}
_Static_assert(TILE_BYTES <= 1 << SB_MOST_AXES, "each axis of a tile's walk at least doubles it");

/* Halving this loop costs the least: it leaves long runs in both the source and the output. */
static sb_loop *widest_loop(sb_copy *copy) {
    sb_loop *widest = NULL;
    uint64_t most = 0;
    for (sb_loop *loop = copy->loops; loop < copy->loops + copy->loop_count; loop++) {
        uint64_t stride = sb_least(loop->source_stride, 2 * sb_stride_length(loop->out_stride));
        if (loop->count > 1 && (loop->count - 1) * stride >= most) {
            most = (loop->count - 1) * stride;
            widest = loop;
        }
    }
    return widest;
}

/* Whether it takes consecutive components to consecutive places. */
static bool is_in_order(const sb_copy *move) {
    uint64_t volume = 1;
    for (size_t i = move->loop_count; i-- > 0; volume *= move->loops[i].count)
        if (move->loops[i].source_stride != volume || move->loops[i].out_stride != volume)
            return false;
    return true;
}

/* Sets `is_done` unless the copy is too large. Not inlined, which keeps the recursion's frames
   small. */
__attribute__((noinline)) static sb_status try_tile(bool *is_done, const copier *c,
                                                    const sb_copy *whole) {
    uint64_t room = TILE_BYTES / sb_most(c->source_size, c->out_size);
    sb_copy copy = *whole;
    sb_copy_follow_source(&copy);
    sb_walk walk;
    sb_copy move;
    uint64_t volume = lay_out_tile(&walk, &move, c, &copy, room);
    *is_done = volume <= room;
    if (!*is_done)
        return SB_OK;
    SB_TRY(read_walk(c->tiles, c, &walk, volume));
    char *out = place_of(c, copy.out);
    char *values = c->tiles;
    if (c->has_map) {
        values = is_in_order(&move) ? out : c->tiles + TILE_BYTES;
        c->job->kernel->map(values, &c->map, c->tiles, volume);
    }
    if (values != out)
        sb_copy_move(out, values, &move, c->out_size);
    return SB_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): each call halves the copy */
static sb_status copy_by_tiles(const copier *c, sb_copy *copy) {
    bool is_done;
    SB_TRY(try_tile(&is_done, c, copy));
    if (is_done)
        return SB_OK;
    enum { LINE = 32 }; /* halves that end on one need not share a cache line */
    sb_loop *loop = widest_loop(copy);
    uint64_t count = loop->count;
    uint64_t half = count < 2 * LINE ? count / 2 : (count + LINE) / (2 * LINE) * LINE;
    loop->count = half;
    SB_TRY(copy_by_tiles(c, copy));
    loop->count = count - half;
    copy->source += half * loop->source_stride;
    copy->out += half * loop->out_stride;
    SB_TRY(copy_by_tiles(c, copy));
    loop->count = count;
    copy->source -= half * loop->source_stride;
    copy->out -= half * loop->out_stride;
    return SB_OK;
}

static sb_status run_copy(void *context, sb_copy *copy) {
    copier *c = context;
    uint64_t volume;
    size_t inner = count_in_place(&volume, copy);
    if (!c->has_map && (inner == copy->loop_count || volume >= LEAST_IN_PLACE))
        return copy_in_place(c, copy, inner, volume);
    sb_loop row = copy->loops[copy->loop_count - 1];
    if (c->draw && row.out_stride == 1 && row.count >= LEAST_ACROSS && row.source_stride != 0 &&
        row.source_stride % SB_BLOCK_WORDS == 0)
        return copy_across(c, copy);
    if (!c->tiles && !(c->tiles = malloc(c->has_map ? 2 * TILE_BYTES : TILE_BYTES)))
        return SB_NO_MEMORY;
    sb_copy_follow_source(copy);
    return copy_by_tiles(c, copy);
}

sb_status sb_copy_segment(char *out, sb_dtype dtype, const sb_span *frame, size_t rank,
                          uint64_t first, const sb_segment *segment, sb_filler *source) {
    const sb_fill_job *job = source->buffer.job;
    size_t components = sb_dtype_components(dtype);
    copier c = {.first = first * components,
                .out_size = sb_dtypes[sb_dtype_component(dtype)].size,
                .source_size = sb_dtypes[sb_dtype_component(job->dtype)].size,
                .source = source,
                .job = job};
    c.out = out;
    const sb_init *init = &job->tensor->init;
    if (job->tensor->part_count == 0 && init->mask == SB_MASK_NONE && sb_init_is_drawn(init))
        c.draw = &init->draw;
    c.has_map = sb_view_map(&c.map, &segment->init->view, job->dtype, dtype);
    sb_status status = sb_view_copies(segment, frame, rank, components, run_copy, &c);
    free(c.tiles);
    return status;
}
