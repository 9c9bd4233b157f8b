#include "server/store/turn.h"

#include "support/clock.h"
#include "support/files.h"
#include "support/threads.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#define LONGEST_RETRY (50 * SB_MILLISECOND)

enum { BOOT_ID_LENGTH = 36, LONG_IDLE_SECONDS = 60 };

/* Empty if it cannot be read, and then every marker counts as another host's. */
typedef struct boot_id {
    char text[BOOT_ID_LENGTH + 1];
} boot_id;

static boot_id this_boot(void) {
    boot_id id = {0};
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        (void)!read(fd, id.text, BOOT_ID_LENGTH);
        close(fd);
    }
    return id;
}

/* A marker that is being removed stays locked, so its writer cannot begin meanwhile. */
static bool remove_if_dead(int folder, const char *name, const boot_id *boot) {
    struct stat marker;
    if (fstatat(folder, name, &marker, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT;
    int fd = openat(folder, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    bool is_free = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0;
    bool is_held = !is_free && errno == EWOULDBLOCK;
    bool is_dead = (is_free && *boot->text && strstr(name, boot->text)) ||
                   (!is_held && difftime(time(NULL), marker.st_mtime) > LONG_IDLE_SECONDS);
    if (is_dead)
        unlinkat(folder, name, 0);
    if (fd >= 0)
        close(fd);
    return is_dead;
}

/* Removes the dead markers whose names start with `id`, and counts the others but `own`. */
static sb_status count_rivals(size_t *out, const char *folder, const char *id, const char *own,
                              sb_error *error) {
    boot_id boot = this_boot();
    DIR *listing = opendir(folder);
    if (!listing)
        return sb_io_failure("list", folder, error);
    *out = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strncmp(name, id, strlen(id)) == 0 && fnmatch("*.turn", name, 0) == 0 &&
            strcmp(name, own) != 0)
            *out += !remove_if_dead(dirfd(listing), name, &boot);
    }
    closedir(listing);
    return SB_OK;
}

static sb_status leave_marker(sb_turn *turn, uint64_t tag, sb_error *error) {
    (void)snprintf(turn->marker_name, sizeof turn->marker_name, "%s.%s.%016" PRIx64 ".turn",
                   turn->item.id, this_boot().text, tag);
    turn->marker =
        openat(turn->lock.folder, turn->marker_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (turn->marker < 0)
        return sb_io_failure("create a marker for", turn->item.path, error);
    TEMP_FAILURE_RETRY(flock(turn->marker, LOCK_EX));
    return SB_OK;
}

static void remove_marker(sb_turn *turn) {
    if (turn->marker < 0)
        return;
    unlinkat(turn->lock.folder, turn->marker_name, 0);
    close(turn->marker);
    turn->marker = -1;
}

sb_status sb_turn_take(sb_turn *out, const sb_store *store, sb_item_kind kind, const char *id,
                       const sb_cancel *cancel, sb_error *error) {
    out->store = store;
    out->marker = -1;
    sb_store_locate(&out->item, store, kind, id);
    SB_TRY(sb_store_draft(&out->lock, store, &out->item, cancel, error));
    for (;;) {
        uint64_t tag;
        size_t rivals = 0;
        if (getrandom(&tag, sizeof tag, 0) != sizeof tag)
            return sb_io_failure("name a marker for", out->item.path, error);
        SB_TRY(leave_marker(out, tag, error));
        SB_TRY(
            count_rivals(&rivals, sb_store_folder(store, kind).path, id, out->marker_name, error));
        if (rivals == 0 && sb_turn_renew(out, NULL) == SB_OK)
            return SB_OK;
        remove_marker(out);
        if (cancel && sb_is_cancelled(cancel))
            return SB_FAIL(error, SB_CANCELLED, NULL, "cancelled while another host had its turn");
        sb_sleep(tag % LONGEST_RETRY); /* at random, or both might step back for ever */
    }
}

sb_status sb_turn_renew(const sb_turn *turn, sb_error *error) {
    /* Some file systems cannot set times. */
    if (utimensat(turn->lock.folder, turn->marker_name, NULL, 0) == 0 ||
        (errno != ENOENT && errno != ESTALE))
        return SB_OK;
    return SB_FAIL(error, SB_IO_ERROR, NULL,
                   "this change stalled for over a minute, and another host took its turn; make it "
                   "again");
}

void sb_turn_end(sb_turn *turn) {
    remove_marker(turn);
    sb_draft_close(&turn->lock);
}

void sb_turn_sweep(const sb_store *store, sb_item_kind kind) {
    count_rivals(&(size_t){0}, sb_store_folder(store, kind).path, "", "", NULL);
}
