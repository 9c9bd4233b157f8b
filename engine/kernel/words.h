/* A tensor's key, and the numbered streams of words under it. */
#ifndef SB_WORDS_H
#define SB_WORDS_H

#include "engine/kernel/kernel.h"

/* Room before a buffer's first word, which also keeps it aligned. */
enum { SB_WORDS_MARGIN = 16 };

void sb_key_derive(uint8_t out[SB_KEY_SIZE], uint64_t seed, const char *name);

/* Stores `count` words from word `first`. `out` needs SB_WORDS_MARGIN words of room before it,
   which keep their values, and SB_SPARE_WORDS after, which do not. */
static inline void sb_words(uint32_t *out, const sb_cipher *cipher, sb_keystream *keystream,
                            uint64_t stream, uint64_t first, size_t count) {
    /* A run that starts inside a block writes that block's first words before `out`. */
    size_t skipped = first % SB_BLOCK_WORDS;
    uint32_t before[SB_BLOCK_WORDS];
    if (skipped)
        memcpy(before, out - SB_BLOCK_WORDS, sizeof before);
    uint32_t *to = out - skipped;
    uint64_t end = sb_divide_up(first + count, SB_BLOCK_WORDS);
    for (uint64_t block = first / SB_BLOCK_WORDS; block < end;) {
        size_t step = sb_least(end - block, SB_PAGE_BLOCKS - block % SB_PAGE_BLOCKS);
        cipher->encrypt(to, keystream, stream, block, step);
        to += step * SB_BLOCK_WORDS;
        block += step;
    }
    if (skipped)
        memcpy(out - SB_BLOCK_WORDS, before, sizeof before);
}

#endif
