#include "server/limits/plan_cache.h"

#include "api/file/footprint.h"
#include "server/limits/scheduler.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum {
    MOST_IDLE_PLANS = 64,
    IDLE_SHARE = 4, /* plans that nobody uses keep one part in so many of the memory */
    MOST_SHARED_FILES = 8,
};

/* The whole plan in one dtype, as a request spelled it. */
typedef struct shared_file {
    char dtype[32];
    sb_file *_Atomic file; /* set after the dtype */
} shared_file;

typedef struct sb_plan_cache_entry {
    TAILQ_ENTRY(sb_plan_cache_entry) link;
    sb_plan_cache *plans;
    char id[SB_ID_SIZE]; /* the stored item's, or a hash of the body */
    size_t lease_count;  /* these three are under the plan cache's lock */
    uint64_t bytes;
    bool is_overgrown; /* its own headers leave no room for another, so it is not kept */
    _Atomic uint64_t fresh_until;
    atomic_bool is_loaded;
    atomic_bool is_taken; /* by the one request that may add to what follows */
    sb_model model;       /* for a bare plan, only that is set */
    shared_file files[MOST_SHARED_FILES];
} entry;

typedef TAILQ_HEAD(entry_list, sb_plan_cache_entry) entry_list;

struct sb_plan_cache {
    sb_cache *cache;
    uint64_t most_bytes;
    pthread_mutex_t lock; /* for what follows */
    entry_list entries;   /* the most recently used first */
    entry_list dropped;   /* to be freed once the lock is given up */
    uint64_t bytes, leased_bytes;
};

sb_status sb_plan_cache_create(sb_plan_cache **out, sb_cache *cache, uint64_t most_bytes,
                               sb_error *error) {
    sb_plan_cache *plans = *out = malloc(sizeof *plans);
    if (!plans)
        return SB_FAIL_MEMORY(error);
    *plans = (sb_plan_cache){
        .cache = cache, .most_bytes = most_bytes, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&plans->entries);
    TAILQ_INIT(&plans->dropped);
    return SB_OK;
}

static void drop(sb_plan_cache *plans, entry *unused) {
    TAILQ_REMOVE(&plans->entries, unused, link);
    plans->bytes -= unused->bytes;
    TAILQ_INSERT_TAIL(&plans->dropped, unused, link);
}

/* A large plan takes a tenth of a second to free, and every request needs the lock. */
static void unlock_and_free(sb_plan_cache *plans) {
    entry *first = TAILQ_FIRST(&plans->dropped);
    TAILQ_INIT(&plans->dropped);
    pthread_mutex_unlock(&plans->lock);
    for (entry *unused = first, *next; unused; unused = next) {
        next = TAILQ_NEXT(unused, link);
        for (size_t i = 0; i < MOST_SHARED_FILES; i++)
            sb_file_free(unused->files[i].file);
        sb_model_clear(&unused->model);
        free(unused);
    }
}

/* Drops the idle entries that are past the limits. The newest may take more than the idle share. */
static void trim(sb_plan_cache *plans, size_t most_plans) {
    size_t count = 0;
    uint64_t bytes = 0;
    for (entry *idle = TAILQ_FIRST(&plans->entries), *next; idle; idle = next) {
        next = TAILQ_NEXT(idle, link);
        if (idle->lease_count > 0)
            continue;
        bytes += idle->bytes;
        if (++count > most_plans || plans->leased_bytes + bytes > plans->most_bytes ||
            (count > 1 && bytes > plans->most_bytes / IDLE_SHARE))
            drop(plans, idle);
    }
}

void sb_plan_cache_free(sb_plan_cache *plans) {
    if (!plans)
        return;
    pthread_mutex_lock(&plans->lock);
    trim(plans, 0);
    unlock_and_free(plans);
    free(plans);
}

uint64_t sb_plan_cache_bytes(sb_plan_cache *plans) {
    pthread_mutex_lock(&plans->lock);
    uint64_t bytes = plans->bytes;
    pthread_mutex_unlock(&plans->lock);
    return bytes;
}

/* Counts `bytes` that were just taken for a leased entry, whose model is set. */
static sb_status charge(entry *leased, uint64_t bytes, uint64_t request_bytes, sb_error *error) {
    sb_plan_cache *plans = leased->plans;
    if (request_bytes > plans->most_bytes)
        return SB_FAIL(error, SB_TOO_LARGE, NULL,
                       "the plan takes %" PRIu64 " bytes of memory, and --plan-memory is %" PRIu64,
                       request_bytes, plans->most_bytes);
    pthread_mutex_lock(&plans->lock);
    bool fits = plans->leased_bytes + bytes <= plans->most_bytes;
    leased->is_overgrown |= leased->bytes + bytes > plans->most_bytes;
    if (fits) {
        leased->bytes += bytes;
        plans->bytes += bytes;
        plans->leased_bytes += bytes;
    }
    if (plans->bytes > plans->most_bytes)
        trim(plans, MOST_IDLE_PLANS);
    unlock_and_free(plans);
    return fits ? SB_OK
                : SB_FAIL(error, SB_BUSY, NULL,
                          "the plans in use fill --plan-memory; try again shortly");
}

static entry *find(sb_plan_cache *plans, const char *id) {
    entry *found = TAILQ_FIRST(&plans->entries);
    while (found && strcmp(found->id, id) != 0)
        found = TAILQ_NEXT(found, link);
    return found;
}

static entry *add(sb_plan_cache *plans, const char *id) {
    entry *added = malloc(sizeof *added);
    if (added) {
        *added = (entry){.plans = plans};
        memcpy(added->id, id, SB_ID_SIZE);
        TAILQ_INSERT_HEAD(&plans->entries, added, link);
    }
    return added;
}

static sb_lease lease_of(entry *used) {
    sb_plan_cache *plans = used->plans;
    if (used != TAILQ_FIRST(&plans->entries)) {
        TAILQ_REMOVE(&plans->entries, used, link);
        TAILQ_INSERT_HEAD(&plans->entries, used, link);
    }
    if (used->lease_count++ == 0)
        plans->leased_bytes += used->bytes;
    return (sb_lease){.entry = used, .id = used->id};
}

/* Waits until no other request works on the entry, or until `*is_needless`. That other request is
   doing this one's work, or the same, so the wait has no deadline. */
static sb_status take_turn(sb_lease *lease, const atomic_bool *is_needless, sb_error *error) {
    while (!lease->has_turn && !(is_needless && *is_needless)) {
        lease->has_turn = !atomic_exchange(&lease->entry->is_taken, true);
        if (!lease->has_turn)
            SB_TRY(sb_work_wait(UINT64_MAX, NULL, error));
    }
    return SB_OK;
}

/* The job ends first, so that those who waited can each be one. */
static void end_turn(sb_lease *lease) {
    sb_work_release();
    if (lease->has_turn)
        lease->entry->is_taken = false;
    lease->has_turn = false;
}

static sb_status load_entry(entry *into, sb_loader *load, const void *source, sb_error *error) {
    sb_status status = load(&into->model, source, error);
    sb_work_rest();
    uint64_t bytes = status == SB_OK ? sb_model_footprint(&into->model) : 0;
    if (status == SB_OK)
        status = charge(into, bytes, bytes, error);
    if (status != SB_OK)
        sb_model_clear(&into->model);
    into->is_loaded = status == SB_OK;
    return status;
}

sb_status sb_lease_take(sb_lease *out, sb_plan_cache *plans, const char id[SB_ID_SIZE],
                        sb_loader *load, const void *source, sb_error *error) {
    pthread_mutex_lock(&plans->lock);
    entry *found = find(plans, id);
    if (found || (found = add(plans, id)))
        *out = lease_of(found);
    pthread_mutex_unlock(&plans->lock);
    if (!found)
        return SB_FAIL_MEMORY(error);
    sb_status status = take_turn(out, &found->is_loaded, error);
    if (status == SB_OK && !found->is_loaded)
        status = load_entry(found, load, source, error);
    end_turn(out);
    SB_TRY(status);
    out->plan = found->model.plan;
    out->model = found->model.files ? &found->model : NULL;
    return SB_OK;
}

void sb_lease_keep_fresh(const sb_lease *lease, uint64_t until) {
    lease->entry->fresh_until = until;
}

bool sb_lease_take_fresh(sb_lease *out, sb_plan_cache *plans, const char *id, uint64_t now) {
    pthread_mutex_lock(&plans->lock);
    entry *found = find(plans, id);
    bool is_fresh = found && now < found->fresh_until;
    if (is_fresh) {
        *out = lease_of(found);
        out->plan = found->model.plan;
    }
    pthread_mutex_unlock(&plans->lock);
    return is_fresh;
}

sb_status sb_lease_wait_to_write(sb_lease *lease, sb_error *error) {
    uint64_t bytes = sb_model_footprint(&lease->entry->model);
    if (bytes <= SB_LARGE_PARSE_BYTES)
        return SB_OK;
    SB_TRY(sb_work_admit(lease->id, error));
    SB_TRY(take_turn(lease, NULL, error));
    return sb_work_reserve(SB_PARSE_MEMORY, bytes, error);
}

static sb_status open_file(sb_file **out, entry *leased, const sb_file_options *options,
                           sb_error *error) {
    SB_TRY(sb_file_open(out, leased->model.plan, options, error));
    uint64_t bytes = sb_file_footprint(*out);
    sb_status status = charge(leased, bytes, sb_model_footprint(&leased->model) + bytes, error);
    if (status != SB_OK) {
        sb_file_free(*out);
        *out = NULL;
    }
    return status;
}

/* The one that has this dtype, or a free one, or NULL. */
static shared_file *find_shared(entry *leased, const char *dtype, const sb_file **file) {
    for (shared_file *shared = leased->files; shared < leased->files + MOST_SHARED_FILES; shared++)
        if (!(*file = shared->file) || strcmp(shared->dtype, dtype) == 0)
            return strlen(dtype) < sizeof shared->dtype ? shared : NULL;
    *file = NULL;
    return NULL;
}

static sb_status share_file(sb_lease *lease, const sb_file_options *options, sb_error *error) {
    const char *dtype = options->dtype ? options->dtype : sb_plan_describe(lease->plan).dtype;
    if (!find_shared(lease->entry, dtype, &lease->file) || lease->file)
        return SB_OK;
    SB_TRY(take_turn(lease, NULL, error));
    shared_file *shared = find_shared(lease->entry, dtype, &lease->file);
    if (!shared || lease->file)
        return SB_OK;
    sb_file *opened;
    SB_TRY(open_file(&opened, lease->entry, options, error));
    memcpy(shared->dtype, dtype, strlen(dtype) + 1);
    shared->file = opened;
    lease->file = opened;
    return SB_OK;
}

static sb_status open_own_file(sb_lease *lease, const sb_file_options *options, sb_error *error) {
    if (!options->tensor)
        SB_TRY(sb_lease_wait_to_write(lease, error));
    SB_TRY(open_file(&lease->own_file, lease->entry, options, error));
    lease->file = lease->own_file;
    return SB_OK;
}

sb_status sb_lease_open_file(sb_lease *lease, sb_file_options options, sb_error *error) {
    options.cache = lease->entry->plans->cache;
    sb_status status = SB_OK;
    if (!options.tensor && !options.slice && !options.format)
        status = share_file(lease, &options, error);
    if (status == SB_OK && !lease->file)
        status = open_own_file(lease, &options, error);
    end_turn(lease);
    return status;
}

static void give_back(entry *leased, uint64_t own_bytes) {
    sb_plan_cache *plans = leased->plans;
    pthread_mutex_lock(&plans->lock);
    leased->bytes -= own_bytes;
    plans->bytes -= own_bytes;
    plans->leased_bytes -= own_bytes;
    if (--leased->lease_count == 0) {
        plans->leased_bytes -= leased->bytes;
        if (leased->is_loaded && !leased->is_overgrown)
            trim(plans, MOST_IDLE_PLANS);
        else
            drop(plans, leased);
    }
    unlock_and_free(plans);
}

void sb_lease_release(sb_lease *lease) {
    uint64_t own_bytes = lease->own_file ? sb_file_footprint(lease->own_file) : 0;
    sb_file_free(lease->own_file);
    if (lease->has_turn)
        lease->entry->is_taken = false;
    if (lease->entry)
        give_back(lease->entry, own_bytes);
    *lease = (sb_lease){0};
}
