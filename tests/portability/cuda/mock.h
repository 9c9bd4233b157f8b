/* A stand-in for libcuda.so.1, which runs the kernel's own source on the host.

   It is as strict as the driver's manual allows, and aborts when a rule is broken. Work runs only
   when its stream is waited for, and the host cannot touch device memory. */
#ifndef MOCK_H
#define MOCK_H

#include "engine/cuda/launch.h"

#pragma GCC visibility push(default)
#include <cuda.h>

/* The first four work, each with launches of another shape. */
enum {
    MOCK_LARGE,
    MOCK_TINY,
    MOCK_SMALL,
    MOCK_ODD,
    MOCK_TOO_OLD,
    MOCK_WRONG_IN_TAILS,
    MOCK_WRONG_PAST_32_BITS,
    MOCK_VAST, /* has thousands of groups */
    MOCK_SPARE,
    MOCK_SECOND_SPARE,
    MOCK_DEVICE_COUNT
};

typedef struct mock_state {
    unsigned launches, waits;           /* so far */
    int retained, modules, allocations; /* now */
    unsigned calls_until_failure;       /* of those that may fail; 0 for never */
    CUresult failure;
    bool runs_last_group_only;
} mock_state;

mock_state *peek(void);

/* Lets a device use the host's memory wherever `is_lent` says so. */
typedef bool mock_lender(int device, CUdeviceptr address, size_t size);
void mock_borrow(mock_lender *is_lent);
#pragma GCC visibility pop

/* Runs every thread of one group. */
void mock_run_group(const sb_gpu_launch *launch, uint32_t group, uint32_t groups, uint32_t threads);

#endif
