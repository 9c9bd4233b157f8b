/* What a file is made of: a header, then each tensor's data with no gaps. */
#ifndef SB_FILE_H
#define SB_FILE_H

#include "api/file/saved.h"
#include "api/plan/id.h"
#include "api/plan/plan.h"
#include "api/plan/slice.h"
#include "api/shard/shard.h"
#include "engine/stats/summary.h"

/* A tensor that a file takes from a checkpoint. */
typedef struct sb_kept {
    bool is_kept;
    sb_digest digest;
    sb_saved_data source;   /* empty in a file that is only being verified */
    const uint64_t *corner; /* the shape of what is kept, if the rest is drawn; or NULL */
} sb_kept;

/* `kept` may be NULL. */
static inline bool sb_kept_is_whole(const sb_kept *kept) {
    return kept && kept->is_kept && !kept->corner;
}

/* The list of them in a file's metadata. Writes nothing if none is kept. `list` may be NULL. */
void sb_kept_write(sb_text *text, const sb_kept *list, const sb_entry *entries, size_t count);

/* `out` has room for the saved entries, and borrows from the plan. */
sb_status sb_kept_parse(sb_kept *out, sb_plan *plan, const char *text, sb_error *error);

/* One tensor's data. */
typedef struct sb_section {
    const sb_entry *entry;
    sb_dtype dtype;
    uint64_t data_offset; /* from the end of the header */
    uint64_t byte_count;
    const sb_kept *kept; /* NULL if it is drawn */
} sb_section;

struct sb_file {
    const sb_kernel *kernel;
    sb_cache *cache;     /* NULL if no tensor is orthogonal */
    sb_cache *own_cache; /* the same, if it is not shared */
    const char *format;
    sb_text header;
    size_t seed_offset; /* of the header's seed field, which is blank; 0 if it has none */
    sb_section *sections;
    size_t section_count;
    sb_dtype plan_dtype;
    bool is_sliced; /* then there is one section */
    sb_slice slice;
    uint64_t size;
    sb_seed_need seed_need;
    struct sha256_ctx identity; /* all that the id hashes but the seed */
};

/* The options, understood. */
typedef struct sb_selection {
    const sb_plan *plan;
    const struct sb_format *format;
    sb_dtype dtype;
    const sb_entry *entries;
    size_t count;
    const char *slice;
    sb_cache *cache;
    const sb_kept *kept; /* for each entry; NULL without a base */
    bool lacks_id;       /* nobody will call sb_file_id, which spares a raw file its plan's text */
} sb_selection;

/* `options` may be NULL. */
sb_status sb_select(sb_selection *out, const sb_plan *plan, const sb_file_options *options,
                    sb_error *error);
bool sb_selection_is_safetensors(const sb_selection *chosen);
sb_status sb_selection_seed_need(sb_seed_need *out, const sb_selection *chosen, sb_error *error);
sb_status sb_file_open_selection(sb_file **out, const sb_selection *chosen, sb_error *error);
/* The id that its file has at seed 0, without making that. It has no slice. */
sb_status sb_selection_id(char out[SB_ID_SIZE], const sb_selection *chosen, sb_error *error);
sb_status sb_split_selection(sb_split **out, const sb_selection *whole, uint64_t most_bytes,
                             sb_error *error);

/* Finishes a file that is all header. */
sb_status sb_file_finish_text(sb_file *file, const char *format, sb_error *error);

/* Fails if it has tensors that were computed for another seed. Every read checks that too, so these
   are for refusing before anything has been begun. */
sb_status sb_file_check_seed(const sb_file *file, uint64_t seed, sb_error *error);
sb_status sb_split_check_seed(const sb_split *split, uint64_t seed, sb_error *error);

/* Names of files that hold weights. Each set has those before it. */
typedef enum sb_weights_names {
    SB_SPLIT_WEIGHTS,  /* what a split writes */
    SB_LOADED_WEIGHTS, /* what from_pretrained looks for */
    SB_ANY_WEIGHTS,    /* in any format */
} sb_weights_names;

/* Whether a relative path starts with such a name, in any letter case. */
bool sb_names_weights(const char *path, sb_weights_names set);

/* What a file says of itself. */
typedef struct sb_file_origin {
    const char *plan;
    const char *slice; /* "" if it is not sliced */
    const char *kept;  /* "" if no tensor is */
} sb_file_origin;

/* The shape that a section has in the file. Returns its rank. */
size_t sb_section_shape(uint64_t shape[SB_MOST_AXES], const sb_file *file,
                        const sb_section *section);

/* The first section that ends after this offset into the data. */
const sb_section *sb_section_at(const sb_file *file, uint64_t data_offset);

sb_status sb_npy_write_header(sb_file *file, const sb_file_origin *origin, sb_error *error);

/* The index of the file with this name, or SB_NOT_FOUND. */
sb_status sb_split_find(size_t *out, const sb_split *split, const char *name, sb_error *error);

#endif
