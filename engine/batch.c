#include "batch.h"

void sb_batch_start(sb_batch *batch, const sb_fill_job *job) {
    batch->job = job;
    batch->has_key = false;
    batch->draw = NULL;
    batch->word_count = 0;
}

void sb_batch_need_key(sb_batch *batch) {
    if (batch->has_key)
        return;
    sb_key_derive(batch->key, batch->job->seed, batch->job->tensor->key);
    batch->job->kernel->cipher->start(&batch->keystream, batch->key);
    batch->has_key = true;
}

void sb_batch_flush(sb_batch *batch) {
    if (batch->word_count == 0)
        return;
    const sb_fill_job *job = batch->job;
    uint32_t *words = batch->room + SB_WORDS_MARGIN;
    memset(words + batch->word_count, 0, SB_SPARE_WORDS * sizeof *words);
    job->kernel->values(batch->out, job->dtype, batch->draw, words, batch->word_count);
    batch->out += batch->word_count * sb_dtypes[job->dtype].size;
    batch->word_count = 0;
}

char *sb_batch_claim(sb_batch *batch, size_t count) {
    sb_batch_flush(batch);
    char *place = batch->out;
    batch->out += count * sb_dtypes[batch->job->dtype].size;
    return place;
}

/* Where the next words of this draw go. There is room for a page of them. */
static uint32_t *next_words(sb_batch *batch, const sb_draw *draw) {
    if (batch->draw != draw || batch->word_count >= SB_PAGE_WORDS)
        sb_batch_flush(batch);
    batch->draw = draw;
    return batch->room + SB_WORDS_MARGIN + batch->word_count;
}

void sb_batch_append(sb_batch *batch, const sb_init *init, uint64_t first, size_t count) {
    if (init->primitive == SB_CONSTANT) {
        sb_dtype_repeat(sb_batch_claim(batch, count), batch->job->dtype, &init->constant, count);
        return;
    }
    sb_batch_need_key(batch);
    for (size_t step; count > 0; first += step, count -= step) {
        step = sb_least(count, SB_PAGE_WORDS - first % SB_PAGE_WORDS);
        sb_words(next_words(batch, &init->draw), batch->job->kernel->cipher, &batch->keystream,
                 SB_STREAM_VALUES, first, step);
        batch->word_count += step;
    }
}

/* One row's few blocks would leave the cipher waiting on each round, so many rows go at once. */
void sb_batch_append_short_rows(sb_batch *batch, const sb_draw *draw, sb_walk *walk, size_t count) {
    enum { ROWS = 64, ROW_WORDS = SB_LONGEST_SHORT_ROW + SB_BLOCK_WORDS - 1 };
    uint32_t blocks[ROWS * ROW_WORDS + SB_SPARE_WORDS] = {0};
    sb_batch_need_key(batch);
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
        batch->job->kernel->cipher->encrypt_each(blocks, &batch->keystream, used / SB_BLOCK_WORDS);
        uint32_t *first = next_words(batch, draw);
        uint32_t *to = first;
        for (const sb_span *row = places; row < places + row_count; to += sb_extent(*row++))
            memcpy(to, blocks + row->start, ROW_WORDS * sizeof *to); /* a fixed size is quicker */
        batch->word_count += (size_t)(to - first);
    }
}

void sb_batch_append_floats(sb_batch *batch, const sb_draw *draw, const float *values,
                            size_t count) {
    for (size_t step; count > 0; values += step, count -= step) {
        step = sb_least(count, SB_PAGE_WORDS);
        memcpy(next_words(batch, draw), values, step * sizeof *values);
        batch->word_count += step;
    }
}
