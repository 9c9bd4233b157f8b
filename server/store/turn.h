/* The right to change one item, which holds even where locks do not reach across hosts.

   A writer that has the item's lock leaves a marker beside it, <id>.<boot id>.<random>.turn, and
   then looks for those of others. Of two writers, the later always sees the earlier and steps back.
   A marker that nobody has locked is a dead writer's if it is from this boot of this host, or has
   been idle for a minute. It is then removed, which tells a writer that had only stalled. */
#ifndef SB_TURN_H
#define SB_TURN_H

#include "server/store/store.h"

typedef struct sb_turn {
    const sb_store *store;
    sb_item item;
    sb_draft lock; /* never written */
    int marker;
    char marker_name[NAME_MAX + 1];
} sb_turn;

/* Waits for the turn; `cancel` may be NULL. End it even after a failure. */
sb_status sb_turn_take(sb_turn *out, const sb_store *store, sb_item_kind kind, const char *id,
                       const sb_cancel *cancel, sb_error *error);

/* Fails if the turn has been taken away. Call it just before each step that others would see. */
sb_status sb_turn_renew(const sb_turn *turn, sb_error *error);

void sb_turn_end(sb_turn *turn);

/* Removes the markers of dead writers. */
void sb_turn_sweep(const sb_store *store, sb_item_kind kind);

#endif
