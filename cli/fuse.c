/* A model's files as a read-only file system. libfuse is loaded here and nowhere else, so the other
   subcommands run without it. Only calls and types that are the same in all of libfuse 3 are used,
   since the library may be newer than the header. */
#define FUSE_USE_VERSION 31

#include "cli/output.h"
#include "support/files.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fuse.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The reader allocates every page of a read-ahead before it asks for any, so a long one leaves our
   threads idle meanwhile. A request's bytes are still in L2 when the kernel copies them. */
enum { READ_AHEAD_BYTES = 1 << 20, REQUEST_BYTES = 256 << 10, MOST_REQUESTS = 64 };

enum { BLOCK_BYTES = 512 };

static struct {
    struct fuse *(*new_31)(struct fuse_args *, const struct fuse_operations *, size_t, void *);
    struct fuse_session *(*get_session)(struct fuse *);
    int (*set_signal_handlers)(struct fuse_session *);
    void (*remove_signal_handlers)(struct fuse_session *);
    int (*mount)(struct fuse *, const char *);
    int (*loop_mt_31)(struct fuse *, int);
    int (*session_exited)(struct fuse_session *);
    void (*unmount)(struct fuse *);
    void (*destroy)(struct fuse *);
    void (*opt_free_args)(struct fuse_args *);
} libfuse;

#define LOAD(call) (*(void **)&libfuse.call = dlsym(library, "fuse_" #call))

static sb_status load_libfuse(sb_error *error) {
    void *library = dlopen("libfuse3.so.3", RTLD_NOW);
    if (!library)
        library = dlopen("libfuse3.so.4", RTLD_NOW); /* its name since 3.17 */
    if (library && LOAD(new_31) && LOAD(get_session) && LOAD(set_signal_handlers) &&
        LOAD(remove_signal_handlers) && LOAD(mount) && LOAD(loop_mt_31) && LOAD(session_exited) &&
        LOAD(unmount) && LOAD(destroy) && LOAD(opt_free_args))
        return SB_OK;
    return SB_FAIL(error, SB_IO_ERROR, NULL,
                   "mount needs libfuse 3, which cannot be loaded (%s); install the package fuse3",
                   SB_SHOW(dlerror()));
}

/* A process has one mount, which never changes. */
static struct {
    const sb_model *model;
    uint64_t seed;
    const char *folder;
    struct fuse_session *session;
    time_t started;
} mounted;

/* The rest of a file's name after a folder's path, or NULL if the file is not under it. */
static const char *name_under(const sb_model_file *file, const char *path) {
    size_t length = strlen(++path);
    if (length == 0)
        return file->name;
    bool is_under = strncmp(file->name, path, length) == 0 && file->name[length] == '/';
    return is_under ? file->name + length + 1 : NULL;
}

static int describe(const char *path, struct stat *out, struct fuse_file_info *info) {
    (void)info;
    const sb_model *model = mounted.model;
    *out = (struct stat){
        .st_mode = S_IFDIR | 0555, .st_nlink = 1, .st_uid = getuid(), .st_gid = getgid()};
    out->st_atime = out->st_mtime = out->st_ctime = mounted.started;
    const sb_model_file *file = sb_model_find(model, path + 1);
    if (file) {
        out->st_mode = S_IFREG | 0444;
        out->st_size = (off_t)sb_file_size(file->file);
        out->st_blocks = out->st_size / BLOCK_BYTES + 1; /* or copiers take it to be one hole */
        return 0;
    }
    for (file = model->files; file < model->files + model->file_count; file++)
        if (name_under(file, path))
            return 0;
    return -ENOENT;
}

/* The names are sorted, so those under one folder follow each other. */
static int list(const char *path, void *listing, fuse_fill_dir_t add, off_t offset,
                struct fuse_file_info *info, enum fuse_readdir_flags flags) {
    (void)offset, (void)info, (void)flags;
    char last[SB_LONGEST_FILE_NAME + 1] = "";
    add(listing, ".", NULL, 0, 0);
    add(listing, "..", NULL, 0, 0);
    for (size_t i = 0; i < mounted.model->file_count; i++) {
        const char *rest = name_under(&mounted.model->files[i], path);
        size_t length = rest ? strcspn(rest, "/") : 0;
        if (!rest || (strlen(last) == length && strncmp(last, rest, length) == 0))
            continue;
        *(char *)mempcpy(last, rest, length) = '\0';
        if (add(listing, last, NULL, 0, 0))
            return -ENOMEM;
    }
    return 0;
}

static bool is_ending(const void *context) {
    (void)context;
    return libfuse.session_exited(mounted.session);
}

static int read_range(const char *path, char *out, size_t length, off_t offset,
                      struct fuse_file_info *info) {
    (void)info;
    static const sb_cancel ENDING = {is_ending, NULL};
    const sb_model_file *found = sb_model_find(mounted.model, path + 1);
    uint64_t start = (uint64_t)offset;
    uint64_t size = sb_file_size(found->file);
    if (start >= size)
        return 0;
    length = length < size - start ? length : size - start;
    sb_error error;
    sb_use_cancel(&ENDING);
    if (sb_file_read(out, found->file, sb_model_file_seed(found, mounted.seed), start, length, 0,
                     &error) == SB_OK)
        return (int)length;
    if (error.status != SB_CANCELLED)
        (void)fprintf(stderr, "seedbed: %s: %s\n", SB_SHOW(found->name), error.message);
    return -EIO;
}

static void *announce(struct fuse_conn_info *connection, struct fuse_config *config) {
    (void)config;
    connection->max_readahead = READ_AHEAD_BYTES;
    connection->max_write = REQUEST_BYTES; /* from which libfuse derives the limit for reads */
    connection->max_background = MOST_REQUESTS;
    (void)fprintf(stderr, "seedbed: mounted %zu file%s on %s, with seed %ju; Ctrl-C unmounts\n",
                  mounted.model->file_count, mounted.model->file_count == 1 ? "" : "s",
                  SB_SHOW(mounted.folder), (uintmax_t)mounted.seed);
    return NULL;
}

/* The kernel reads ahead by the less of what `announce` asks for and this setting of the mount,
   which starts at 128 KiB. Only root may raise it. */
static void raise_read_ahead(void) {
    struct statx root;
    char path[64];
    if (statx(AT_FDCWD, mounted.folder, AT_STATX_DONT_SYNC, 0, &root) != 0)
        return;
    (void)snprintf(path, sizeof path, "/sys/class/bdi/%u:%u/read_ahead_kb", root.stx_dev_major,
                   root.stx_dev_minor);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        (void)dprintf(fd, "%d\n", READ_AHEAD_BYTES >> 10);
        close(fd);
    }
}

static sb_status serve(struct fuse *fuse, sb_error *error) {
    if (libfuse.mount(fuse, mounted.folder) != 0)
        return SB_FAIL(error, SB_IO_ERROR, NULL,
                       "cannot mount on \"%s\"; that takes fusermount3, from the package fuse3, "
                       "and in a container --cap-add SYS_ADMIN",
                       SB_SHOW(mounted.folder));
    raise_read_ahead();
    /* A thread that a request wakes then leaves the CPU to the reader, who has more to send. */
    if (sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    int ending = libfuse.loop_mt_31(fuse, false); /* 0, a signal's number, or -errno */
    libfuse.unmount(fuse);
    errno = -ending;
    return ending < 0 ? sb_io_failure("serve", mounted.folder, error) : SB_OK;
}

sb_status sb_fuse_check(sb_error *error) {
    SB_TRY(load_libfuse(error));
    if (access("/dev/fuse", R_OK | W_OK) == 0)
        return SB_OK;
    sb_error_from_errno(error, SB_IO_ERROR, "use", "/dev/fuse");
    sb_error_add(error, "; mount needs the kernel's fuse module, and in a container --device "
                        "/dev/fuse --cap-add SYS_ADMIN");
    return SB_IO_ERROR;
}

sb_status sb_fuse_serve(const sb_model *model, uint64_t seed, const char *folder, sb_error *error) {
    static const struct fuse_operations OPERATIONS = {
        .init = announce, .getattr = describe, .readdir = list, .read = read_range};
    char *words[] = {"seedbed", "-oro,default_permissions,fsname=seedbed,subtype=seedbed,"
                                "kernel_cache,entry_timeout=86400,attr_timeout=86400"};
    struct fuse_args options = FUSE_ARGS_INIT(SB_COUNT(words), words);
    struct fuse *fuse = libfuse.new_31(&options, &OPERATIONS, sizeof OPERATIONS, NULL);
    libfuse.opt_free_args(&options);
    if (!fuse)
        return SB_FAIL_MEMORY(error);
    mounted.model = model;
    mounted.seed = seed;
    mounted.folder = folder;
    mounted.session = libfuse.get_session(fuse);
    mounted.started = time(NULL);
    (void)signal(SIGINT, SIG_DFL); /* a script's & ignores it, and libfuse would leave it so */
    libfuse.set_signal_handlers(mounted.session); /* first, so that no signal leaves a dead mount */
    sb_status status = serve(fuse, error);
    libfuse.remove_signal_handlers(mounted.session);
    libfuse.destroy(fuse);
    return status;
}
