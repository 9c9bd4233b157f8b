#include "support/pages.h"

#include "support/inline.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

void *sb_pages_realloc(void *old, size_t size) {
    if (old || size < HUGE_PAGE / 2)
        return realloc(old, size);
    void *memory = aligned_alloc(HUGE_PAGE, sb_divide_up(size, HUGE_PAGE) * HUGE_PAGE);
    /* A last page that would be mostly unused stays small. */
    if (memory)
        madvise(memory, (size + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}
