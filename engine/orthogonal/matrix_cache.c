#include "engine/orthogonal/matrix_cache.h"

#include "support/clock.h"
#include "support/inline.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum {
    TINY_BYTES = 4 << 10,  /* quicker to make again than to keep */
    LARGE_BYTES = 4 << 20, /* less than this never queues, and has no turn */
};

/* How long a set that nobody holds still counts as in use: while a client that wants more of it
   takes in a block, or else while the other threads of a read catch up. */
#define CLIENT_GRACE (2 * SB_SECOND)
#define THREAD_GRACE (50 * SB_MILLISECOND)

/* A turn starts when a set's first rows are ready, and lasts as long as they took, or this long. So
   making sets again takes about half of the time at most. */
#define SHORTEST_TURN (250 * SB_MILLISECOND)

/* How long room is kept for a reader that has yet to come for it. */
#define BOOKING_TIME SB_SECOND

typedef struct sb_cached_set {
    sb_matrix_set set; /* first, so that its id is the entry's key */
    TAILQ_ENTRY(sb_cached_set) link;
    struct tenant *tenant; /* NULL once it is dropped, and then its last holder frees it */
    uint64_t bytes;
    size_t holders;
    unsigned makers;
    bool delays_turn; /* of its tenant, until its first rows are ready */
    uint64_t begun_at;
} entry;

typedef TAILQ_HEAD(, sb_cached_set) entry_list;

typedef struct family_id {
    const void *tensor;
    uint64_t seed;
} family_id;

/* What has room, and takes turns: one set, or a family of them. */
typedef struct tenant {
    family_id id; /* first, as an entry's is */
    TAILQ_ENTRY(tenant) link;
    entry_list entries; /* the one that was used longest ago first */
    uint64_t elements, needed_elements;
    size_t holders;
    uint64_t cost; /* the time that its first rows took */
    uint64_t turn_ends_at, unused_at;
} tenant;

typedef struct waiter {
    TAILQ_ENTRY(waiter) link;
} waiter;

typedef struct booking {
    LIST_ENTRY(booking) link;
    uint64_t seed, elements, bytes, ends_at;
} booking;

struct sb_matrix_cache {
    uint64_t most_bytes;
    bool is_strict;
    pthread_mutex_t lock; /* for what follows, and for the entries */
    pthread_cond_t changed;
    void *sets, *families;        /* trees of entries and of tenants, for tsearch(3) */
    TAILQ_HEAD(, tenant) tenants; /* the one that was used longest ago first */
    entry_list garbage;           /* to free outside the lock */
    TAILQ_HEAD(, waiter) queue;   /* for room */
    LIST_HEAD(, booking) bookings;
    uint64_t bytes, dropped_bytes; /* of the entries, and of those that are dropped but held */
};

sb_matrix_cache *sb_matrix_cache_create(uint64_t most_bytes, bool is_strict) {
    sb_matrix_cache *cache = malloc(sizeof *cache);
    if (cache) {
        *cache = (sb_matrix_cache){.most_bytes = most_bytes,
                                   .is_strict = is_strict,
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .changed = PTHREAD_COND_INITIALIZER};
        TAILQ_INIT(&cache->tenants);
        TAILQ_INIT(&cache->garbage);
        TAILQ_INIT(&cache->queue);
    }
    return cache;
}

static void unlock(sb_matrix_cache *cache) {
    entry *old = TAILQ_FIRST(&cache->garbage);
    TAILQ_INIT(&cache->garbage);
    pthread_mutex_unlock(&cache->lock);
    for (entry *next; old; old = next) {
        next = TAILQ_NEXT(old, link);
        sb_matrix_set_free(&old->set);
        free(old);
    }
}

static int compare_ids(const void *a, const void *b) {
    return memcmp(a, b, sizeof(sb_matrix_set_id));
}

static int compare_families(const void *a, const void *b) {
    return memcmp(a, b, sizeof(family_id));
}

static entry *find_set(const sb_matrix_cache *cache, const sb_matrix_request *request) {
    void *node = tfind(&request->id, &cache->sets, compare_ids);
    return node ? *(entry **)node : NULL;
}

static tenant *find_family(const sb_matrix_cache *cache, const sb_matrix_request *request) {
    void *node =
        tfind(&(family_id){request->family, request->seed}, &cache->families, compare_families);
    return node ? *(tenant **)node : NULL;
}

static uint64_t elements_of(const sb_matrix_set_id *id) {
    return id->rows * id->blocks * id->columns;
}

static uint64_t entry_bytes(const sb_matrix_set_id *id, bool is_finished) {
    return sizeof(entry) + sizeof(tenant) + sb_matrix_set_bytes(id, is_finished);
}

static void drop_set(sb_matrix_cache *cache, tenant *owner, entry *old) {
    tdelete(old, &cache->sets, compare_ids);
    TAILQ_REMOVE(&owner->entries, old, link);
    owner->elements -= elements_of(&old->set.id);
    owner->holders -= old->holders;
    old->tenant = NULL;
    cache->bytes -= old->bytes;
    if (old->holders > 0)
        cache->dropped_bytes += old->bytes;
    else
        TAILQ_INSERT_TAIL(&cache->garbage, old, link);
}

static void drop_tenant(sb_matrix_cache *cache, tenant *old) {
    while (!TAILQ_EMPTY(&old->entries))
        drop_set(cache, old, TAILQ_FIRST(&old->entries));
    if (old->id.tensor)
        tdelete(old, &cache->families, compare_families);
    TAILQ_REMOVE(&cache->tenants, old, link);
    free(old);
}

/* Those whose time is over at `now`, and those for this seed and so many elements. */
static void end_bookings(sb_matrix_cache *cache, uint64_t now, uint64_t seed, uint64_t elements) {
    for (booking *old = LIST_FIRST(&cache->bookings), *next; old; old = next) {
        next = LIST_NEXT(old, link);
        if (now >= old->ends_at || (old->seed == seed && old->elements == elements)) {
            LIST_REMOVE(old, link);
            free(old);
        }
    }
}

void sb_matrix_cache_free(sb_matrix_cache *cache) {
    if (!cache)
        return;
    pthread_mutex_lock(&cache->lock);
    for (tenant *old = TAILQ_FIRST(&cache->tenants), *next; old; old = next) {
        next = TAILQ_NEXT(old, link);
        drop_tenant(cache, old);
    }
    end_bookings(cache, UINT64_MAX, 0, 0);
    unlock(cache);
    free(cache);
}

/* ---- Room ---- */

static bool is_large(uint64_t elements) { return elements >= LARGE_BYTES / sizeof(float); }

static bool is_in_use(const tenant *old, uint64_t now) {
    return old->holders > 0 || (is_large(old->needed_elements) && now < old->unused_at);
}

static bool has_turn(const tenant *old, uint64_t now) {
    return is_in_use(old, now) && now < old->turn_ends_at;
}

/* Returns false if room will come later. Only a request that has queued may end another's turn. */
static bool make_room(sb_matrix_cache *cache, const sb_matrix_request *request, bool has_queued) {
    uint64_t bytes = entry_bytes(&request->id, false);
    tenant *own = find_family(cache, request);
    while (own && cache->bytes + bytes > cache->most_bytes && !TAILQ_EMPTY(&own->entries) &&
           own->elements + elements_of(&request->id) > 2 * own->needed_elements)
        drop_set(cache, own, TAILQ_FIRST(&own->entries));
    uint64_t now = sb_now();
    bool is_blocked = false;
    for (tenant *old = TAILQ_FIRST(&cache->tenants), *next;
         old && cache->bytes + bytes > cache->most_bytes; old = next) {
        next = TAILQ_NEXT(old, link);
        if (old != own && (has_queued ? has_turn(old, now) : is_in_use(old, now)))
            is_blocked = true;
        else if (old != own)
            drop_tenant(cache, old);
    }
    return cache->bytes + cache->dropped_bytes + bytes <= cache->most_bytes ||
           (!is_blocked && cache->dropped_bytes == 0);
}

bool sb_matrix_cache_book(sb_matrix_cache *cache, uint64_t seed, uint64_t elements,
                          uint64_t bytes) {
    if (!cache->is_strict || !is_large(elements))
        return true;
    pthread_mutex_lock(&cache->lock);
    uint64_t now = sb_now();
    uint64_t taken = 0;
    bool is_there = false;
    for (const tenant *old = TAILQ_FIRST(&cache->tenants); old; old = TAILQ_NEXT(old, link)) {
        is_there |= old->id.seed == seed && old->needed_elements == elements;
        const entry *e = has_turn(old, now) ? TAILQ_FIRST(&old->entries) : NULL;
        for (; e; e = TAILQ_NEXT(e, link))
            taken += e->bytes;
    }
    end_bookings(cache, now, 0, 0);
    for (const booking *b = LIST_FIRST(&cache->bookings); b; b = LIST_NEXT(b, link)) {
        is_there |= b->seed == seed && b->elements == elements;
        taken += b->bytes;
    }
    bool fits = TAILQ_EMPTY(&cache->queue) && (taken == 0 || taken + bytes <= cache->most_bytes);
    booking *added = fits && !is_there ? malloc(sizeof *added) : NULL;
    if (added) {
        *added = (booking){
            .seed = seed, .elements = elements, .bytes = bytes, .ends_at = now + BOOKING_TIME};
        LIST_INSERT_HEAD(&cache->bookings, added, link);
    }
    pthread_mutex_unlock(&cache->lock);
    return is_there || added;
}

/* Returns when there is room, or another request has added the set, or the team has stopped. A
   family that has begun goes first. */
static void queue_for_room(const sb_matrix_source *source, const sb_matrix_request *request) {
    sb_matrix_cache *cache = source->cache;
    waiter self;
    if (find_family(cache, request))
        TAILQ_INSERT_HEAD(&cache->queue, &self, link);
    else
        TAILQ_INSERT_TAIL(&cache->queue, &self, link);
    while (!find_set(cache, request) &&
           !(TAILQ_FIRST(&cache->queue) == &self && make_room(cache, request, true)) &&
           sb_team_wait(source->team, &cache->changed, &cache->lock))
        continue;
    TAILQ_REMOVE(&cache->queue, &self, link);
    pthread_cond_broadcast(&cache->changed);
}

/* ---- Holding ---- */

static uint64_t elements_needed(const sb_matrix_request *request) {
    return request->family ? request->family_elements : elements_of(&request->id);
}

static tenant *add_tenant(sb_matrix_cache *cache, const sb_matrix_request *request) {
    tenant *added = malloc(sizeof *added);
    if (!added)
        return NULL;
    *added = (tenant){.id = {request->family, request->seed},
                      .needed_elements = elements_needed(request)};
    end_bookings(cache, 0, request->seed, added->needed_elements);
    TAILQ_INIT(&added->entries);
    TAILQ_INSERT_TAIL(&cache->tenants, added, link);
    if (!request->family || tsearch(added, &cache->families, compare_families))
        return added;
    drop_tenant(cache, added);
    return NULL;
}

static entry *add_set(sb_matrix_cache *cache, const sb_kernel *kernel,
                      const sb_matrix_request *request) {
    tenant *owner = find_family(cache, request);
    owner = owner ? owner : add_tenant(cache, request);
    entry *added = owner ? malloc(sizeof *added) : NULL;
    if (added) {
        *added = (entry){.tenant = owner, .bytes = entry_bytes(&request->id, false)};
        TAILQ_INSERT_TAIL(&owner->entries, added, link);
        owner->elements += elements_of(&request->id);
        cache->bytes += added->bytes;
    }
    if (!added || !sb_matrix_set_start(&added->set, &request->id, kernel) ||
        !tsearch(added, &cache->sets, compare_ids)) {
        if (owner)
            drop_tenant(cache, owner);
        return NULL;
    }
    added->delays_turn = owner->elements <= owner->needed_elements;
    return added;
}

/* If the last holder gives up, so does the turn, and the next starts afresh. */
static void start_turn(entry *held, bool is_ready) {
    tenant *owner = held->tenant;
    if (!owner || !held->delays_turn || (!is_ready && held->holders > 1))
        return;
    uint64_t now = sb_now();
    owner->cost += is_ready ? now - held->begun_at : 0;
    owner->turn_ends_at = is_ready ? now + sb_most(owner->cost, SHORTEST_TURN) : now;
    held->delays_turn = !is_ready;
}

static void mark_used(sb_matrix_cache *cache, entry *used) {
    tenant *owner = used->tenant;
    TAILQ_REMOVE(&owner->entries, used, link);
    TAILQ_INSERT_TAIL(&owner->entries, used, link);
    TAILQ_REMOVE(&cache->tenants, owner, link);
    TAILQ_INSERT_TAIL(&cache->tenants, owner, link);
}

static void let_go(sb_matrix_cache *cache, entry *held, bool wants_more) {
    tenant *owner = held->tenant;
    held->holders--;
    if (owner) {
        bool awaits_client = cache->is_strict && (wants_more || owner->id.tensor);
        owner->unused_at = sb_now() + (awaits_client ? CLIENT_GRACE : THREAD_GRACE);
        owner->holders--;
        mark_used(cache, held);
    } else if (held->holders == 0) {
        cache->dropped_bytes -= held->bytes;
        TAILQ_INSERT_TAIL(&cache->garbage, held, link);
        pthread_cond_broadcast(&cache->changed);
    }
}

void sb_matrix_release(sb_matrix_hold *hold, sb_matrix_cache *cache) {
    if (hold->entry && hold->is_tiny) {
        sb_matrix_set_free(&hold->entry->set);
        free(hold->entry);
    } else if (hold->entry) {
        pthread_mutex_lock(&cache->lock);
        let_go(cache, hold->entry, hold->wants_more);
        unlock(cache);
    }
    *hold = (sb_matrix_hold){0};
}

/* Holds nothing if the team stops. */
static void take(sb_matrix_hold *hold, const sb_matrix_source *source, const sb_kernel *kernel,
                 const sb_matrix_request *request) {
    sb_matrix_cache *cache = source->cache;
    entry *found = find_set(cache, request);
    if (!found && cache->is_strict && is_large(elements_needed(request))) {
        queue_for_room(source, request);
        found = find_set(cache, request);
    } else if (!found) {
        make_room(cache, request, false);
    }
    if (!found && source->team->status == SB_OK)
        found = add_set(cache, kernel, request);
    if (!found) {
        sb_team_fail(source->team, SB_NO_MEMORY, NULL);
        return;
    }
    mark_used(cache, found);
    if (found->holders++ == 0 && found->delays_turn) {
        found->begun_at = sb_now();
        found->tenant->turn_ends_at = UINT64_MAX;
    }
    found->tenant->holders++;
    *hold = (sb_matrix_hold){.entry = found, .values = found->set.values};
}

/* ---- Making ---- */

typedef struct making {
    const sb_matrix_source *source;
    entry *held;
    sb_span pieces;
    unsigned most_makers; /* each needs a panel's memory */
} making;

/* How many of the pieces may be taken now. */
static size_t count_open(const making *m) {
    size_t count = 0;
    for (size_t i = m->pieces.start; i < m->pieces.stop; i++)
        count += m->held->set.states[i] == SB_PIECE_OPEN;
    return m->held->makers < m->most_makers ? count : 0;
}

static void shrink_to_values(sb_matrix_cache *cache, entry *finished) {
    sb_matrix_set_free_reflectors(&finished->set);
    pthread_mutex_lock(&cache->lock);
    uint64_t freed = finished->bytes - entry_bytes(&finished->set.id, true);
    finished->bytes -= freed;
    *(finished->tenant ? &cache->bytes : &cache->dropped_bytes) -= freed;
    unlock(cache);
}

/* A piece that is given up is left open for another reader. */
static void make_open_piece(void *context, uint64_t task) {
    (void)task;
    const making *m = context;
    sb_matrix_cache *cache = m->source->cache;
    sb_matrix_set *set = &m->held->set;
    bool is_last = false;
    pthread_mutex_lock(&cache->lock);
    uint8_t *state = memchr(set->states + m->pieces.start, SB_PIECE_OPEN, sb_extent(m->pieces));
    if (state && m->held->makers < m->most_makers) {
        *state = SB_PIECE_TAKEN;
        m->held->makers++;
        unlock(cache);
        bool is_made = sb_matrix_set_make(set, (size_t)(state - set->states), m->source->team);
        pthread_mutex_lock(&cache->lock);
        m->held->makers--;
        *state = is_made ? SB_PIECE_MADE : SB_PIECE_OPEN;
        is_last = is_made && --set->unmade_count == 0;
        pthread_cond_broadcast(&cache->changed);
    }
    unlock(cache);
    if (is_last)
        shrink_to_values(cache, m->held);
}

/* Gives up the lock meanwhile. It looks ahead by enough panels to keep the team busy, and its
   threads that come for other rows of the set join in. */
static void make_rows(const sb_matrix_source *source, entry *held, sb_span panels,
                      const sb_matrix_request *request) {
    sb_matrix_cache *cache = source->cache;
    const sb_matrix_set *set = &held->set;
    making m = {source, held, .most_makers = sb_team_size(source->team, set->unmade_count)};
    /* A read often starts in the panel where the last one ended, which gives no thread work. */
    while (sb_extent(panels) > 0 &&
           sb_extent(sb_matrix_set_next(set, (sb_span){panels.start, panels.start + 1})) == 0)
        panels.start++;
    size_t reach = sb_matrix_set_panels(set, (sb_span){0, request->reach}).stop;
    size_t ahead = sb_least(panels.start + 2 * (size_t)m.most_makers, reach);
    sb_span wanted = {panels.start, m.most_makers > 1 && ahead > panels.stop ? ahead : panels.stop};
    while (source->team->status == SB_OK && sb_extent(sb_matrix_set_next(set, panels)) > 0) {
        m.pieces = sb_matrix_set_next(set, wanted);
        size_t open = count_open(&m);
        if (open == 0) {
            sb_team_wait(source->team, &cache->changed, &cache->lock);
            continue;
        }
        unlock(cache);
        sb_team_each(source->team, open > 1 && sb_team_has_spare(source->team) ? open : 1,
                     make_open_piece, &m);
        pthread_mutex_lock(&cache->lock);
    }
}

/* It is one piece, and its holder's alone, so it needs no lock. */
static void make_tiny(sb_matrix_hold *hold, const sb_matrix_source *source, const sb_kernel *kernel,
                      const sb_matrix_set_id *id) {
    sb_matrix_release(hold, source->cache);
    entry *own = malloc(sizeof *own);
    if (own && sb_matrix_set_start(&own->set, id, kernel))
        sb_matrix_set_make(&own->set, 0, source->team);
    else
        sb_team_fail(source->team, SB_NO_MEMORY, NULL);
    *hold = (sb_matrix_hold){own, own ? own->set.values : NULL, {0, id->rows}, .is_tiny = true};
}

sb_status sb_matrix_acquire(sb_matrix_hold *hold, const sb_matrix_source *source,
                            const sb_kernel *kernel, const sb_matrix_request *request) {
    sb_span rows = request->rows;
    bool is_held = hold->entry && compare_ids(&hold->entry->set.id, &request->id) == 0;
    if (!is_held && elements_needed(request) <= TINY_BYTES / sizeof(float)) {
        make_tiny(hold, source, kernel, &request->id);
    } else if (!is_held || rows.start < hold->ready_rows.start ||
               rows.stop > hold->ready_rows.stop) {
        if (!is_held)
            sb_matrix_release(hold, source->cache);
        pthread_mutex_lock(&source->cache->lock);
        if (!is_held)
            take(hold, source, kernel, request);
        if (hold->entry) {
            sb_span panels = sb_matrix_set_panels(&hold->entry->set, rows);
            make_rows(source, hold->entry, panels, request);
            start_turn(hold->entry, source->team->status == SB_OK);
            hold->ready_rows = sb_matrix_set_rows(&hold->entry->set, panels);
        }
        unlock(source->cache);
    }
    sb_status status = source->team->status;
    hold->wants_more = status == SB_OK && rows.stop < request->reach;
    return status;
}
