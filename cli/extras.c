/* The extra files of a model, from a folder that may hold anything. All who can fetch the model
   can read them, so whatever looks private is left out. */
#include "api/file/file.h"
#include "api/hub/model.h"
#include "cli/command.h"
#include "support/files.h"

#include <ctype.h>
#include <fnmatch.h>
#include <fts.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- Keys and tokens. A vocabulary must pass, whatever words it has. ---- */

static bool is_secret_name(const char *name) {
    static const char *const PATTERNS[] = {"token",
                                           "token.@(txt|json|y?(a)ml)",
                                           "*[-_.]token?(.txt)",
                                           "stored_tokens",
                                           "key?(.txt|.json)",
                                           "*@(api|access|private)?([-_])key?(s)?(.*)",
                                           "?(*[-_.])@(credential|secret|password)?(s)?([-_.]*)",
                                           "passwd",
                                           "_netrc",
                                           "kubeconfig",
                                           "id_@(rsa|dsa|ecdsa|ed25519)*",
                                           "*.@(env|jks|key|keystore|keytab|p12|pem|pfx|ppk)"};
    for (size_t i = 0; i < SB_COUNT(PATTERNS); i++)
        if (fnmatch(PATTERNS[i], name, FNM_CASEFOLD | FNM_EXTMATCH) == 0)
            return true;
    return false;
}

/* A real token has many different characters, and the hf_xxxx of an example has not. */
static bool is_random(const char *text, size_t length) {
    bool is_seen[128] = {false};
    size_t kinds = 0;
    for (const char *c = text; c < text + length; c++) {
        if (!isascii(*c) || !isalnum(*c))
            return false;
        kinds += !is_seen[(int)*c];
        is_seen[(int)*c] = true;
    }
    return kinds >= 8;
}

static bool holds_secret(const sb_text *content) {
    static const struct {
        const char *start;
        size_t random_length; /* of what follows */
    } MARKS[] = {
        {" PRIVATE KEY-----", 0},
        {" PRIVATE KEY BLOCK-----", 0},
        {"hf_", 34},
        {"api_org_", 34}, /* Hugging Face */
        {"ghp_", 36},
        {"gho_", 36},
        {"github_pat_", 22},
    };
    const char *end = content->data + content->length;
    for (size_t i = 0; i < SB_COUNT(MARKS); i++) {
        size_t length = strlen(MARKS[i].start);
        for (const char *at = content->data;
             (at = memmem(at, (size_t)(end - at), MARKS[i].start, length));) {
            at += length;
            if (MARKS[i].random_length == 0 || is_random(at, MARKS[i].random_length))
                return true;
        }
    }
    return false;
}

/* ---- The folder ---- */

typedef enum audience { OWNER, GROUP, ANYONE } audience;

typedef struct walk {
    sb_model *model; /* NULL in the first pass, which only finds `widest` */
    const char *folder;
    char root[PATH_MAX]; /* the same, without links */
    audience widest;     /* of the files */
    struct stat output;  /* the folder that is being written, if it exists */
} walk;

static const char SECRET[] = "it looks like a key or a token";

/* What follows the folder in a path, or NULL if it is not inside. */
static const char *path_within(const char *path, const char *folder, size_t length) {
    length -= length > 0 && folder[length - 1] == '/';
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

/* Each file of a snapshot in the Hub's cache is a link into a folder "blobs" further up. */
static bool is_blob(const char *target, const char *root) {
    for (const char *slash = root; (slash = strchr(slash, '/')); slash++) {
        const char *rest = path_within(target, root, (size_t)(slash - root));
        if (rest && path_within(rest, "blobs", strlen("blobs")))
            return true;
    }
    return false;
}

static const char *fault_of_name(const char *name) {
    /* Windows hides the second kind, which it puts beside each download in WSL. */
    if (*name == '.' || strstr(name, ":Zone.Identifier"))
        return "hidden";
    return is_secret_name(name) ? SECRET : NULL;
}

static const char *fault_of_link(const walk *w, const char *path) {
    char target[PATH_MAX];
    if (!realpath(path, target) || is_blob(target, w->root))
        return NULL; /* a broken link is an error once it is read */
    char *rest = (char *)path_within(target, w->root, strlen(w->root));
    if (!rest)
        return "a link that leaves the folder";
    /* Kubernetes keeps the files of a volume in a folder such as ..2025_01_01. */
    for (const char *name; (name = strsep(&rest, "/"));)
        if (strncmp(name, "..", 2) != 0 && fault_of_name(name))
            return "a link to a hidden file, a key or a token";
    return NULL;
}

/* Who gets through the subfolders, and can then read a file or enter a folder. */
static audience audience_of(const FTSENT *entry, mode_t mode) {
    mode_t may_read = S_ISDIR(mode) ? mode << 2 : mode;
    audience own = may_read & S_IROTH ? ANYONE : may_read & S_IRGRP ? GROUP : OWNER;
    audience outer = (audience)entry->fts_parent->fts_number;
    return own < outer ? own : outer;
}

/* NULL for a file to read or a folder to enter. */
static const char *reason_to_leave(walk *w, FTSENT *entry) {
    struct stat target;
    const char *fault = fault_of_name(entry->fts_name);
    if (fault)
        return fault;
    if (entry->fts_info == FTS_D) {
        entry->fts_number = audience_of(entry, entry->fts_statp->st_mode);
        bool is_output = entry->fts_statp->st_ino == w->output.st_ino &&
                         entry->fts_statp->st_dev == w->output.st_dev;
        return is_output ? "the output" : NULL;
    }
    if (sb_names_weights(entry->fts_name, SB_ANY_WEIGHTS))
        return "weights";
    if (stat(entry->fts_path, &target) != 0)
        return NULL;
    if (!S_ISREG(target.st_mode))
        return "not a file, or a link to one";
    if (entry->fts_info == FTS_SL && (fault = fault_of_link(w, entry->fts_path)))
        return fault;
    audience readers = audience_of(entry, target.st_mode);
    w->widest = readers > w->widest ? readers : w->widest;
    return readers < w->widest ? "more private than its neighbours" : NULL;
}

static void say_left_out(const char *name, const char *reason) {
    (void)fprintf(stderr, "left out  %s (%s)\n", SB_SHOW(name), reason);
}

static sb_status take_file(sb_model *model, const char *name, const char *path, sb_error *error) {
    sb_text content = {0};
    sb_status status = sb_input_read(&content, path, SB_MOST_LAYOUT_BYTES, error);
    if (status == SB_OK && holds_secret(&content))
        say_left_out(name, "it holds a key or a token");
    else if (status == SB_OK &&
             (status = sb_model_add(model, name, content.data, content.length, error)) == SB_OK)
        (void)fprintf(stderr, "took      %s (%zu bytes)\n", SB_SHOW(name), content.length);
    free(content.data);
    return status;
}

static sb_status visit(walk *w, FTS *tree, FTSENT *entry, sb_error *error) {
    errno = entry->fts_errno;
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
        return SB_FAIL_ERRNO(error, SB_INVALID_ARGUMENT, "read", entry->fts_path);
    if (entry->fts_info == FTS_DP)
        return SB_OK;
    if (entry->fts_level == 0) {
        entry->fts_number = ANYONE;
        return entry->fts_info == FTS_D
                   ? SB_OK
                   : SB_FAIL(error, SB_INVALID_ARGUMENT, NULL,
                             "--files: \"%s\" is not a folder; name the one that has config.json",
                             SB_SHOW(w->folder));
    }
    const char *name = entry->fts_path + strlen(w->folder);
    name += *name == '/';
    const char *reason = reason_to_leave(w, entry);
    if (reason)
        fts_set(tree, entry, FTS_SKIP);
    if (reason && w->model)
        say_left_out(name, reason);
    bool is_taken = w->model && !reason && entry->fts_info != FTS_D;
    return is_taken ? take_file(w->model, name, entry->fts_path, error) : SB_OK;
}

static int compare_entries(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static sb_status visit_all(walk *w, sb_error *error) {
    FTS *tree = fts_open((char *[]){(char *)w->folder, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, compare_entries);
    if (!tree)
        return sb_io_failure("list", w->folder, error);
    sb_status status = SB_OK;
    for (FTSENT *entry; status == SB_OK && (entry = fts_read(tree));)
        status = visit(w, tree, entry, error);
    if (status == SB_OK && errno != 0)
        status = sb_io_failure("list", w->folder, error);
    fts_close(tree);
    return status;
}

static sb_status take_folder(sb_model *model, const char *folder, const char *output,
                             sb_error *error) {
    walk w = {.folder = folder};
    if (output)
        stat(output, &w.output);
    if (!realpath(folder, w.root))
        return SB_FAIL_ERRNO(error, SB_INVALID_ARGUMENT, "read", folder);
    SB_TRY(visit_all(&w, error));
    w.model = model;
    return visit_all(&w, error);
}

sb_status sb_input_extras(sb_model *model, const sb_arguments *arguments, sb_error *error) {
    if (arguments->files)
        SB_TRY(take_folder(model, arguments->files, arguments->output, error));
    SB_TRY(sb_model_set_dtype(model, arguments->dtype, error));
    SB_TRY(sb_model_check_new(model, error));
    if (model->new_config_dtype)
        (void)fprintf(stderr, "changed   the dtype in config.json to %s\n",
                      model->new_config_dtype);
    const char *missing = sb_model_missing(model);
    if (missing)
        (void)fprintf(stderr, "seedbed: %s; give --files a folder that has it\n", missing);
    return SB_OK;
}
