#include "server/store/job.h"

#include "server/store/ledger.h"
#include "support/clock.h"
#include "support/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define INTERRUPTED "its daemon stopped before the file was whole; post the layout again"

/* Not flock, since a reader must see a lock without taking it. */
static bool is_held(int fd) {
    struct flock lock = {.l_type = F_RDLCK};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static sb_status take(sb_job_record *job, bool *is_ours, sb_error *error) {
    const char *path = job->record.path;
    *is_ours = fcntl(job->fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
    if (!*is_ours)
        return errno == EAGAIN || errno == EACCES ? SB_OK : sb_ledger_lock_failure(path, error);
    if (ftruncate(job->fd, 0) != 0)
        return sb_io_failure("write", path, error);
    return sb_io_write_pair(job->fd, job->size, 0, path, error);
}

sb_status sb_job_begin(sb_job_record *out, const sb_store *store, const char *id, uint64_t size,
                       sb_error *error) {
    SB_TRY(sb_store_make_folder(store, SB_JOBS, error));
    sb_store_locate(&out->record, store, SB_JOBS, id);
    out->size = size;
    out->fd = open(out->record.path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (out->fd < 0)
        return sb_io_failure("create", out->record.path, error);
    bool is_ours;
    sb_status status = take(out, &is_ours, error);
    if (status != SB_OK && is_ours)
        unlink(out->record.path);
    if (status != SB_OK || !is_ours) {
        close(out->fd);
        out->fd = -1;
    }
    return status;
}

bool sb_job_note(const sb_job_record *job, uint64_t written) {
    sb_io_write_pair(job->fd, job->size, written, job->record.path, NULL);
    /* A network file system would keep it from other hosts. */
    sync_file_range(job->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return sb_io_has_name(job->fd, job->record.path);
}

void sb_job_end(const sb_job_record *job, const sb_error *failure) {
    if (failure && failure->status != SB_CANCELLED) {
        char line[sizeof *failure];
        (void)snprintf(line, sizeof line, "%s %s\n", sb_outcome_of(failure->status).code,
                       failure->message);
        sb_io_write_at(job->fd, line, strlen(line), SB_PAIR_LENGTH, job->record.path, NULL);
    }
    if (!failure && sb_io_has_name(job->fd, job->record.path))
        unlink(job->record.path);
    close(job->fd);
}

static void read_failure(sb_job_report *out, int fd) {
    char line[sizeof out->code + sizeof out->detail] = "";
    if (pread(fd, line, sizeof line - 1, SB_PAIR_LENGTH) > 0)
        (void)sscanf(line, "%31[a-z_] %1023[^\n]", out->code, out->detail);
}

sb_status sb_job_read(sb_job_report *out, const sb_store *store, const char *id, sb_error *error) {
    sb_item record;
    uint64_t size = 0;
    int fd = -1;
    *out = (sb_job_report){.state = SB_FAILED, .code = "interrupted", .detail = INTERRUPTED};
    sb_status status = sb_store_find(&record, store, SB_JOBS, id, error);
    if (status == SB_OK)
        status = sb_store_read(&fd, &record, error);
    if (status == SB_OK) {
        out->state = is_held(fd) ? SB_RUNNING : SB_FAILED;
        sb_io_read_pair(&size, &out->written, fd);
        read_failure(out, fd);
        close(fd);
    }
    /* Second, since a writer names its file before it lets the record go. */
    if (out->state != SB_RUNNING && sb_store_find(&out->file, store, SB_FILES, id, NULL) == SB_OK &&
        (size == 0 || size == out->file.size)) {
        out->state = SB_DONE;
        out->written = out->file.size;
        return SB_OK;
    }
    SB_TRY(status);
    sb_store_locate(&out->file, store, SB_FILES, id);
    out->file.size = size;
    return SB_OK;
}

static sb_status remove_and_wait(int fd, const sb_store *store, const sb_item *record,
                                 const sb_cancel *cancel, sb_error *error) {
    bool has_writer = is_held(fd);
    if (unlink(record->path) != 0)
        return sb_item_failure("remove", record, error);
    for (; is_held(fd); sb_sleep(10 * SB_MILLISECOND))
        if (cancel->is_requested(cancel->context))
            return SB_FAIL(error, SB_CANCELLED, NULL, "the client has gone");
    return has_writer ? SB_OK : sb_store_sweep(store, error);
}

sb_status sb_job_cancel(const sb_store *store, const char *id, const sb_cancel *cancel,
                        sb_error *error) {
    sb_item record;
    int fd;
    SB_TRY(sb_store_find(&record, store, SB_JOBS, id, error));
    SB_TRY(sb_store_read(&fd, &record, error));
    sb_status status = remove_and_wait(fd, store, &record, cancel, error);
    close(fd);
    return status;
}
