/* The element-wise steps of a view's map, and their arithmetic, written once for every target.
   docs/spec/stream.md specifies each rounding. This file is both C and CUDA. */
#ifndef SB_STEP_H
#define SB_STEP_H

#include "engine/dtype/dtype.h"
#include "engine/tensor/scalar.h"

enum { SB_MOST_STEPS = 16 };

/* Each with its name, and how many numbers it takes. */
#define SB_EACH_OPERATION(X)                                                                       \
    X(SB_STEP_SCALE, "scale", 1)                                                                   \
    X(SB_STEP_DIVIDE, "divide", 1)                                                                 \
    X(SB_STEP_SHIFT, "shift", 1)                                                                   \
    X(SB_STEP_RECIPROCAL, "reciprocal", 0)                                                         \
    X(SB_STEP_SQUARE, "square", 0)                                                                 \
    X(SB_STEP_SQRT, "sqrt", 0)                                                                     \
    X(SB_STEP_ABS, "abs", 0)                                                                       \
    X(SB_STEP_SIGN, "sign", 0)                                                                     \
    X(SB_STEP_FLOOR, "floor", 0)                                                                   \
    X(SB_STEP_ABOVE, "above", 1)                                                                   \
    X(SB_STEP_CLAMP, "clamp", 2)                                                                   \
    X(SB_STEP_EXP, "exp", 0)                                                                       \
    X(SB_STEP_EXPM1, "expm1", 0)                                                                   \
    X(SB_STEP_LOG, "log", 0)                                                                       \
    X(SB_STEP_LOG1P, "log1p", 0)                                                                   \
    X(SB_STEP_INVERSE_SOFTPLUS, "inverse_softplus", 0)                                             \
    X(SB_STEP_CAST, "cast", 0)

#define SB_OPERATION_NAME(operation, name, parameter_count) operation,
typedef enum sb_operation { SB_EACH_OPERATION(SB_OPERATION_NAME) } sb_operation;
enum { SB_OPERATION_COUNT = SB_STEP_CAST + 1 };

typedef struct sb_operation_traits {
    const char *name;
    size_t parameter_count;
    bool takes_dtype;
} sb_operation_traits;

extern const sb_operation_traits sb_operations[SB_OPERATION_COUNT];

/* As a plan has it. */
typedef struct sb_step {
    sb_operation operation;
    sb_dtype dtype; /* of a cast: a float */
    double a, b;
} sb_step;

/* As it runs, once the source's dtype is known. */
typedef struct sb_typed_step {
    sb_operation operation;
    sb_precision precision; /* of its result */
    double a, b;            /* rounded */
} sb_typed_step;

typedef struct sb_map {
    sb_precision from, to;
    size_t step_count;
    sb_typed_step steps[SB_MOST_STEPS];
} sb_map;

/* The result before it is rounded. `operation` is the step's, as a constant if the caller can. An
   f64 has over twice the digits of an f32, so rounding twice gives what f32 arithmetic does. */
SB_INLINE double sb_step_result(sb_operation operation, sb_typed_step step, double x) {
    switch (operation) {
    case SB_STEP_SCALE: return x * step.a;
    case SB_STEP_DIVIDE: return x / step.a;
    case SB_STEP_SHIFT: return x + step.a;
    case SB_STEP_RECIPROCAL: return 1 / x;
    case SB_STEP_SQUARE: return x * x;
    case SB_STEP_SQRT: return sqrt(x);
    case SB_STEP_ABS: return fabs(x);
    case SB_STEP_SIGN: return (x > 0 ? 1.0 : 0.0) - (x < 0 ? 1.0 : 0.0);
    case SB_STEP_FLOOR: return floor(x);
    case SB_STEP_ABOVE: return x > step.a ? 1 : 0;
    case SB_STEP_CLAMP: /* this rounding changes no result, and keeps a loop of f32 in f32 */
        x = sb_precision_round(step.precision, x < step.a ? step.a : x);
        return x > step.b ? step.b : x;
    case SB_STEP_EXP: return sb_exp(x);
    case SB_STEP_EXPM1: return sb_expm1(x);
    case SB_STEP_LOG: return sb_log(x == 0 ? 0x1p-126 : x);
    case SB_STEP_LOG1P: return sb_log1p(x);
    case SB_STEP_INVERSE_SOFTPLUS:
        return x + sb_precision_round(step.precision,
                                      sb_log(-sb_precision_round(step.precision, sb_expm1(-x))));
    case SB_STEP_CAST: return x;
    }
    __builtin_unreachable();
}

SB_INLINE double sb_step_apply(sb_typed_step step, double x) {
    return sb_precision_round(step.precision, sb_step_result(step.operation, step, x));
}

#endif
