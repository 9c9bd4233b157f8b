#include "engine/fill/structured.h"

#include "support/error.h"

void sb_data_append(sb_word_buffer *buffer, const sb_init *init, sb_span run) {
    sb_dtype dtype = buffer->job->dtype;
    size_t components = sb_dtype_components(dtype);
    sb_dtype_store(sb_word_buffer_claim(buffer, sb_extent(run)), sb_dtype_component(dtype),
                   init->values + run.start * components, sb_extent(run) * components);
}

/* A line is one row of one matrix. It has one element of the diagonal at most. */
void sb_diagonal_append(sb_word_buffer *buffer, const sb_init *init, sb_span run) {
    const sb_matrix_shape *shape = &init->matrices;
    size_t size = sb_dtypes[buffer->job->dtype].size;
    char *out = memset(sb_word_buffer_claim(buffer, sb_extent(run)), 0, sb_extent(run) * size);
    for (uint64_t line = run.start / shape->columns; line * shape->columns < run.stop; line++) {
        uint64_t row = line / shape->blocks % shape->rows;
        uint64_t position = line * shape->columns + row;
        if (row < shape->columns && position >= run.start && position < run.stop)
            sb_dtype_store(out + (position - run.start) * size, buffer->job->dtype, &init->constant,
                           1);
    }
}

/* All of a request but its rows, for the matrix set that starts at a position. */
static sb_matrix_request request_for(const sb_word_buffer *buffer, const sb_segment *segment,
                                     uint64_t origin) {
    const sb_tensor *tensor = buffer->job->tensor;
    const sb_matrix_shape *shape = &segment->init->matrices;
    sb_span whole[SB_MOST_AXES];
    sb_box_whole(whole, tensor->shape, tensor->rank);
    uint64_t volume = sb_box_volume(segment->box, tensor->rank);
    uint64_t last = sb_box_locate(segment->box, segment->region, tensor->rank, volume - 1);
    sb_matrix_request request = {
        .id = {.stream =
                   SB_STREAM_MATRIX + sb_box_locate(segment->region, whole, tensor->rank, origin),
               .rows = shape->rows,
               .blocks = shape->blocks,
               .columns = shape->columns},
        .reach = sb_least(shape->rows, (last - origin) / (shape->blocks * shape->columns) + 1),
        .seed = buffer->job->seed,
    };
    const sb_tensor *family = buffer->job->family;
    if (!family && tensor->matrices.together > tensor->matrices.largest)
        family = tensor;
    request.family = family;
    request.family_elements = family ? family->matrices.together : 0;
    memcpy(request.id.key, buffer->key, sizeof buffer->key);
    return request;
}

sb_status sb_orthogonal_append(sb_word_buffer *buffer, const sb_segment *segment, sb_span run,
                               sb_matrix_hold *hold) {
    const sb_matrix_shape *shape = &segment->init->matrices;
    uint64_t width = shape->blocks * shape->columns;
    sb_word_buffer_need_key(buffer);
    for (uint64_t step; run.start < run.stop; run.start += step) {
        uint64_t offset = run.start % (shape->rows * width);
        step = sb_least(sb_extent(run), shape->rows * width - offset);
        sb_matrix_request request = request_for(buffer, segment, run.start - offset);
        request.rows = (sb_span){offset / width, sb_divide_up(offset + step, width)};
        SB_TRY(sb_matrix_acquire(hold, &buffer->job->matrices, buffer->job->kernel, &request));
        sb_word_buffer_append_floats(buffer, &segment->init->draw, hold->values + offset, step);
    }
    return SB_OK;
}
