/* Plans, files and models in a plain folder, which several daemons may share:

       v1/plans/<id>.json
       v1/files/<id>.safetensors
       v1/editions/<id>.json
       v1/models/<id>.txt

   The folder is the only state. An item is named by a hash of its content and never changes, but
   for a model's history, which is named by a hash of the model's name: see hub/history.h. */
#ifndef SB_STORE_H
#define SB_STORE_H

#include "draft.h"

typedef enum sb_shelf { SB_PLANS, SB_FILES, SB_EDITIONS, SB_MODELS, SB_SHELF_COUNT } sb_shelf;

typedef struct sb_store {
    char root[PATH_MAX]; /* absolute */
    unsigned folder_mode;
} sb_store;

typedef struct sb_item {
    sb_shelf shelf;
    char id[SB_ID_SIZE];
    char path[PATH_MAX + 128];
    uint64_t size;
} sb_item;

/* Makes the folders, and sweeps them. `root` is NULL for the XDG data directory's. */
sb_status sb_store_open(sb_store *out, const char *root, sb_error *error);

/* Sets all but the size. `id` must be 32 hex digits, which is all that ever reaches a path. */
void sb_store_locate(sb_item *out, const sb_store *store, sb_shelf shelf, const char *id);

/* `id` may be any text. SB_NOT_FOUND unless it is the id of an item on the shelf. */
sb_status sb_store_find(sb_item *out, const sb_store *store, sb_shelf shelf, const char *id,
                        sb_error *error);

/* Opens an item for reading. The descriptor outlives the item's removal. */
sb_status sb_store_read(int *out, const sb_item *item, sb_error *error);

/* Appends an item that is text to `out`. */
sb_status sb_store_read_text(sb_text *out, const sb_item *item, sb_error *error);

/* sb_draft_open for an item, whether it is there or not. */
sb_status sb_store_draft(sb_draft *out, const sb_store *store, const sb_item *item,
                         const sb_cancel *cancel, sb_error *error);

sb_status sb_store_remove(const sb_store *store, const sb_item *item, sb_error *error);

/* What to put on a shelf. `write` hands all `size` bytes to sb_draft_write. */
typedef struct sb_content {
    sb_shelf shelf;
    const char *id;
    uint64_t size;
    sb_status (*write)(sb_draft *draft, const void *context, sb_error *error);
    const void *context;
} sb_content;

/* It borrows `id` and `text`. */
sb_content sb_content_of_text(sb_shelf shelf, const char *id, const char *text);

/* On success the item is durable. Of equal calls, in any daemons, only one writes. */
sb_status sb_store_put(sb_item *out, const sb_store *store, const sb_content *content,
                       const sb_cancel *cancel, sb_error *error);

/* Visits a shelf's items in the order of their ids. */
sb_status sb_store_each(const sb_store *store, sb_shelf shelf,
                        void (*visit)(void *context, const sb_item *item), void *context,
                        sb_error *error);

#endif
