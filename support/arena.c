#include "support/arena.h"

#include "support/inline.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_BLOCK = 1 << 10, LARGEST_BLOCK = 1 << 20 };

struct sb_arena_block {
    struct sb_arena_block *older;
    uint64_t words[];
};

void *sb_arena_array(sb_arena *arena, size_t count, size_t size) {
    size_t length = sb_divide_up(count * size, sizeof(uint64_t)) * sizeof(uint64_t);
    if (!arena->newest || arena->capacity - arena->used < length) {
        size_t capacity = sb_least(2 * arena->capacity + FIRST_BLOCK, LARGEST_BLOCK) + length;
        struct sb_arena_block *block = calloc(1, sizeof *block + capacity);
        if (!block)
            return NULL;
        block->older = arena->newest;
        *arena =
            (sb_arena){.newest = block, .capacity = capacity, .total = arena->total + capacity};
    }
    arena->used += length;
    return (char *)arena->newest->words + arena->used - length;
}

void *sb_arena_copy(sb_arena *arena, const void *bytes, size_t size) {
    void *copy = sb_arena_array(arena, size, 1);
    return copy ? memcpy(copy, bytes, size) : NULL;
}

char *sb_arena_string(sb_arena *arena, const char *string) {
    return sb_arena_copy(arena, string, strlen(string) + 1);
}

void sb_arena_free(sb_arena *arena) {
    while (arena->newest) {
        struct sb_arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
