/* Preloaded, this makes the disk behave as the words in $FILE_SYSTEM say:

   - noflock: Lustre mounted so, or NFS without a lock daemon.
   - localflock: locks that never meet and boot ids that differ, as between hosts, and syncs so slow
     that writers overlap.
   - nodirsync: FUSE and CIFS mounts that cannot sync a folder.
   - nodirect: refuses O_DIRECT.
   - fakedirect: takes the flag, and refuses the calls.
   - nofallocate: cannot set room aside.
   - nolink: has no hard links.
   - badsector: fails to read or write the byte at 5 MB.

   While the file that $HELD_BY names exists, the sync of a model's history does not return. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum { BAD_BYTE = 5000000 };

static bool is(const char *word) {
    const char *words = getenv("FILE_SYSTEM");
    return words && strstr(words, word);
}

static int refuse(int cause) {
    errno = cause;
    return -1;
}

static bool is_history(int fd) {
    char name[32];
    char target[PATH_MAX] = "";
    (void)snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    return readlink(name, target, sizeof target - 1) > 0 && strstr(target, "/v1/models/");
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int flock(int fd, int operation) {
    if (is("noflock"))
        return refuse(ENOSYS);
    return is("localflock") ? 0 : REAL(flock)(fd, operation);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (is("localflock") && strcmp(path, "/proc/sys/kernel/random/boot_id") == 0)
        path = "/proc/sys/kernel/random/uuid";
    return REAL(open64)(path, flags, mode);
}

int fsync(int fd) {
    struct stat status;
    if (is("nodirsync") && fstat(fd, &status) == 0 && S_ISDIR(status.st_mode))
        return refuse(EINVAL);
    if (is("localflock") || is("noflock"))
        usleep(20000);
    while (getenv("HELD_BY") && access(getenv("HELD_BY"), F_OK) == 0 && is_history(fd))
        usleep(1000);
    return REAL(fsync)(fd);
}

int fcntl64(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if (is("nodirect") && command == F_SETFL && argument & O_DIRECT)
        return refuse(EINVAL);
    return REAL(fcntl64)(fd, command, argument);
}

static int fault_of(int fd, size_t length, off64_t offset) {
    if (is("fakedirect") && fcntl64(fd, F_GETFL, 0L) & O_DIRECT)
        return EINVAL;
    return is("badsector") && offset <= BAD_BYTE && BAD_BYTE < offset + (off64_t)length ? EIO : 0;
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    int fault = fault_of(fd, length, offset);
    return fault ? refuse(fault) : REAL(pwrite64)(fd, bytes, length, offset);
}

ssize_t pread64(int fd, void *out, size_t length, off64_t offset) {
    int fault = fault_of(fd, length, offset);
    return fault ? refuse(fault) : REAL(pread64)(fd, out, length, offset);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t length) {
    return is("nofallocate") ? refuse(EOPNOTSUPP) : REAL(fallocate64)(fd, mode, offset, length);
}

int linkat(int in, const char *from, int out, const char *to, int flags) {
    return is("nolink") ? refuse(EPERM) : REAL(linkat)(in, from, out, to, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
