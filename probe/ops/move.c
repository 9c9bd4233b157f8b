#include "probe/ops/move.h"

#include "support/inline.h"

/* So many columns at a time, so that a transposition uses the whole of each cache line. */
enum { BAND = 64 };

typedef void run_fn(float *out, const float *in, size_t plain, ptrdiff_t strided, ptrdiff_t step,
                    size_t count);

static void gather_run(float *out, const float *in, size_t plain, ptrdiff_t strided, ptrdiff_t step,
                       size_t count) {
    for (size_t i = 0; i < count; i++, strided += step)
        out[plain + i] = in[strided];
}

static void scatter_run(float *out, const float *in, size_t plain, ptrdiff_t strided,
                        ptrdiff_t step, size_t count) {
    for (size_t i = 0; i < count; i++, strided += step)
        out[strided] += in[plain + i];
}

static inline void walk(float *out, const float *in, const sb_order *order, run_fn *run) {
    const size_t *sizes = order->sizes;
    const ptrdiff_t *steps = order->steps;
    for (size_t column = 0; column < sizes[3]; column += BAND) {
        size_t count = sb_least(BAND, sizes[3] - column);
        size_t plain = column;
        for (size_t i = 0; i < sizes[0]; i++)
            for (size_t j = 0; j < sizes[1]; j++)
                for (size_t k = 0; k < sizes[2]; k++, plain += sizes[3])
                    run(out, in, plain,
                        order->first + (ptrdiff_t)i * steps[0] + (ptrdiff_t)j * steps[1] +
                            (ptrdiff_t)k * steps[2] + (ptrdiff_t)column * steps[3],
                        steps[3], count);
    }
}

bool sb_order_is_kept(const sb_order *order) {
    size_t step = 1;
    for (size_t axis = SB_ORDER_AXES; axis-- > 0; step *= order->sizes[axis])
        if (order->sizes[axis] > 1 && order->steps[axis] != (ptrdiff_t)step)
            return false;
    return true;
}

void sb_gather(float *out, const float *in, const sb_order *order) {
    walk(out, in, order, gather_run);
}

void sb_scatter_add(float *out, const float *in, const sb_order *order) {
    walk(out, in, order, scatter_run);
}
