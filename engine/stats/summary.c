#include "engine/stats/summary.h"

#include "engine/kernel/kernel.h"
#include "engine/stats/pass.h"
#include "support/inline.h"

#include <math.h>

extern const sb_pass sb_pass_avx2, sb_pass_portable;

/* These loops wait for memory, so AVX-512 has none of its own. */
static const sb_pass *pass_of(const sb_kernel *kernel) {
#if defined(__x86_64__)
    if (strncmp(kernel->name, "avx", 3) == 0)
        return &sb_pass_avx2;
#endif
    (void)kernel;
    return &sb_pass_portable;
}

/* Chan, Golub and LeVeque's update. */
void sb_summary_merge(sb_summary *into, const sb_summary *more) {
    into->nan_count += more->nan_count;
    into->infinity_count += more->infinity_count;
    if (more->count == 0)
        return;
    long double share = (long double)more->count / (long double)(into->count + more->count);
    long double distance = more->mean - into->mean;
    into->mean += distance * share;
    into->scatter += more->scatter + distance * distance * share * (long double)into->count;
    into->min = into->count && into->min < more->min ? into->min : more->min;
    into->max = into->count && into->max > more->max ? into->max : more->max;
    into->count += more->count;
    into->zero_count += more->zero_count;
}

static void add_copies(sb_summary *summary, double value, uint64_t count) {
    if (isnan(value))
        summary->nan_count += count;
    else if (isinf(value))
        summary->infinity_count += count;
    else
        sb_summary_merge(summary, &(sb_summary){.count = count,
                                                .zero_count = value == 0 ? count : 0,
                                                .min = value,
                                                .max = value,
                                                .mean = value});
}

/* Elements of a byte or less have few values, which are counted. Four tables keep a run of equal
   bytes from waiting on one counter. */
static sb_summary by_counting(sb_dtype dtype, const uint8_t *bytes, size_t length) {
    uint32_t counts[4][256] = {0};
    size_t done = 0;
    for (; done + 4 <= length; done += 4) {
        counts[0][bytes[done]]++;
        counts[1][bytes[done + 1]]++;
        counts[2][bytes[done + 2]]++;
        counts[3][bytes[done + 3]]++;
    }
    for (; done < length; done++)
        counts[0][bytes[done]]++;
    sb_summary summary = {0};
    unsigned bits = sb_dtypes[dtype].bits;
    for (unsigned byte = 0; byte < 256; byte++) {
        uint32_t count = counts[0][byte] + counts[1][byte] + counts[2][byte] + counts[3][byte];
        for (unsigned shift = 0; count && shift < 8; shift += bits)
            add_copies(&summary, sb_dtype_load(dtype, &(unsigned){byte >> shift}), count);
    }
    return summary;
}

static void add_one_by_one(sb_summary *summary, sb_dtype dtype, const char *elements,
                           size_t count) {
    for (size_t i = 0; i < count; i++)
        add_copies(summary, sb_dtype_load(dtype, elements + i * sb_dtypes[dtype].size), 1);
}

/* Plain sums are fast, and fail only on numbers that are not finite, are far from 1, or hardly
   differ. Then this adds nothing, and returns false. */
static bool add_by_sums(sb_summary *summary, const sb_pass *pass, sb_dtype dtype,
                        const char *elements, size_t count) {
    size_t most = count - count % SB_PASS_STEP;
    if (most > 0) {
        sb_sums sums = pass->add_up(dtype, elements, most);
        double mean = sums.sum / (double)most;
        double scatter = sums.squares - sums.sum * mean;
        if (isfinite(sums.squares) && sums.min == sums.max)
            add_copies(summary, sums.min, most);
        else if (isfinite(sums.squares) && scatter > 1e-6 * sums.squares && scatter > 1e-200)
            sb_summary_merge(summary, &(sb_summary){0, 0, most, sums.zero_count, sums.min, sums.max,
                                                    mean, scatter});
        else
            return false;
    }
    add_one_by_one(summary, dtype, elements + most * sb_dtypes[dtype].size, count - most);
    return true;
}

/* Copies the finite ones of some floats, and counts the others. Returns how many it copied. */
SB_INLINE size_t sift(char *out, sb_summary *summary, const char *elements, size_t count,
                      sb_precision precision) {
    size_t size = sb_precision_size(precision);
    uint64_t infinity = sb_precision_infinity(precision);
    size_t kept = 0;
    size_t nans = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, elements + i * size, size);
        memcpy(out + kept * size, &bits, size);
        uint64_t magnitude = bits & UINT64_MAX >> (65 - 8 * size);
        kept += magnitude < infinity;
        nans += magnitude > infinity;
    }
    summary->nan_count += nans;
    summary->infinity_count += count - kept - nans;
    return kept;
}

static size_t copy_finite(char *out, sb_summary *summary, sb_dtype dtype, const char *elements,
                          size_t count) {
    size_t kept = count;
#define SIFT(precision) kept = sift(out, summary, elements, count, precision)
    if (sb_dtype_is_float(dtype))
        switch (sb_dtypes[dtype].precision) { SB_EACH_PRECISION(SIFT); }
    else
        memcpy(out, elements, count * sb_dtypes[dtype].size);
    return kept;
}

/* A run that diverged leaves NaNs all over its weights, so those must not be slow. */
static void add_sifted(sb_summary *summary, const sb_pass *pass, sb_dtype dtype,
                       const char *elements, size_t count) {
    _Alignas(double) char finite[32 << 10];
    size_t size = sb_dtypes[dtype].size;
    for (size_t done = 0, some; done < count; done += some) {
        some = sb_least(count - done, sizeof finite / size);
        size_t kept = copy_finite(finite, summary, dtype, elements + done * size, some);
        if (!add_by_sums(summary, pass, dtype, finite, kept))
            add_one_by_one(summary, dtype, finite, kept);
    }
}

static void add_all(sb_summary *summary, const sb_pass *pass, sb_dtype dtype, const void *elements,
                    size_t count) {
    if (!add_by_sums(summary, pass, dtype, elements, count))
        add_sifted(summary, pass, dtype, elements, count);
}

/* The bytes that quantized models are made of go faster as 16-bit floats than by counting. */
static sb_summary summary_of_bytes(const sb_pass *pass, sb_dtype dtype, const uint8_t *bytes,
                                   size_t length) {
    enum { BLOCK = 8 << 10 };
    _Alignas(64) uint16_t wide[BLOCK];
    sb_summary summary = {0};
    for (size_t done = 0; done < length; done += BLOCK) {
        size_t count = sb_least(length - done, BLOCK);
        if (!pass->widen(wide, dtype, bytes + done, count))
            return by_counting(dtype, bytes, length);
        add_all(&summary, pass, sb_dtypes[dtype].kind == SB_KIND_MINIFLOAT ? SB_F16 : SB_BF16, wide,
                count);
    }
    double scale = dtype == SB_F8_E4M3 ? 256 : 1;
    summary.min *= scale;
    summary.max *= scale;
    summary.mean *= scale;
    summary.scatter *= scale * scale;
    return summary;
}

sb_summary sb_summary_of(const sb_kernel *kernel, sb_dtype dtype, const void *bytes,
                         size_t length) {
    sb_summary summary = {0};
    unsigned bits = sb_dtypes[dtype].bits;
    if (bits <= 8)
        return 8 % bits ? summary : summary_of_bytes(pass_of(kernel), dtype, bytes, length);
    dtype = sb_dtype_component(dtype);
    add_all(&summary, pass_of(kernel), dtype, bytes, length / sb_dtypes[dtype].size);
    return summary;
}

sb_digest sb_digest_chunk(const sb_kernel *kernel, const void *bytes, size_t length) {
    return pass_of(kernel)->digest(bytes, length);
}

void sb_digest_extend(sb_digest *whole, sb_digest chunk) {
    const sb_digest pair[] = {*whole, chunk};
    *whole = sb_pass_portable.digest(pair, sizeof pair);
}
