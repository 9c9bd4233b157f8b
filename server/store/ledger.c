#include "server/store/ledger.h"

#include "support/clock.h"
#include "support/files.h"
#include "support/inline.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

/* A file takes a few microseconds to count, so a full store spends a tenth of its time on that. */
enum { FRESH_MICROSECONDS_PER_FILE = 30, MOST_FRESH_MICROSECONDS = 60000000 };

typedef struct ledger_path {
    char text[PATH_MAX + 16];
} ledger_path;

static ledger_path path_of(const char *root) {
    ledger_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/v1/ledger", root);
    return path;
}

static uint64_t now(void) { return sb_read_clock(CLOCK_REALTIME) / SB_MICROSECOND; }

sb_status sb_ledger_lock_failure(const char *path, sb_error *error) {
    bool lacks_locks = sb_io_lacks_locks();
    sb_status status = sb_io_failure("lock", path, error);
    if (lacks_locks)
        sb_error_add(error,
                     "; writing to a store needs locks, which this file system lacks. Mount it "
                     "with them (Lustre: -o flock), or name another folder with --store");
    return status;
}

sb_status sb_ledger_lock(sb_ledger *out, const char *root, sb_error *error) {
    ledger_path path = path_of(root);
    *out = (sb_ledger){.root = root,
                       .fd = open(path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)};
    if (out->fd < 0 || TEMP_FAILURE_RETRY(flock(out->fd, LOCK_EX)) != 0)
        return sb_ledger_lock_failure(path.text, error);
    out->is_known = sb_io_read_pair(&out->bytes, &out->fresh_until, out->fd);
    return SB_OK;
}

void sb_ledger_unlock(sb_ledger *ledger) {
    if (ledger->fd >= 0)
        close(ledger->fd);
}

uint64_t sb_ledger_peek(const char *root) {
    uint64_t bytes;
    int fd = open(path_of(root).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    bool is_known = sb_io_read_pair(&bytes, &(uint64_t){0}, fd);
    close(fd);
    return is_known ? bytes : 0;
}

/* A time that has passed wraps round. One too far ahead is from a clock that is wrong. */
bool sb_ledger_is_fresh(const sb_ledger *ledger) {
    return ledger->is_known && ledger->fresh_until - now() <= MOST_FRESH_MICROSECONDS;
}

static sb_status save(const sb_ledger *ledger, sb_error *error) {
    return sb_io_write_pair(ledger->fd, ledger->bytes, ledger->fresh_until,
                            path_of(ledger->root).text, error);
}

sb_status sb_ledger_set(sb_ledger *ledger, uint64_t bytes, uint64_t file_count, sb_error *error) {
    ledger->is_known = true;
    ledger->bytes = bytes;
    ledger->fresh_until =
        now() + sb_least(file_count * FRESH_MICROSECONDS_PER_FILE, MOST_FRESH_MICROSECONDS);
    return save(ledger, error);
}

sb_status sb_ledger_add(sb_ledger *ledger, uint64_t bytes, sb_error *error) {
    ledger->bytes += bytes;
    return save(ledger, error);
}

void sb_ledger_subtract(sb_ledger *ledger, uint64_t bytes) {
    if (!ledger->is_known || bytes == 0)
        return;
    ledger->bytes -= sb_least(bytes, ledger->bytes);
    save(ledger, NULL);
}
