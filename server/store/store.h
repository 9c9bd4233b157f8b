/* Plans, files and models in a plain folder, which several daemons may share:

       v1/plans/<id>.json
       v1/files/<id>.safetensors
       v1/editions/<id>.json
       v1/models/<id>.txt
       v1/changes/<id>.txt     see hub/history.h and turn.h
       v1/jobs/<id>.txt        see job.h
       v1/ledger               see ledger.h

   The folder is the only state. An item is named by a hash of its content and never changes, but
   for a model's history, which is named by a hash of the model's name: see hub/history.h. Nothing
   that is read from it is trusted before it has been checked: see item.h. */
#ifndef SB_STORE_H
#define SB_STORE_H

#include "support/draft.h"

typedef enum sb_item_kind {
    SB_PLANS,
    SB_FILES,
    SB_EDITIONS,
    SB_MODELS,
    SB_CHANGES,
    SB_JOBS,
    SB_ITEM_KIND_COUNT
} sb_item_kind;

/* Notes of work in progress do not count towards the store's size. */
bool sb_item_kind_counts(sb_item_kind kind);

/* UINT64_MAX is each default: no limit, and a reserve that suits the disk. */
typedef struct sb_store_limits {
    uint64_t most_bytes, reserve_bytes;
} sb_store_limits;

typedef struct sb_store {
    char root[PATH_MAX]; /* absolute */
    unsigned folder_mode;
    sb_store_limits limits;
} sb_store;

typedef struct sb_item {
    sb_item_kind kind;
    char id[SB_ID_SIZE];
    char path[PATH_MAX + 128];
    uint64_t size;
} sb_item;

/* Makes the folders, sweeps and counts them. `root` is NULL for the XDG data directory's. */
sb_status sb_store_open(sb_store *out, const char *root, sb_store_limits limits, sb_error *error);

/* Whether it can be read, in a few system calls. A store that is full or read-only can. */
sb_status sb_store_check(const sb_store *store, sb_error *error);

typedef struct sb_store_path {
    char path[PATH_MAX + 32];
} sb_store_path;

sb_store_path sb_store_folder(const sb_store *store, sb_item_kind kind);

/* Users may empty the store by removing its folders, so each writer calls this. */
sb_status sb_store_make_folder(const sb_store *store, sb_item_kind kind, sb_error *error);

/* Sets all but the size. `id` must be 32 hex digits, which is all that ever reaches a path. */
void sb_store_locate(sb_item *out, const sb_store *store, sb_item_kind kind, const char *id);

/* `id` may be any text. SB_NOT_FOUND unless it is the id of an item of that kind. */
sb_status sb_store_find(sb_item *out, const sb_store *store, sb_item_kind kind, const char *id,
                        sb_error *error);

/* Describes errno, for which a missing item is SB_NOT_FOUND. */
sb_status sb_item_failure(const char *verb, const sb_item *item, sb_error *error);

/* Opens an item for reading. The descriptor outlives the item's removal. */
sb_status sb_store_read(int *out, const sb_item *item, sb_error *error);

/* Appends an item that is text to `out`. */
sb_status sb_store_read_text(sb_text *out, const sb_item *item, sb_error *error);

/* Visits the items of a kind in the order of their ids. */
sb_status sb_store_each(const sb_store *store, sb_item_kind kind,
                        void (*visit)(void *context, const sb_item *item), void *context,
                        sb_error *error);

/* Whether the folder of a kind has more than so many files. It looks no further. */
bool sb_store_has_more(const sb_store *store, sb_item_kind kind, size_t most);

/* ---- Changes, which keep to the limits ---- */

/* sb_draft_open for an item, whether it is there or not. */
sb_status sb_store_draft(sb_draft *out, const sb_store *store, const sb_item *item,
                         const sb_cancel *cancel, sb_error *error);

/* Compares an item with the content, byte for byte. It gives SB_OK if they are equal, and the item
   is then durable. Otherwise it gives SB_NOT_FOUND, once it has removed a damaged item. */
sb_status sb_store_confirm(sb_item *item, const sb_store *store, const sb_content *content,
                           sb_error *error);

/* Writes an item that sb_store_confirm does not find. Of equal calls, in any daemons, only one
   writes. SB_NO_SPACE for a limit comes before any of the content is made. */
sb_status sb_store_put(sb_item *item, const sb_store *store, const sb_content *content,
                       const sb_cancel *cancel, sb_error *error);

/* Writes an item, whatever is there. `cancel` is asked once, just before the item is named. */
sb_status sb_store_replace(const sb_item *item, const sb_store *store, const sb_content *content,
                           const sb_cancel *cancel, sb_error *error);

/* It needs no room. Unless `note` is NULL, the item becomes that, whose kind does not count. */
sb_status sb_store_remove(const sb_store *store, const sb_item *item, const sb_item *note,
                          sb_error *error);

/* Removes dead writers' drafts, and counts what is left. It looks at every item. */
sb_status sb_store_sweep(const sb_store *store, sb_error *error);

typedef struct sb_usage {
    uint64_t bytes; /* of the items, and of the drafts as they will be */
    uint64_t room;  /* for more */
} sb_usage;

/* It never waits. */
sb_usage sb_store_usage(const sb_store *store);

#endif
