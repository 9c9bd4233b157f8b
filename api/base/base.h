/* What a base is made of: for each tensor of a plan, whether a checkpoint gives its values. */
#ifndef SB_BASE_H
#define SB_BASE_H

#include "api/checkpoint/checkpoint.h"
#include "api/file/file.h"

#define SB_APPEND ":append"

typedef struct sb_pairing {
    size_t source; /* the checkpoint's tensor of that name or copy, or SB_NO_TENSOR */
    bool is_named; /* by `redraw` */
    bool may_grow; /* named by `grow` */
    bool appends;  /* there with SB_APPEND, so the user vouches for its axes */
    bool is_kept;
    bool is_copy; /* kept, but only through a view */
    bool is_grown;
} sb_pairing;

struct sb_base {
    sb_arena arena;
    const sb_plan *plan;
    const sb_checkpoint *checkpoint;
    sb_pairing *pairings; /* for each entry of the plan; only saved ones have a name in a base */
    size_t *users;        /* for each tensor of the checkpoint, the entry that keeps it, if any */
    /* For each entry, a kept one that it is made from, and one with which it shares a source. */
    size_t *ancestors, *relatives;
    sb_selection whole; /* empty until sb_base_digest */
};

/* The saved entry with this name or alias, or SB_NO_TENSOR. */
static inline size_t sb_base_find(const sb_base *base, const char *name) {
    size_t index = SB_NO_TENSOR;
    sb_tensor_find(&index, base->plan, name, NULL);
    return index < base->plan->saved_count ? index : SB_NO_TENSOR;
}

/* Pairs the tensors by name, and reads the two lists, which may be NULL. */
sb_status sb_base_pair(sb_base *base, const char *redraw, const char *grow, sb_error *error);

/* Fails if a tensor would be drawn unasked that the checkpoint may have under another name. */
sb_status sb_base_check_drawn(const sb_base *base, const char *redraw, sb_error *error);

/* Finds the tensors that are made from kept ones, and keeps those that are plain copies. */
sb_status sb_base_follow_views(sb_base *base, sb_error *error);

/* Fails for a tensor that is neither kept nor independent of those that are. */
sb_status sb_base_check_view(const sb_base *base, size_t entry, sb_error *error);

/* A kept tensor's values in `dtype`, if they can be had. */
sb_status sb_base_data(sb_saved_data *out, const sb_base *base, size_t entry, sb_dtype dtype,
                       bool may_round, sb_error *error);

/* ---- Lists of names and patterns ---- */

/* Marks the pairing of each saved entry that the list names, for `grow` or else for `redraw`. */
sb_status sb_patterns_read(sb_base *base, const char *list, bool grows, sb_error *error);

/* Ends a message with a --redraw to paste: `redraw`, and the entries that are `wanted`. */
void sb_patterns_suggest(sb_error *error, const sb_base *base, const char *redraw,
                         bool (*wanted)(const sb_base *, size_t entry));

#endif
