#include "support/pages.h"

#include "support/inline.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

void *sb_pages_realloc(void *old, size_t size) {
    if (size < HUGE_PAGE / 2)
        return realloc(old, size);
    char *memory = old ? realloc(old, size)
                       : aligned_alloc(HUGE_PAGE, sb_divide_up(size, HUGE_PAGE) * HUGE_PAGE);
    /* Advice on all of a mapping does not split it, so realloc can still move it without a copy. A
       new array has room to round its last huge page up, if it uses half of that. */
    size_t before = (uintptr_t)memory % (size_t)getpagesize();
    size_t length = old ? before + size : (size + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE;
    if (memory)
        madvise(memory - before, length, MADV_HUGEPAGE);
    return memory;
}
