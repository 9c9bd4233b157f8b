#include "api/file/file.h"
#include "cli/command.h"
#include "cli/output.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Other tools trust a file's extension. Leaves `*out` alone if it says nothing. */
static sb_status format_of(const char **out, const char *path, sb_error *error) {
    static const char *const OURS[] = {"npy", "raw"};
    static const char *const FOREIGN[] = {"ckpt", "gguf",    "h5",   "json", "keras", "mat",
                                          "npz",  "msgpack", "onnx", "pkl",  "pt",    "pth"};
    const char *dot = strrchr(path, '.');
    const char *extension = dot ? dot + 1 : "";
    if (sb_names_find_loosely(SB_NAMES(FOREIGN), extension) < SB_COUNT(FOREIGN))
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "seedbed cannot write .%s files; end the name in .safetensors, .npy or "
                       ".raw, or give --format",
                       SB_SHOW(extension));
    if (sb_names_find_loosely(SB_NAMES(OURS), extension) < SB_COUNT(OURS))
        *out = extension;
    return SB_OK;
}

static bool would_replace_layout(const char *layout, const char *output) {
    struct stat in;
    struct stat out;
    return (strcmp(layout, "-") == 0 ? fstat(STDIN_FILENO, &in) : stat(layout, &in)) == 0 &&
           stat(output, &out) == 0 && S_ISREG(out.st_mode) && in.st_dev == out.st_dev &&
           in.st_ino == out.st_ino;
}

/* Loaders take a model.safetensors in place of the index beside it. */
static bool would_hide_index(const char *output) {
    const char *name = basename(output);
    char index[PATH_MAX];
    (void)snprintf(index, sizeof index, "%.*s" SB_INDEX_NAME, (int)(name - output), output);
    return strcmp(name, SB_WHOLE_NAME) == 0 && access(index, F_OK) == 0;
}

/* The arguments, understood, and what is made from them. */
typedef struct request {
    const char *path;
    sb_file_options options;
    uint64_t shard_size; /* 0 for one file */
    sb_share share;
    sb_output output;
    sb_model model; /* the plan, and the extra files */
    sb_checkpoint *checkpoint;
    sb_base *base;
    sb_split *split;
    sb_file *file;
} request;

static sb_status read_folder_arguments(request *r, const sb_arguments *arguments, sb_error *error) {
    if (strcmp(r->path, "-") == 0 ||
        (fnmatch("*.safetensors", r->path, 0) == 0 && access(r->path, F_OK) != 0))
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "%s writes a folder, and \"%s\" does not look like one; name one "
                       "with -o",
                       arguments->shard_bytes ? "--shard-size" : "--files", SB_SHOW(r->path));
    return sb_share_parse(&r->share, arguments->part, error);
}

static sb_status read_file_arguments(request *r, const sb_arguments *arguments, sb_error *error) {
    if (would_replace_layout(arguments->operand, r->path))
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "\"%s\" is the layout itself; name another file with -o", SB_SHOW(r->path));
    if (would_hide_index(r->path))
        return SB_FAIL(
            error, SB_INVALID_ARGUMENT, NULL,
            "\"%s\" would hide the sharded model in its folder from loaders; remove that, "
            "or name another file with -o",
            SB_SHOW(r->path));
    return r->options.format ? SB_OK : format_of(&r->options.format, r->path, error);
}

static sb_status read_arguments(request *r, const sb_arguments *arguments, sb_error *error) {
    if (!arguments->output)
        return SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                       "generate needs -o FILE, or -o - for standard output");
    r->shard_size = arguments->shard_bytes;
    if (arguments->files && !r->shard_size)
        r->shard_size = SB_DEFAULT_SHARD_BYTES;
    r->path = arguments->output;
    r->options.format = arguments->format;
    r->options.dtype = arguments->dtype;
    r->options.tensor = arguments->tensor;
    r->options.slice = arguments->slice;
    SB_TRY(r->shard_size ? read_folder_arguments(r, arguments, error)
                         : read_file_arguments(r, arguments, error));
    SB_TRY(sb_input_plan(&r->model.plan, arguments->operand, error));
    r->output.threads = arguments->threads;
    r->output.force = arguments->force;
    SB_TRY(sb_input_seed(&r->output.seed, arguments, r->model.plan, error));
    return arguments->files ? sb_input_extras(&r->model, arguments, error) : SB_OK;
}

static sb_status read_base(request *r, const sb_arguments *arguments, sb_error *error) {
    SB_TRY(sb_input_checkpoint(&r->checkpoint, arguments->base, SB_INVALID_FILE, error));
    r->output.base = r->checkpoint;
    SB_TRY(sb_output_check_base(&r->output, r->path, error));
    SB_TRY(sb_base_match(&r->base, r->model.plan, r->checkpoint, arguments->redraw, arguments->grow,
                         error));
    sb_bar bar = sb_bar_start(sb_checkpoint_describe(r->checkpoint).byte_count);
    sb_scan_options scan = sb_bar_scan(&bar, arguments->threads);
    sb_status status = sb_base_digest(r->base, &r->options, &scan, error);
    sb_bar_finish(&bar);
    return status;
}

static sb_status open_file(request *r, sb_error *error) {
    sb_selection chosen;
    SB_TRY(sb_select(&chosen, r->model.plan, &r->options, error));
    chosen.lacks_id = true;
    return sb_file_open_selection(&r->file, &chosen, error);
}

static sb_status write_weights(request *r, sb_error *error) {
    if (r->shard_size) {
        SB_TRY(r->base
                   ? sb_base_split(&r->split, r->base, r->shard_size, error)
                   : sb_split_create(&r->split, r->model.plan, r->shard_size, &r->options, error));
        SB_TRY(sb_split_check_seed(r->split, r->output.seed, error));
        return sb_folder_write(&r->output, r->path, r->split, &r->model, r->share, error);
    }
    SB_TRY(r->base ? sb_base_open(&r->file, r->base, error) : open_file(r, error));
    SB_TRY(sb_file_check_seed(r->file, r->output.seed, error));
    if (!sb_output_is_standard(r->path))
        SB_TRY(sb_replace_check(&r->output, r->path, r->file, 0, error));
    r->output.bar = sb_bar_start(sb_file_size(r->file));
    return sb_output_write(&r->output, r->path, r->file, error);
}

sb_status sb_generate(const sb_arguments *arguments, sb_error *error) {
    request r = {.options = SB_FILE_OPTIONS};
    sb_status status = read_arguments(&r, arguments, error);
    if (status == SB_OK && arguments->base)
        status = read_base(&r, arguments, error);
    if (status == SB_OK)
        status = write_weights(&r, error);
    sb_bar_finish(&r.output.bar);
    if (status == SB_OK && r.base)
        sb_base_report(r.base, r.model.plan, r.checkpoint);
    sb_file_free(r.file);
    sb_split_free(r.split);
    sb_base_free(r.base);
    sb_checkpoint_free(r.checkpoint);
    sb_model_clear(&r.model);
    return status;
}
