/* What a plan is made of. */
#ifndef SB_PLAN_H
#define SB_PLAN_H

#include "engine/fill/fill.h"
#include "engine/tensor/range.h"
#include "support/arena.h"
#include "support/error.h"
#include "support/threads.h"

/* The format and the stream. */
enum { SB_PLAN_VERSION = 1 };

enum { SB_MOST_ALIASES = 1 << 16 }; /* of one tensor */

typedef struct sb_entry {
    const char *name;
    const char **aliases;
    size_t alias_count;
    uint64_t element_count;
    sb_tensor tensor;

    /* Entries' indices: first the sources of its views, and then what it was computed from. Each of
       the two lists is sorted, and has no repeats. */
    const size_t *sources;
    size_t viewed_count, source_count;
    bool is_computed;  /* for the plan's computed_seed */
    bool lacks_values; /* and they are not in the plan */
    /* The same for it and all that it views, at any depth. */
    bool needs_seed;
    const struct sb_entry *valueless;

    /* How the layout came to it. None of this is in the plan's text. */
    const sb_path *path, *init_path;
    const sb_path **part_paths;
    double fan_in, fan_out; /* 0 if it has none */
    const char *set_by, *scaled_by;
} sb_entry;

typedef struct sb_label {
    const char *text; /* a name, an alias or a key */
    uint32_t hash;
    uint32_t entry;
} sb_label;

sb_label sb_label_of(const char *text, size_t entry);

/* Sorts them for searching. If two are equal, returns true and sets `pair` to them, by entry. */
bool sb_labels_sort(sb_label pair[2], sb_label *labels, size_t count);
const sb_label *sb_labels_find(const sb_label *labels, size_t count, const char *name);

/* Where values that are too small for a dtype are zeros, and no error. */
typedef enum sb_underflow {
    SB_UNDERFLOW_NOWHERE,
    SB_UNDERFLOW_AS_PLANNED, /* if they are so in the plan's own dtypes too */
    SB_UNDERFLOW_ANYWHERE,
} sb_underflow;

struct sb_plan {
    sb_arena arena; /* holds all that the plan points to, but `entries` */
    sb_dtype dtype;
    uint64_t seed;
    sb_entry *entries;
    size_t entry_count;
    size_t saved_count;                 /* the first entries; a whole file leaves out the rest */
    uint64_t element_count, byte_count; /* of those */
    sb_label *labels;                   /* the names and aliases, sorted for searching */
    size_t label_count;
    size_t public_count;  /* the saved and unsaved entries. The rest are the layout's "sources" */
    const size_t *hidden; /* those of the rest that are needed */
    size_t hidden_count;
    uint64_t computed_seed;
    sb_underflow underflow;
};

static inline sb_dtype sb_entry_dtype(const sb_entry *entry, sb_dtype plan_dtype) {
    return sb_tensor_dtype(&entry->tensor, plan_dtype);
}

static inline const sb_entry *sb_entry_of(const sb_tensor *tensor) {
    return (const void *)((const char *)tensor - offsetof(sb_entry, tensor));
}

/* Region 0 is the whole tensor, and the parts follow. */
static inline const sb_init *sb_entry_init(const sb_entry *entry, size_t region) {
    return region ? &entry->tensor.parts[region - 1].init : &entry->tensor.init;
}

static inline const sb_path *sb_entry_init_path(const sb_entry *entry, size_t region) {
    return region ? entry->part_paths[region - 1] : entry->init_path;
}

/* Whether it uses its tensor's key. */
static inline bool sb_init_draws(const sb_init *init) {
    return init->mask != SB_MASK_NONE || (init->primitive != SB_VIEW && !sb_init_is_literal(init));
}

/* Whether it has a view and draws nothing itself. */
bool sb_entry_is_view(const sb_entry *entry);

/* Whether it is an embedding with a row for each token, by the names that models give those. */
bool sb_entry_is_token_table(const sb_entry *entry);

/* Ends a failure's message with the tensor that it is about, since an index is hard to find in a
 * file. */
void sb_entry_blame(const sb_entry *entry, sb_error *error);

/* The same if `status` is a failure. Returns it. */
static inline sb_status sb_blame_entry(sb_status status, const sb_entry *entry, sb_error *error) {
    if (status != SB_OK)
        sb_entry_blame(entry, error);
    return status;
}

/* Checks that an entry can be filled in `dtype`. One checker serves a whole request. */
sb_status sb_entry_check_dtype(const sb_plan *plan, const sb_entry *entry, sb_dtype dtype,
                               sb_view_checker *checker, sb_error *error);

/* The same for some entries, each in its own dtype or else in `plan_dtype`. */
sb_status sb_plan_check_dtype(const sb_plan *plan, const sb_entry *entries, size_t count,
                              sb_dtype plan_dtype, sb_error *error);

/* The indices of the other entries that some entries need, at any depth, sorted and for free().
   NULL if there are none. `follows_computed` says whether to go beyond views. */
sb_status sb_plan_sources(size_t **out, size_t *out_count, const sb_plan *plan,
                          const sb_entry *entries, size_t count, bool follows_computed,
                          sb_error *error);

/* Sorts indices and drops the repeats. Returns how many are left. */
size_t sb_indices_sort(size_t *indices, size_t count);

/* sb_poll for a loop over tensors, whose steps take less time than a poll's look at the clock. */
static inline sb_status sb_poll_at(size_t index, sb_error *error) {
    return index % 32 ? SB_OK : sb_poll(error);
}

/* qsort, during which the daemon can run other work. */
void sb_sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));

/* The tensors of a request that hold for one seed only. Start with {0}. */
typedef struct sb_seed_need {
    uint64_t seed;
    size_t count;
    const char *names[3]; /* of the first few */
} sb_seed_need;

/* Fails for an entry that no seed can give. */
sb_status sb_seed_need_add(sb_seed_need *need, const sb_plan *plan, const sb_entry *entry,
                           sb_error *error);
sb_status sb_seed_need_check(const sb_seed_need *need, uint64_t seed, sb_error *error);

/* The index of the entry with this name or alias. */
sb_status sb_plan_find(size_t *out, const sb_plan *plan, const char *name, sb_status failure,
                       const sb_path *path, sb_error *error);

/* Sorts the labels, and checks that no two names or aliases are equal. */
sb_status sb_plan_index(sb_plan *plan, sb_error *error);

/* Checks that no two keys are equal, but for those of views and of empty tensors. */
sb_status sb_plan_check_keys(const sb_plan *plan, sb_error *error);

/* After sb_plan_index has failed: whether this name is one that it found repeated. */
bool sb_plan_has_twice(const sb_plan *plan, const char *name);

/* A primitive initializer's canonical "init" member, and its summary for people. */
void sb_primitive_write(sb_text *text, const sb_init *init);
void sb_primitive_describe(char *out, size_t size, const sb_init *init);

/* A tensor's line in a file's copy of its plan. */
void sb_entry_write(sb_text *text, const sb_plan *plan, const sb_entry *entry);

/* That copy: the canonical text of some entries and their sources, without a seed. It is added to
   `hash`, and unless `out` is NULL, also returned for free(). */
struct sha256_ctx;
sb_status sb_plan_write(char **out, struct sha256_ctx *hash, const sb_plan *plan,
                        const sb_entry *entries, size_t count, sb_dtype dtype, sb_error *error);

#endif
