/* Putting items in the store and taking them out, within its limits. */
#include "server/store/ledger.h"
#include "server/store/store.h"
#include "support/files.h"
#include "support/inline.h"
#include "support/threads.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The default reserve: 1 MB of a small tmpfs, and no more than this of an array. */
static const uint64_t RESERVE_SHARE = 100, MOST_DEFAULT_RESERVE = UINT64_C(16) << 30;

static uint64_t excess(uint64_t a, uint64_t b) { return a - sb_least(a, b); }

static uint64_t reserve_of(const sb_store *store) {
    struct statvfs disk;
    if (store->limits.reserve_bytes != UINT64_MAX)
        return store->limits.reserve_bytes;
    if (statvfs(store->root, &disk) != 0)
        return 0;
    return sb_least((uint64_t)disk.f_blocks * disk.f_frsize / RESERVE_SHARE, MOST_DEFAULT_RESERVE);
}

sb_usage sb_store_usage(const sb_store *store) {
    struct statvfs disk = {0};
    statvfs(store->root, &disk);
    uint64_t bytes = sb_ledger_peek(store->root);
    return (sb_usage){bytes,
                      sb_least(excess(store->limits.most_bytes, bytes),
                               excess((uint64_t)disk.f_bavail * disk.f_frsize, reserve_of(store)))};
}

static sb_status count(sb_ledger *ledger, const sb_store *store, sb_error *error) {
    sb_folder_size counted = {0};
    for (sb_item_kind kind = 0; kind < SB_ITEM_KIND_COUNT; kind++)
        SB_TRY(sb_draft_sweep(sb_item_kind_counts(kind) ? &counted : &(sb_folder_size){0},
                              sb_store_folder(store, kind).path, error));
    return sb_ledger_set(ledger, counted.bytes, counted.file_count, error);
}

sb_status sb_store_sweep(const sb_store *store, sb_error *error) {
    sb_ledger ledger;
    sb_status status = sb_ledger_lock(&ledger, store->root, error);
    if (status == SB_OK)
        status = count(&ledger, store, error);
    sb_ledger_unlock(&ledger);
    return status;
}

static sb_status check_room(sb_draft *draft, const sb_ledger *ledger, const sb_store *store,
                            uint64_t size, sb_error *error) {
    if (size > excess(store->limits.most_bytes, ledger->bytes))
        return SB_FAIL(error, SB_NO_SPACE, NULL,
                       "the store is full: this needs %" PRIu64 " bytes, it holds %" PRIu64
                       ", and --store-size is %" PRIu64 "; delete something",
                       size, ledger->bytes, store->limits.most_bytes);
    return sb_draft_expect(draft, size, error);
}

/* Before a refusal the folders are counted again, in case a dead writer has the room. */
static sb_status take_room(sb_draft *draft, sb_ledger *ledger, const sb_store *store, uint64_t size,
                           sb_error *error) {
    draft->keep_free = reserve_of(store);
    if (!ledger->is_known ||
        (check_room(draft, ledger, store, size, NULL) != SB_OK && !sb_ledger_is_fresh(ledger)))
        SB_TRY(count(ledger, store, error));
    SB_TRY(check_room(draft, ledger, store, size, error));
    SB_TRY(sb_draft_reserve(draft, size, error));
    return sb_ledger_add(ledger, size, error);
}

static sb_status begin(sb_draft *draft, const sb_store *store, uint64_t size, sb_error *error) {
    sb_ledger ledger;
    sb_status status = sb_ledger_lock(&ledger, store->root, error);
    if (status == SB_OK)
        status = take_room(draft, &ledger, store, size, error);
    if (status != SB_OK)
        sb_draft_close(draft);
    sb_ledger_unlock(&ledger);
    return status;
}

static uint64_t size_at(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

/* Gives the draft its name if all has gone well, and otherwise gives its room back. */
static sb_status end(sb_draft *draft, const sb_store *store, uint64_t size, sb_status status,
                     sb_error *error) {
    sb_ledger ledger;
    sb_status locked = sb_ledger_lock(&ledger, store->root, status == SB_OK ? error : NULL);
    uint64_t replaced = size_at(draft->path);
    if (status == SB_OK)
        status = locked == SB_OK ? sb_draft_rename(draft, error) : locked;
    sb_draft_close(draft);
    sb_ledger_subtract(&ledger, status == SB_OK ? replaced : size);
    sb_ledger_unlock(&ledger);
    return status;
}

static sb_status write_item(sb_draft *draft, const sb_store *store, const sb_content *content,
                            const sb_cancel *cancel, sb_error *error) {
    draft->is_stored = true;
    SB_TRY(begin(draft, store, content->size, error));
    sb_status status = sb_draft_write(draft, content, error);
    /* The wait for the disk may have been long. */
    if (status == SB_OK && cancel && sb_is_cancelled(cancel))
        status = SB_FAIL(error, SB_CANCELLED, NULL, "cancelled, so nothing was stored");
    return end(draft, store, content->size, status, error);
}

sb_status sb_store_draft(sb_draft *out, const sb_store *store, const sb_item *item,
                         const sb_cancel *cancel, sb_error *error) {
    *out = SB_NO_DRAFT;
    SB_TRY(sb_store_make_folder(store, item->kind, error));
    return sb_draft_open(out, item->path, cancel, error);
}

static sb_status sync_folder(const sb_store *store, const sb_item *item, sb_error *error) {
    return sb_io_sync_folder(sb_store_folder(store, item->kind).path, error);
}

/* With a descriptor, it takes only that file, and not one that has replaced it. */
static sb_status take_out(const sb_store *store, const sb_item *item, int fd, const sb_item *note,
                          sb_error *error) {
    sb_ledger ledger;
    sb_ledger_lock(&ledger, store->root, NULL); /* a full disk may have no room for a new one */
    sb_status status = SB_OK;
    if (fd < 0 || sb_io_has_name(fd, item->path)) {
        uint64_t size = size_at(item->path);
        if ((note ? rename(item->path, note->path) : unlink(item->path)) != 0)
            status = sb_item_failure("remove", item, error);
        else if (fd < 0 || size == item->size)
            sb_ledger_subtract(&ledger, size);
        else if (ledger.is_known) /* damage has changed its size */
            count(&ledger, store, NULL);
    }
    sb_ledger_unlock(&ledger);
    return status == SB_OK ? sync_folder(store, item, error) : status;
}

sb_status sb_store_confirm(sb_item *item, const sb_store *store, const sb_content *content,
                           sb_error *error) {
    int fd;
    item->size = content->size;
    SB_TRY(sb_store_read(&fd, item, error));
    sb_status status = sb_blocks_compare(fd, content, item->path, error);
    if (status == SB_OK) /* its writer may have died before this step */
        status = sync_folder(store, item, error);
    else if (status == SB_MISMATCH && (status = take_out(store, item, fd, NULL, error)) == SB_OK)
        status = SB_FAIL(error, SB_NOT_FOUND, NULL, "\"%s\" was damaged", SB_SHOW(item->path));
    close(fd);
    return status;
}

sb_status sb_store_put(sb_item *item, const sb_store *store, const sb_content *content,
                       const sb_cancel *cancel, sb_error *error) {
    sb_status status = sb_store_confirm(item, store, content, error);
    if (status != SB_NOT_FOUND)
        return status;
    sb_draft draft;
    status = sb_store_draft(&draft, store, item, cancel, error);
    /* An item that is there now is the new work of the writer that this one waited for. */
    if (status == SB_OK && (uint64_t)draft.old.st_size != content->size)
        status = write_item(&draft, store, content, cancel, error);
    sb_draft_close(&draft);
    return status == SB_OK ? sync_folder(store, item, error) : status;
}

sb_status sb_store_replace(const sb_item *item, const sb_store *store, const sb_content *content,
                           const sb_cancel *cancel, sb_error *error) {
    sb_draft draft;
    sb_status status = sb_store_draft(&draft, store, item, NULL, error);
    if (status == SB_OK)
        status = write_item(&draft, store, content, cancel, error);
    sb_draft_close(&draft);
    return status == SB_OK ? sync_folder(store, item, error) : status;
}

sb_status sb_store_remove(const sb_store *store, const sb_item *item, const sb_item *note,
                          sb_error *error) {
    return take_out(store, item, -1, note, error);
}
