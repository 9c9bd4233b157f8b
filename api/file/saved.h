/* A safetensors file that anyone may have written, and the tensors in it. */
#ifndef SB_SAVED_H
#define SB_SAVED_H

#include "engine/dtype/dtype.h"
#include "engine/tensor/box.h"
#include "support/arena.h"
#include "support/error.h"

#include <sys/stat.h>

typedef struct sb_saved_file sb_saved_file;

typedef struct sb_saved_tensor {
    const char *name;
    const sb_saved_file *file;
    sb_dtype dtype;
    const uint64_t *shape;
    size_t rank;
    uint64_t element_count;
    uint64_t byte_offset, byte_count; /* in the file */
} sb_saved_tensor;

struct sb_saved_file {
    const char *name; /* as its index has it; NULL if it was named directly */
    int fd;
    bool is_pipe;       /* then it must be read in order, and once */
    const char *header; /* with the 8 bytes before it */
    size_t header_length;
    uint64_t size; /* by its header */
    struct {
        const char *plan, *seed, *slice, *kept; /* each may be NULL */
    } metadata;
    sb_saved_tensor *tensors; /* in the order of their data */
    size_t tensor_count;
};

/* Reads the header of a file that has its `fd`, and checks all that the safetensors library does.
   Call it between sb_numerics_enter and sb_numerics_leave. */
sb_status sb_saved_file_load(sb_saved_file *file, sb_arena *arena, sb_error *error);

/* Lowers `*length` at the end of the file. */
sb_status sb_saved_file_read_some(void *out, size_t *length, const sb_saved_file *file,
                                  uint64_t byte_offset, sb_error *error);

/* Checks that the file ends where its header says. A pipe must have been read that far. */
sb_status sb_saved_file_check_end(const sb_saved_file *file, sb_error *error);

/* A tensor's data in some dtype: its own, or another float dtype. */
typedef struct sb_saved_data {
    const sb_saved_tensor *tensor;
    sb_dtype dtype;
    const uint64_t *shape; /* a larger one, whose first corner it is; or NULL */
} sb_saved_data;

uint64_t sb_saved_data_size(const sb_saved_data *data);

/* The range must not cut an element that is converted. Beyond the corner are zeros. If the data is
 * as it was saved, the range may go on into the next tensors. */
sb_status sb_saved_data_read(void *out, const sb_saved_data *data, uint64_t byte_offset,
                             size_t length, sb_error *error);

/* `out` holds `count` elements of `box`, from `first` on, and gets those that the tensor has. `box`
   is NULL for all of the data's shape. With `out` NULL, it only checks that they can be had. */
sb_status sb_saved_data_read_box(void *out, const sb_saved_data *data, const sb_span *box,
                                 uint64_t first, size_t count, sb_error *error);

/* Of some elements of a box, the frame, those that lie in a tensor's first corner. */
typedef struct sb_corner_walk {
    sb_walk in_box, in_corner; /* the same elements, as each numbers them */
    uint64_t count;
} sb_corner_walk;

void sb_corner_walk_start(sb_corner_walk *out, const uint64_t *corner, const sb_span *frame,
                          size_t rank, uint64_t first, uint64_t count);

bool sb_saved_tensor_has_shape(const sb_saved_tensor *tensor, const uint64_t *shape, size_t rank);

/* sb_blame for what JSON's reader refused, which is then the fault of a file, not of a layout. */
static inline sb_status sb_blame_content(sb_status status, const char *what, sb_error *error) {
    if (status == SB_OK || status == SB_NO_MEMORY || status == SB_CANCELLED)
        return status;
    return sb_blame(status == SB_MISMATCH ? status : SB_INVALID_FILE, what, error);
}

#endif
