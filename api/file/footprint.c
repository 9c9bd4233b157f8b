#include "api/file/footprint.h"

#include "api/file/file.h"

uint64_t sb_file_footprint(const sb_file *file) {
    return sizeof *file + file->header.length + file->section_count * sizeof *file->sections;
}

uint64_t sb_plan_footprint(const sb_plan *plan) {
    return sizeof *plan + plan->arena.total + plan->entry_count * sizeof *plan->entries;
}

/* The cache may keep two sets of a stack while the reader passes from one to the next. */
static uint64_t region_bytes(const sb_init *init, bool is_interleaved) {
    const sb_matrix_shape *shape = &init->matrices;
    sb_matrix_set_id id = {.rows = shape->rows, .blocks = shape->blocks, .columns = shape->columns};
    if (init->primitive != SB_ORTHOGONAL)
        return 0;
    return sb_matrix_set_bytes(&id, false) * (is_interleaved ? sb_least(shape->stacked, 2) : 1);
}

/* Of its sources' sets a tensor knows only the elements. Whatever its shape, a set that is being
   made has an f32 and at most one f64 for each, and one more f64 in the panel at work. */
static uint64_t view_bytes(const sb_matrix_needs *needs) {
    return sb_least(2 * needs->together, needs->total) * (sizeof(float) + sizeof(double)) +
           needs->largest * sizeof(double);
}

/* Sets that share rows are needed together, and others one after another. */
static uint64_t tensor_bytes(const sb_tensor *tensor) {
    if (tensor->depth > 0)
        return view_bytes(&tensor->matrices);
    bool is_interleaved = tensor->matrices.together > tensor->matrices.largest;
    uint64_t bytes = tensor->is_tiled ? 0 : region_bytes(&tensor->init, is_interleaved);
    for (size_t i = 0; i < tensor->part_count; i++) {
        uint64_t own = region_bytes(&tensor->parts[i].init, is_interleaved);
        bytes = is_interleaved ? bytes + own : sb_most(bytes, own);
    }
    return bytes;
}

/* The first section from `section` on that a range reaches and that needs matrices, or NULL. */
static const sb_section *next_with_matrices(const sb_file *file, const sb_section *section,
                                            uint64_t end_offset) {
    for (; file->cache && section < file->sections + file->section_count &&
           file->header.length + section->data_offset < end_offset;
         section++)
        if (section->byte_count && sb_has_orthogonal(&section->entry->tensor))
            return section;
    return NULL;
}

static const sb_section *first_with_matrices(const sb_file *file, uint64_t byte_offset,
                                             uint64_t length) {
    uint64_t data_offset = byte_offset - sb_least(byte_offset, file->header.length);
    return next_with_matrices(file, sb_section_at(file, data_offset), byte_offset + length);
}

bool sb_file_has_matrices(const sb_file *file, uint64_t byte_offset, uint64_t length) {
    return first_with_matrices(file, byte_offset, length) != NULL;
}

sb_matrix_footprint sb_file_matrix_footprint(const sb_file *file, uint64_t byte_offset,
                                             uint64_t length) {
    sb_matrix_footprint out = {0};
    for (const sb_section *section = first_with_matrices(file, byte_offset, length); section;
         section = next_with_matrices(file, section + 1, byte_offset + length)) {
        const sb_tensor *tensor = &section->entry->tensor;
        uint64_t bytes = tensor_bytes(tensor);
        if (bytes > out.bytes)
            out = (sb_matrix_footprint){bytes, section->entry->name, tensor->matrices.together,
                                        out.total_bytes};
        out.total_bytes +=
            sb_least(tensor->matrices.total, (UINT64_MAX - out.total_bytes) / sizeof(float)) *
            sizeof(float);
    }
    return out;
}

bool sb_file_book_room(const sb_file *file, uint64_t seed, const sb_matrix_footprint *needed) {
    return !file->cache || sb_matrix_cache_book(file->cache, seed, needed->elements, needed->bytes);
}
