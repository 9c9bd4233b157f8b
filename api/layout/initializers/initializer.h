/* An initializer as a layout names it, before it meets a shape. */
#ifndef SB_INITIALIZER_H
#define SB_INITIALIZER_H

#include "api/layout/builder/builder.h"

typedef enum sb_initializer_kind {
    SB_INITIALIZER_PRIMITIVE,   /* `init` is all of it, but for the shape of its matrices */
    SB_INITIALIZER_VARIANCE,    /* gain^2 over a fan */
    SB_INITIALIZER_CENTRE_TAP,  /* `init` at the middle of a kernel, and zeros around it */
    SB_INITIALIZER_FORGET_GATE, /* ones for an LSTM's forget gate, and zeros for the others */
    SB_INITIALIZER_VIEW,        /* `view` is read once its source is known */
} sb_initializer_kind;

typedef enum sb_fan_mode { SB_FAN_IN, SB_FAN_OUT, SB_FAN_AVERAGE, SB_FAN_GEOMETRIC } sb_fan_mode;

struct sb_initializer {
    sb_initializer_kind kind;
    sb_init init; /* for a variance, only the primitive and the mask */
    double gain;
    sb_fan_mode mode;
    const uint64_t *data_shape; /* how a data initializer's values were nested */
    size_t data_rank;
    const sb_json_node *view;
    const char *name;    /* as the table has it */
    const sb_path *path; /* NULL if it is shared or a layer's default: see the entry's init_path */
};

sb_status sb_initializer_read(const sb_initializer **out, sb_builder *builder, const sb_json *value,
                              sb_error *error);

/* The same without a path, so that the many tensors of a model can share their few initializers. */
sb_status sb_initializer_read_shared(const sb_initializer **out, sb_builder *builder,
                                     const sb_json *value, sb_error *error);

/* Whether it has a view and draws nothing itself, so that rules pass over it. */
bool sb_declared_is_view(const sb_declared *declared);

/* Gives an entry its primitive initializers: `initializer` and the declaration's parts, times
 * `scale`. */
sb_status sb_initializer_resolve(sb_entry *entry, sb_builder *builder, const sb_declared *declared,
                                 const sb_initializer *initializer, double scale, sb_error *error);

#endif
