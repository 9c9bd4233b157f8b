/* Element types: their names and traits, and how numbers go into and out of each. */
#ifndef SB_DTYPE_H
#define SB_DTYPE_H

#include "engine/dtype/precision.h"
#include "seedbed.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "weights are stored in the machine's byte order, which must be little-endian"
#endif

/* All that safetensors has. A plan can have those with a name. */
typedef enum sb_dtype {
    SB_F64,
    SB_F32,
    SB_F16,
    SB_BF16,
    SB_I64,
    SB_I32,
    SB_I16,
    SB_I8,
    SB_U64,
    SB_U32,
    SB_U16,
    SB_U8,
    SB_BOOL,
    SB_C64,
    SB_F8_E4M3,
    SB_F8_E5M2,
    SB_F8_E4M3FNUZ,
    SB_F8_E5M2FNUZ,
    SB_F8_E8M0,
    SB_F6_E2M3,
    SB_F6_E3M2,
    SB_F4,
    SB_DTYPE_COUNT
} sb_dtype;

enum { SB_LARGEST_ELEMENT = 8 };

typedef enum sb_dtype_kind {
    SB_KIND_FLOAT,
    SB_KIND_COMPLEX, /* two floats, the real part first */
    SB_KIND_SIGNED,
    SB_KIND_UNSIGNED,
    SB_KIND_BOOL,
    SB_KIND_MINIFLOAT, /* of a byte or less */
} sb_dtype_kind;

typedef struct sb_dtype_traits {
    const char *name; /* NULL for one that only other programs' files hold */
    const char *safetensors;
    const char *npy; /* NULL where NumPy has no such type */
    const char *synonyms[3];
    sb_dtype_kind kind;
    unsigned bits;
    size_t size; /* 0 if it is less than a byte */

    sb_precision precision; /* floats and complex numbers */
    float overflow;         /* the same: the least f32 magnitude that rounds to infinity */
    uint64_t most_negative; /* integers: the magnitudes of the two ends */
    uint64_t most_positive;
    unsigned mantissa_bits; /* minifloats */
    int bias;
    unsigned nan; /* the code of a minifloat's one NaN, or 0 */
} sb_dtype_traits;

extern const sb_dtype_traits sb_dtypes[];

static inline bool sb_dtype_is_float(sb_dtype dtype) {
    return sb_dtypes[dtype].kind == SB_KIND_FLOAT;
}

static inline size_t sb_dtype_components(sb_dtype dtype) {
    return sb_dtypes[dtype].kind == SB_KIND_COMPLEX ? 2 : 1;
}

/* The dtype of one component. */
static inline sb_dtype sb_dtype_component(sb_dtype dtype) {
    return dtype == SB_C64 ? SB_F32 : dtype;
}

/* Whether it is made of floats: one, or the two components of a complex number. */
static inline bool sb_dtype_has_precision(sb_dtype dtype) {
    return sb_dtype_is_float(sb_dtype_component(dtype));
}

struct sb_path;

/* Takes a name or a synonym as people write them, with or without "torch." before it. */
sb_status sb_dtype_parse(sb_dtype *out, const char *name, sb_status failure,
                         const struct sb_path *path, sb_error *error);

/* A number as the user gave it. A whole one may hold more digits than a double does. */
typedef struct sb_number {
    double value;       /* the nearest double; it carries the sign */
    uint64_t magnitude; /* the exact absolute value, if is_whole */
    bool is_whole;
    bool is_infinite; /* on purpose, and not by an overflow */
} sb_number;

/* Whether `dtype` can take `number`: a float does not overflow, and an integer stays exact. */
bool sb_dtype_holds(sb_dtype dtype, const sb_number *number);

/* Stores `count` copies of a number that `dtype` holds. Here and below, nothing need be aligned. */
void sb_dtype_repeat(void *out, sb_dtype dtype, const sb_number *number, size_t count);

/* The same for a different number in each element. */
void sb_dtype_store(void *out, sb_dtype dtype, const sb_number *numbers, size_t count);

/* The number in an element, or its real part. A 64-bit integer is rounded. Not for F6, E4M3 or
   E5M2. */
double sb_dtype_load(sb_dtype dtype, const void *element);

/* From one float dtype to another, as PyTorch does it. NaNs and infinities stay what they are.
   Returns false if a finite number would not stay finite. */
bool sb_dtype_convert(void *out, sb_dtype to, const void *in, sb_dtype from, size_t count);

/* Whether every number of one float dtype is also one of another. */
static inline bool sb_dtype_converts_exactly(sb_dtype to, sb_dtype from) {
    return to == from || sb_dtypes[to].size > sb_dtypes[from].size;
}

#endif
