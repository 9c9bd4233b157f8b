/* OpenBLAS, in a copy that is ours alone. It is loaded when it is first needed, and each call runs
   on the calling thread. */
#ifndef SB_BLAS_H
#define SB_BLAS_H

#include "seedbed.h"

#include <cblas.h>
#include <lapack.h>

// clang-format off
#define SB_BLAS_ROUTINES(X)                                                                        \
    X(cblas_dcopy) X(cblas_dgemm) X(cblas_dgemv) X(cblas_dnrm2) X(cblas_dscal) X(cblas_dsymv)      \
    X(cblas_dsyrk) X(cblas_dtrsm) X(cblas_dtrsv) X(dpotrf_) X(dstevx_)
// clang-format on

#define SB_BLAS_POINTER(name) __typeof__(name) *(name);

/* Set by sb_blas_load. Only the routines of level 1 may be called without SB_BLAS. */
extern struct sb_blas { SB_BLAS_ROUTINES(SB_BLAS_POINTER) } sb_blas;

/* Any thread may call it, and it costs nothing once it has succeeded. */
sb_status sb_blas_load(sb_error *error);

/* Calls a routine, as in SB_BLAS(cblas_dgemm, CblasColMajor, ...). OpenBLAS has a fixed number of
   buffers and crashes if it runs out, so the call may first wait for another to end. */
#define SB_BLAS(name, ...) (sb_blas_enter(), sb_blas.name(__VA_ARGS__), sb_blas_leave())

void sb_blas_enter(void);
void sb_blas_leave(void);

#endif
