#include "engine/fill/word_buffer.h"

enum { LONGEST_SHORT_ROW = 13 };

void sb_word_buffer_start(sb_word_buffer *buffer, const sb_fill_job *job) {
    buffer->job = job;
    buffer->has_key = false;
    buffer->draw = NULL;
    buffer->word_count = 0;
}

void sb_word_buffer_need_key(sb_word_buffer *buffer) {
    if (buffer->has_key)
        return;
    sb_key_derive(buffer->key, buffer->job->seed, buffer->job->tensor->key);
    buffer->job->kernel->cipher->start(&buffer->keystream, buffer->key);
    buffer->has_key = true;
}

void sb_word_buffer_flush(sb_word_buffer *buffer) {
    if (buffer->word_count == 0)
        return;
    const sb_fill_job *job = buffer->job;
    uint32_t *words = buffer->room + SB_WORDS_MARGIN;
    /* One memset would become `rep stos`, which waits for the last page's streaming stores. */
    SB_UNROLL for (size_t i = 0; i < SB_SPARE_WORDS; i += SB_BLOCK_WORDS) {
        memset(words + buffer->word_count + i, 0, SB_BLOCK_SIZE);
    }
    job->kernel->values(buffer->out, job->dtype, buffer->draw, words, buffer->word_count);
    buffer->out += buffer->word_count * sb_dtypes[sb_dtype_component(job->dtype)].size;
    buffer->word_count = 0;
}

char *sb_word_buffer_claim(sb_word_buffer *buffer, size_t count) {
    sb_word_buffer_flush(buffer);
    char *place = buffer->out;
    buffer->out += count * sb_dtypes[buffer->job->dtype].size;
    return place;
}

/* Where the next words of this draw go. There is room for a page of them. */
static uint32_t *next_words(sb_word_buffer *buffer, const sb_draw *draw) {
    if (buffer->draw != draw || buffer->word_count >= SB_PAGE_WORDS)
        sb_word_buffer_flush(buffer);
    buffer->draw = draw;
    return buffer->room + SB_WORDS_MARGIN + buffer->word_count;
}

static void append_run(sb_word_buffer *buffer, const sb_draw *draw, uint64_t first, size_t count) {
    for (size_t step; count > 0; first += step, count -= step) {
        step = sb_least(count, SB_PAGE_WORDS - first % SB_PAGE_WORDS);
        sb_words(next_words(buffer, draw), buffer->job->kernel->cipher, &buffer->keystream,
                 SB_STREAM_VALUES, first, step);
        buffer->word_count += step;
    }
}

/* One row's few blocks would leave the cipher waiting on each round, so many rows go at once. */
static void append_short_rows(sb_word_buffer *buffer, const sb_draw *draw, sb_walk *walk,
                              size_t count) {
    enum { ROWS = 64, ROW_WORDS = LONGEST_SHORT_ROW + SB_BLOCK_WORDS - 1 };
    uint32_t blocks[ROWS * ROW_WORDS + SB_SPARE_WORDS] = {0};
    while (count > 0) {
        sb_span places[ROWS];
        size_t row_count = 0;
        size_t used = 0;
        for (; row_count < ROWS && count > 0; row_count++) {
            sb_span run = sb_walk_next(walk, count);
            size_t place = used + run.start % SB_BLOCK_WORDS;
            places[row_count] = (sb_span){place, place + sb_extent(run)};
            count -= sb_extent(run);
            for (uint64_t block = run.start / SB_BLOCK_WORDS; used < places[row_count].stop;
                 used += SB_BLOCK_WORDS)
                sb_counter_store(blocks + used, SB_STREAM_VALUES, block++);
        }
        buffer->job->kernel->cipher->encrypt_each(blocks, &buffer->keystream,
                                                  used / SB_BLOCK_WORDS);
        uint32_t *first = next_words(buffer, draw);
        uint32_t *to = first;
        for (const sb_span *row = places; row < places + row_count; to += sb_extent(*row++))
            memcpy(to, blocks + row->start, ROW_WORDS * sizeof *to); /* a fixed size is quicker */
        buffer->word_count += (size_t)(to - first);
    }
}

void sb_word_buffer_append(sb_word_buffer *buffer, const sb_draw *draw, sb_walk *walk,
                           size_t count) {
    sb_word_buffer_need_key(buffer);
    if (walk->axis_count > 0 && walk->row_length <= LONGEST_SHORT_ROW) {
        append_short_rows(buffer, draw, walk, count);
        return;
    }
    for (sb_span run; count > 0; count -= sb_extent(run)) {
        run = sb_walk_next(walk, count);
        append_run(buffer, draw, run.start, sb_extent(run));
    }
}

void sb_word_buffer_append_floats(sb_word_buffer *buffer, const sb_draw *draw, const float *values,
                                  size_t count) {
    for (size_t step; count > 0; values += step, count -= step) {
        step = sb_least(count, SB_PAGE_WORDS);
        memcpy(next_words(buffer, draw), values, step * sizeof *values);
        buffer->word_count += step;
    }
}
