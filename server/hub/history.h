/* Published models in the store.

   Each publishing makes an edition: the model's whole text, which never changes and needs no other
   item. A model's history has a line each for its name, for a checksum of the rest (which release
   0.1.0 did not write), and for its editions' ids, the newest last. It lists only editions that are
   durable. An edition's id hashes the name too, so no two models share one.

   A model's writers take turns (store/turn.h). Each first leaves a change: a note like a history,
   of the editions that it is adding or removing. Whoever has the next turn removes those of them
   that the history does not list. So a crash or a full disk leaves no edition that nothing can
   reach. */
#ifndef SB_HISTORY_H
#define SB_HISTORY_H

#include "api/hub/model.h"
#include "server/hub/names.h"
#include "server/store/store.h"

typedef struct sb_publication {
    char commit[SB_COMMIT_SIZE]; /* of main */
    bool is_new;                 /* the store had no model of that name */
} sb_publication;

/* Makes the model the newest edition of the name, durably. `cancel` may be NULL. */
sb_status sb_history_add(sb_publication *out, const sb_store *store, const char *name,
                         const sb_model *model, const sb_cancel *cancel, sb_error *error);

/* Finds the newest edition whose id starts with `prefix`. `name` may be any text, and
   SB_NOT_FOUND is about that: a model without such an edition leaves the id empty. */
sb_status sb_history_find(sb_item *out, const sb_store *store, const char *name, const char *prefix,
                          sb_error *error);

/* Removes a model with all its editions. */
sb_status sb_history_remove(const sb_store *store, const char *name, const sb_cancel *cancel,
                            sb_error *error);

/* Cleans up after writers that have died. */
void sb_history_sweep(const sb_store *store);

typedef struct sb_model_list {
    sb_text text;       /* holds the names */
    const char **names; /* in strcmp's order */
    size_t count;
} sb_model_list;

/* Start with {0}, and clear it even after a failure. */
sb_status sb_history_list(sb_model_list *out, const sb_store *store, sb_error *error);
void sb_model_list_clear(sb_model_list *list);

#endif
