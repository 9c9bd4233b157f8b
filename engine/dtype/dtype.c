#include "engine/dtype/dtype.h"

#include "support/float_mode.h"
#include "support/names.h"

#include <strings.h>

#define KIND(kind, bits) SB_KIND_##kind, bits, .size = (bits) / 8
#define FLOAT(bits, format, limit) KIND(FLOAT, bits), .precision = (format), .overflow = (limit)
#define COMPLEX(bits, format, limit) KIND(COMPLEX, bits), .precision = (format), .overflow = (limit)
#define SIGNED(bits)                                                                               \
    KIND(SIGNED, bits), .most_negative = 1ULL << ((bits)-1), .most_positive = INT##bits##_MAX
#define UNSIGNED(bits) KIND(UNSIGNED, bits), .most_positive = UINT##bits##_MAX
#define MINIFLOAT(name, bits) NULL, name, NULL, {0}, KIND(MINIFLOAT, bits)

/* In the enum's order. No synonym is "float" or "int", whose widths differ between libraries. */
const sb_dtype_traits sb_dtypes[] = {
    {"f64", "F64", "<f8", {"float64", "fp64", "double"}, FLOAT(64, SB_DOUBLE, INFINITY)},
    {"f32", "F32", "<f4", {"float32", "fp32", "single"}, FLOAT(32, SB_SINGLE, INFINITY)},
    {"f16", "F16", "<f2", {"float16", "fp16", "half"}, FLOAT(16, SB_HALF, SB_F16_OVERFLOW)},
    {"bf16", "BF16", NULL, {"bfloat16"}, FLOAT(16, SB_BFLOAT, 0x1.FFp127F)},
    {"i64", "I64", "<i8", {"int64", "long"}, SIGNED(64)},
    {"i32", "I32", "<i4", {"int32"}, SIGNED(32)},
    {"i16", "I16", "<i2", {"int16"}, SIGNED(16)},
    {"i8", "I8", "|i1", {"int8"}, SIGNED(8)},
    {"u64", "U64", "<u8", {"uint64"}, UNSIGNED(64)},
    {"u32", "U32", "<u4", {"uint32"}, UNSIGNED(32)},
    {"u16", "U16", "<u2", {"uint16"}, UNSIGNED(16)},
    {"u8", "U8", "|u1", {"uint8"}, UNSIGNED(8)},
    {"bool", "BOOL", "|b1", {"boolean"}, KIND(BOOL, 8), .most_positive = 1},
    {"c64", "C64", "<c8", {"complex64", "cfloat"}, COMPLEX(64, SB_SINGLE, INFINITY)},
    {MINIFLOAT("F8_E4M3", 8)},
    {MINIFLOAT("F8_E5M2", 8)},
    {MINIFLOAT("F8_E4M3FNUZ", 8), .mantissa_bits = 3, .bias = 8, .nan = 0x80},
    {MINIFLOAT("F8_E5M2FNUZ", 8), .mantissa_bits = 2, .bias = 16, .nan = 0x80},
    {MINIFLOAT("F8_E8M0", 8), .bias = 127, .nan = 0xFF},
    {MINIFLOAT("F6_E2M3", 6)},
    {MINIFLOAT("F6_E3M2", 6)},
    {MINIFLOAT("F4", 4), .mantissa_bits = 1, .bias = 1},
};
_Static_assert(SB_COUNT(sb_dtypes) == SB_DTYPE_COUNT, "each dtype has a row");

sb_status sb_dtype_parse(sb_dtype *out, const char *name, sb_status failure, const sb_path *path,
                         sb_error *error) {
    static const char TORCH[] = "torch.";
    const char *bare = strncasecmp(name, TORCH, strlen(TORCH)) == 0 ? name + strlen(TORCH) : name;
    for (*out = 0; *out < SB_DTYPE_COUNT; ++*out) {
        const sb_dtype_traits *row = &sb_dtypes[*out];
        const char *const spellings[] = {row->name, row->synonyms[0], row->synonyms[1],
                                         row->synonyms[2]};
        if (sb_names_find_loosely(SB_NAMES(spellings), bare) < SB_COUNT(spellings))
            return SB_OK;
    }
    sb_error_set(error, failure, path, "unknown dtype \"%s\"", SB_SHOW(name));
    /* All of them: the nearest spelling of a dtype is usually another dtype. */
    sb_names_suggest(error, SB_NAMES(sb_dtypes), "");
    return failure;
}

bool sb_dtype_holds(sb_dtype dtype, const sb_number *number) {
    const sb_dtype_traits *traits = &sb_dtypes[dtype];
    if (!sb_dtype_has_precision(dtype))
        return number->is_whole && !number->is_infinite &&
               number->magnitude <=
                   (number->value < 0 ? traits->most_negative : traits->most_positive);
    return number->is_infinite || (dtype == SB_F64 && isfinite(number->value)) ||
           fabsf((float)number->value) < traits->overflow;
}

/* The element is the low bytes of the result. */
static uint64_t encode(sb_dtype dtype, const sb_number *number) {
    if (sb_dtype_has_precision(dtype))
        return sb_precision_narrow(sb_dtypes[dtype].precision, number->value);
    return number->value < 0 ? 0 - number->magnitude : number->magnitude;
}

void sb_dtype_repeat(void *out, sb_dtype dtype, const sb_number *number, size_t count) {
    size_t size = sb_dtypes[dtype].size;
    size_t byte_count = count * size;
    uint64_t element = encode(dtype, number);
    if (element == 0) {
        memset(out, 0, byte_count);
        return;
    }
    uint64_t word = element & UINT64_MAX >> (64 - 8 * size);
    for (size_t width = 8 * size; width < 64; width *= 2)
        word |= word << width;
    const uint64_t line[8] = {word, word, word, word, word, word, word, word};
    char *to = out;
    for (; byte_count >= sizeof line; byte_count -= sizeof line, to += sizeof line)
        memcpy(to, line, sizeof line);
    memcpy(to, line, byte_count);
}

void sb_dtype_store(void *out, sb_dtype dtype, const sb_number *numbers, size_t count) {
    size_t size = sb_dtypes[dtype].size;
    for (size_t i = 0; i < count; i++) {
        uint64_t element = encode(dtype, &numbers[i]);
        memcpy((char *)out + i * size, &element, size);
    }
}

static double minifloat_value(const sb_dtype_traits *traits, unsigned code) {
    if (traits->nan && code == traits->nan)
        return NAN;
    if (traits->mantissa_bits == 0) /* a scale, with no sign and no zero */
        return ldexp(1, (int)code - traits->bias);
    unsigned sign = 1U << (traits->bits - 1);
    unsigned one = 1U << traits->mantissa_bits;
    unsigned exponent = code % sign / one;
    unsigned mantissa = code % one;
    double magnitude = ldexp(exponent ? one + mantissa : 2 * mantissa,
                             (int)exponent - traits->bias - (int)traits->mantissa_bits);
    return code & sign ? -magnitude : magnitude;
}

double sb_dtype_load(sb_dtype dtype, const void *element) {
    const sb_dtype_traits *traits = &sb_dtypes[dtype];
    uint64_t bits = 0;
    memcpy(&bits, element, (traits->bits + 7) / 8);
    switch (traits->kind) {
    case SB_KIND_FLOAT:
    case SB_KIND_COMPLEX: return sb_precision_widen(traits->precision, bits);
    case SB_KIND_SIGNED:
        return (double)(int64_t)((bits ^ traits->most_negative) - traits->most_negative);
    case SB_KIND_UNSIGNED: return (double)bits;
    case SB_KIND_BOOL: return bits != 0;
    case SB_KIND_MINIFLOAT: return minifloat_value(traits, (unsigned)bits % (1U << traits->bits));
    }
    __builtin_unreachable();
}

SB_INLINE bool convert_between(void *out, sb_precision to, float overflow, const void *in,
                               sb_precision from, size_t count) {
    int overflowed = 0;
#pragma omp simd reduction(| : overflowed)
    for (size_t i = 0; i < count; i++) {
        double value = sb_precision_load(from, in, i);
        overflowed |= (fabsf((float)value) >= overflow) & (fabs(value) != INFINITY);
        sb_precision_store(to, out, i, value);
    }
    return !overflowed;
}

SB_INLINE bool convert_from(void *out, sb_dtype to, const void *in, sb_precision from,
                            size_t count) {
    bool fits = false;
#define TO(precision)                                                                              \
    fits = convert_between(out, precision, sb_dtypes[to].overflow, in, from, count)
    switch (sb_dtypes[to].precision) { SB_EACH_PRECISION(TO); }
    return fits;
}

bool sb_dtype_convert(void *out, sb_dtype to, const void *in, sb_dtype from, size_t count) {
    femode_t saved = sb_float_mode_enter();
    bool fits = false;
#define FROM(precision) fits = convert_from(out, to, in, precision, count)
    switch (sb_dtypes[from].precision) { SB_EACH_PRECISION(FROM); }
    sb_float_mode_leave(saved);
    return fits;
}
