#include "api/file/safetensors.h"

#include "api/json/write.h"
#include "support/threads.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { ALIGNMENT = 64 };

size_t sb_safetensors_seed_field(char out[SB_SEED_FIELD_SIZE], uint64_t seed) {
    return (size_t)snprintf(out, SB_SEED_FIELD_SIZE, "\"%" PRIu64 "\"", seed);
}

void sb_file_put_seed(sb_file *file, const char *key) {
    sb_put_json(&file->header, key, "");
    file->seed_offset = file->header.length;
    sb_text_repeat(&file->header, ' ', SB_SEED_FIELD_SIZE - 1);
}

static void write_metadata(sb_file *file, const sb_file_origin *origin) {
    sb_text *header = &file->header;
    sb_put_open(header, "__metadata__", '{');
    sb_put_string(header, "format", "pt");
    sb_file_put_seed(file, SB_METADATA_SEED);
    if (*origin->slice)
        sb_put_string(header, SB_METADATA_SLICE, origin->slice);
    if (*origin->kept)
        sb_put_string(header, SB_METADATA_KEPT, origin->kept);
    sb_put_string(header, SB_METADATA_PLAN, origin->plan);
    sb_put_close(header, '}');
}

static void write_section(sb_file *file, const sb_section *section) {
    sb_text *header = &file->header;
    uint64_t shape[SB_MOST_AXES];
    size_t rank = sb_section_shape(shape, file, section);
    const uint64_t offsets[] = {section->data_offset, section->data_offset + section->byte_count};
    sb_put_open(header, section->entry->name, '{');
    sb_put_string(header, "dtype", sb_dtypes[section->dtype].safetensors);
    sb_put_integers(header, "shape", shape, rank);
    sb_put_integers(header, "data_offsets", offsets, SB_COUNT(offsets));
    sb_put_close(header, '}');
}

sb_status sb_safetensors_write_header(sb_file *file, const sb_file_origin *origin,
                                      sb_error *error) {
    sb_text *header = &file->header;
    uint64_t length = 0;
    sb_text_append(header, &length, sizeof length);
    sb_text_add(header, "{");
    write_metadata(file, origin);
    for (size_t i = 0; i < file->section_count; i++) {
        SB_TRY(sb_poll_at(i, error));
        write_section(file, &file->sections[i]);
    }
    sb_text_add(header, "}");
    sb_text_repeat(header, ' ', (ALIGNMENT - header->length % ALIGNMENT) % ALIGNMENT);
    if (header->failed)
        return SB_FAIL_MEMORY(error);

    length = header->length - sizeof length;
    memcpy(header->data, &length, sizeof length);
    if (length > SB_LONGEST_SAFETENSORS_HEADER)
        return SB_FAIL(error, SB_TOO_LARGE, SB_FIELD(NULL, "tensors"),
                       "the safetensors header would have %" PRIu64 " bytes, and its readers take "
                       "%d at most; shard the file, fetch tensors singly, or use the format raw",
                       length, SB_LONGEST_SAFETENSORS_HEADER);
    return SB_OK;
}
