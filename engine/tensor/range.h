/* Whether a view can be filled in a dtype. The interval of its source's values goes through each
   step, and is rounded as they are, so no step that passes gives a NaN or overflows. */
#ifndef SB_RANGE_H
#define SB_RANGE_H

#include "engine/tensor/tensor.h"

typedef enum sb_view_problem {
    SB_VIEW_FITS,          /* and its values lie from `low` to `high` */
    SB_VIEW_SOURCE_MISFIT, /* the source cannot itself be made in `dtype` */
    SB_VIEW_NOT_FLOAT,     /* a step or a conversion, from or to `dtype` */
    SB_VIEW_DOMAIN,        /* a step is not defined for all of `low` to `high` */
    SB_VIEW_OVERFLOW,      /* a step takes some of `low` to `high` out of `dtype` */
    SB_VIEW_NO_MEMORY,
} sb_view_problem;

typedef struct sb_view_fault {
    sb_view_problem problem;
    size_t step; /* the step count stands for the last rounding, to the view's dtype */
    double low, high;
    sb_dtype dtype;
} sb_view_fault;

/* Remembers the sources that it has seen, so use one for a whole plan. Set only `plan_dtype`. */
typedef struct sb_view_checker {
    sb_dtype plan_dtype;
    void *known;
} sb_view_checker;

/* `owner` has the view, and is to be filled in `dtype`. The view's source must be prepared, and
   within the limit on depth. The caller sets the floating-point mode. */
sb_view_fault sb_view_check(sb_view_checker *checker, const sb_view *view, const sb_tensor *owner,
                            sb_dtype dtype);

void sb_view_checker_free(sb_view_checker *checker);

#endif
