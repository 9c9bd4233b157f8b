/* A plan under construction. Tensors and layers are first read into declarations, which know their
   initializers by name. Rules are applied once all are known, and each declaration is then
   resolved. */
#ifndef SB_BUILDER_H
#define SB_BUILDER_H

#include "api/json/json.h"
#include "api/layout/builder/geometry.h"
#include "api/plan/plan.h"

/* So many f64 elements, and a header, still fit a signed 64-bit file offset. */
#define SB_MOST_ELEMENTS (UINT64_C(1) << 59)

enum {
    SB_MOST_TENSORS = 2000000,
    SB_MOST_PARTS = 1 << 16, /* of one tensor */
    SB_LONGEST_NAME = 1024,
    SB_RECENT_INITIALIZERS = 8,
};

typedef struct sb_initializer sb_initializer;

/* What a layer's tensor is for. It may be several of these. */
enum {
    SB_ROLE_WEIGHT = 1 << 0, /* a norm's scale too */
    SB_ROLE_RECURRENT = 1 << 1,
    SB_ROLE_OUTPUT = 1 << 2, /* the weight that the layer applies last */
    SB_ROLE_BIAS = 1 << 3,
    SB_ROLE_STATE = 1 << 4,
    /* Of an LSTM's bias that is not the one fused vector. */
    SB_ROLE_FORGET_GATE = 1 << 5,
    SB_ROLE_NO_FORGET_GATE = 1 << 6,
};

typedef struct sb_declared_part {
    const sb_span *box;
    sb_axes dropped;
    const sb_initializer *initializer;
} sb_declared_part;

typedef struct sb_declared {
    const sb_initializer *initializer;
    sb_geometry geometry;
    /* If the initializer is a layer's default: the geometry as the framework mistakes it. */
    const sb_geometry *framework_geometry;
    const sb_declared_part *parts;
    size_t part_count;
    const struct sb_layer *layer; /* NULL for one of "tensors" */
    unsigned roles;
    uint64_t depth_index, depth_count; /* l and L; the count is 0 if they are unknown */
    bool has_partial_depth;            /* so the count may not be the model's */
    bool may_be_stack;                 /* and not the convolution that its fans take it for */
    const sb_json_node *computed_from;
    const char *changed_by; /* the label of a rule that changed it, or one of its sources */
} sb_declared;

/* A layer's weight that is another tensor. */
typedef struct sb_tie {
    struct sb_tie *earlier;
    const char *name, *target;
    const sb_path *path;
    const uint64_t *shape;
    size_t rank;
} sb_tie;

typedef struct sb_builder {
    sb_plan *plan;
    struct sb_network *network; /* to record the layers in, or NULL */
    sb_arena scratch;           /* for what the plan does not keep */
    sb_framework framework;
    sb_declared *declared; /* one for each entry */
    size_t capacity;
    sb_tie *ties;
    const sb_initializer *recent_initializers[SB_RECENT_INITIALIZERS];
    uint64_t layer_count, residual_count;
    uint64_t declared_part_count, part_count, value_count; /* over all tensors */
    uint64_t document_bytes, expected_bytes;               /* of memory */
    unsigned poll_count;
    bool has_computed;
} sb_builder;

/* A point at which the work may be cancelled. It also says how much memory the plan will take with
   `more_tensors`, before that is taken. */
sb_status sb_builder_poll(sb_builder *builder, uint64_t more_tensors, sb_error *error);

/* Makes room for so many more entries. */
sb_status sb_builder_reserve(sb_builder *builder, size_t count, sb_error *error);

/* Appends an entry and its declaration. Both pointers hold only until the next call. */
sb_status sb_builder_add(sb_entry **entry, sb_declared **declared, sb_builder *builder,
                         const sb_path *path, sb_error *error);

/* Adds to a total that has a limit. */
sb_status sb_builder_count(uint64_t *total, uint64_t more, uint64_t most, const char *what,
                           const sb_path *path, sb_error *error);

/* Checks a name, and copies it into the plan. */
sb_status sb_builder_name(const char **out, sb_builder *builder, const char *name,
                          const sb_path *path, sb_error *error);

/* The elements of a shape, which must be within the limit. */
sb_status sb_count_elements(uint64_t *out, const uint64_t *shape, size_t rank, const sb_path *path,
                            sb_error *error);

sb_status sb_dtype_read(sb_dtype *out, const sb_json *value, sb_error *error);

/* A decimal string, or a number below 2^53. */
sb_status sb_seed_read(uint64_t *out, const sb_json *value, sb_error *error);

/* Checks a shape's size, and copies it into the entry. */
sb_status sb_builder_shape(sb_entry *out, sb_builder *builder, const uint64_t *shape, size_t rank,
                           const sb_path *path, sb_error *error);

/* Copies a path from the stack into the plan. NULL if memory runs out. */
const sb_path *sb_builder_keep_path(sb_builder *builder, const sb_path *path);

/* Makes each tie an alias. The plan must be indexed, and is so again afterwards. */
sb_status sb_builder_tie(sb_builder *builder, sb_error *error);

void sb_builder_free(sb_builder *builder);

#endif
