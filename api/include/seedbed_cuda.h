/* libseedbed on NVIDIA GPUs: the bytes that sb_shards_fill gives, made in a device's memory.

   These calls are in every build, and load the driver when they are first used. seedbed.h gives
   their conventions. A `device` is CUDA's ordinal. They work in its primary context, which is the
   one that CUDA's runtime uses, and leave the thread's current context as it was. They keep a
   working device's context for the life of the process, so do not reset it. */
#ifndef SEEDBED_CUDA_H
#define SEEDBED_CUDA_H

#include "seedbed.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether a device can fill, and its name unless `out` is NULL. The first use of a device loads the
   kernel, compares some of its answers with the CPU's, and waits for the device to do so.

   SB_NOT_FOUND  the build has no kernel, or there is no driver or device that can run it
   SB_MISMATCH   an answer was wrong, so the device is never used
   SB_IO_ERROR   the driver failed; like SB_NO_MEMORY, this is tried again on the next call */
SB_API sb_status sb_cuda_check(const char **out, int device, sb_error *error);

/* sb_shards_fill for shards whose `out` is in the device's memory. It fails as sb_cuda_check does,
   too. If a shard is invalid, nothing is written.

   The work is queued on `stream`, which is a cudaStream_t or a CUstream of that device, or NULL for
   the legacy default stream. The shards and the plan may be freed as soon as the call returns.
   Only a shard with orthogonal, diagonal or literal data makes it wait for the stream: `threads` of
   the CPU make that one, and it is copied. */
SB_API sb_status sb_cuda_shards_fill(const sb_shard *shards, size_t count, const sb_plan *plan,
                                     uint64_t seed, unsigned threads, int device, void *stream,
                                     sb_error *error);

#ifdef __cplusplus
}
#endif

#endif
