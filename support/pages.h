/* Memory for large arrays that are filled at once. */
#ifndef SB_PAGES_H
#define SB_PAGES_H

#include <stddef.h>

/* realloc, but a large array gets huge pages, since faulting small ones in takes longer than
   filling them. For free(). */
void *sb_pages_realloc(void *old, size_t size);

#endif
