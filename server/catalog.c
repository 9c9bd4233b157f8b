#include "catalog.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    MOST_KEPT_PLANS = 64,
    MOST_KEPT_BYTES = 256 << 20, /* of their texts */
    MOST_SHARED_FILES = 8,
    MOST_PARSES = 4,
    SMALL_TEXT_BYTES = 1 << 20,
};

/* The whole plan in one dtype, as a request spelled it. */
typedef struct shared_file {
    char dtype[32];
    sb_file *file;
} shared_file;

typedef struct sb_catalog_entry {
    TAILQ_ENTRY(sb_catalog_entry) link;
    sb_catalog *catalog;
    char id[SB_ID_SIZE]; /* "" if the plan is not stored, and so not in the list */
    uint64_t text_size;
    size_t lease_count;   /* under the catalog's lock */
    pthread_mutex_t lock; /* for what follows, and held while it is made */
    sb_model model;       /* for a bare plan, only that is set */
    shared_file files[MOST_SHARED_FILES];
} entry;

struct sb_catalog {
    pthread_mutex_t lock;
    TAILQ_HEAD(, sb_catalog_entry) entries; /* the most recently used first */
    sem_t parses;
    pthread_mutex_t large_parse;
    sb_cache *cache;
};

sb_status sb_catalog_create(sb_catalog **out, sb_cache *cache, sb_error *error) {
    sb_catalog *catalog = *out = malloc(sizeof *catalog);
    if (!catalog)
        return SB_FAIL_MEMORY(error);
    *catalog = (sb_catalog){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .large_parse = PTHREAD_MUTEX_INITIALIZER,
                            .cache = cache};
    sem_init(&catalog->parses, 0, MOST_PARSES);
    TAILQ_INIT(&catalog->entries);
    return SB_OK;
}

static entry *create_entry(sb_catalog *catalog) {
    entry *created = malloc(sizeof *created);
    if (created)
        *created = (entry){.catalog = catalog, .lock = PTHREAD_MUTEX_INITIALIZER};
    return created;
}

static void free_entry(entry *unused) {
    for (size_t i = 0; i < MOST_SHARED_FILES; i++)
        sb_file_free(unused->files[i].file);
    sb_model_clear(&unused->model);
    free(unused);
}

/* Frees the entries that are past the limits and have no lease. The newest is within any limit
   but 0. */
static void trim(sb_catalog *catalog, size_t most_plans) {
    size_t count = 0;
    uint64_t bytes = 0;
    for (entry *kept = TAILQ_FIRST(&catalog->entries), *next; kept; kept = next) {
        next = TAILQ_NEXT(kept, link);
        bytes += kept->text_size;
        count++;
        if (kept->lease_count == 0 &&
            (count > most_plans || (count > 1 && bytes > MOST_KEPT_BYTES))) {
            TAILQ_REMOVE(&catalog->entries, kept, link);
            free_entry(kept);
        }
    }
}

void sb_catalog_free(sb_catalog *catalog) {
    if (catalog)
        trim(catalog, 0);
    free(catalog);
}

/* A parse may take forty times its text in memory, or a gigabyte or two for its repeats. So few go
   at once, and only one of a large text. */
static sb_status parse(entry *into, const sb_text *text, bool is_model, sb_error *error) {
    sb_catalog *catalog = into->catalog;
    bool is_large = text->length > SMALL_TEXT_BYTES;
    if (is_large)
        pthread_mutex_lock(&catalog->large_parse);
    TEMP_FAILURE_RETRY(sem_wait(&catalog->parses));
    sb_status status =
        is_model ? sb_model_parse(&into->model, text->data, text->length, catalog->cache, error)
                 : sb_plan_parse(&into->model.plan, text->data, text->length, error);
    sem_post(&catalog->parses);
    if (is_large)
        pthread_mutex_unlock(&catalog->large_parse);
    return status;
}

static void lend(sb_lease *lease) {
    const sb_model *model = &lease->entry->model;
    lease->plan = model->plan;
    lease->model = model->files ? model : NULL;
}

static sb_status lease_text(sb_lease *out, sb_catalog *catalog, const sb_text *text, bool is_model,
                            sb_error *error) {
    out->entry = create_entry(catalog);
    if (!out->entry)
        return SB_FAIL_MEMORY(error);
    SB_TRY(parse(out->entry, text, is_model, error));
    lend(out);
    return SB_OK;
}

sb_status sb_lease_layout(sb_lease *out, sb_catalog *catalog, const sb_text *layout,
                          sb_error *error) {
    return lease_text(out, catalog, layout, false, error);
}

sb_status sb_lease_envelope(sb_lease *out, sb_catalog *catalog, const sb_text *body,
                            sb_error *error) {
    return lease_text(out, catalog, body, true, error);
}

/* The id is checked, so that a damaged item can never serve other weights under it. */
static sb_status parse_plan(entry *into, const sb_text *text, sb_error *error) {
    char id[SB_ID_SIZE] = "";
    sb_status status = parse(into, text, false, error);
    if (status == SB_OK)
        status = sb_plan_text(NULL, id, into->model.plan, error);
    if (status != SB_NO_MEMORY && strcmp(id, into->id) != 0)
        return SB_FAIL(error, SB_IO_ERROR, NULL,
                       "the stored plan %s is damaged; delete it and post it again", into->id);
    return status;
}

static sb_status parse_edition(entry *into, const sb_text *text, const char *name,
                               sb_error *error) {
    char id[SB_ID_SIZE];
    sb_model_id(id, name, text->data);
    if (strcmp(id, into->id) != 0)
        return SB_FAIL(error, SB_IO_ERROR, NULL,
                       "the stored model \"%s\" is damaged; delete it and publish it again",
                       SB_SHOW(name));
    return parse(into, text, true, error);
}

static sb_status load(entry *into, const sb_item *item, const char *model_name, sb_error *error) {
    sb_text text = {0};
    sb_status status = sb_store_read_text(&text, item, error);
    if (status == SB_OK)
        status = model_name ? parse_edition(into, &text, model_name, error)
                            : parse_plan(into, &text, error);
    free(text.data);
    if (status != SB_OK)
        sb_model_clear(&into->model);
    return status;
}

static entry *find_or_add(sb_catalog *catalog, const sb_item *item) {
    entry *found = TAILQ_FIRST(&catalog->entries);
    while (found && strcmp(found->id, item->id) != 0)
        found = TAILQ_NEXT(found, link);
    bool is_new = !found;
    if (found)
        TAILQ_REMOVE(&catalog->entries, found, link);
    else if (!(found = create_entry(catalog)))
        return NULL;
    TAILQ_INSERT_HEAD(&catalog->entries, found, link);
    found->lease_count++;
    if (is_new) {
        memcpy(found->id, item->id, SB_ID_SIZE);
        found->text_size = item->size;
        trim(catalog, MOST_KEPT_PLANS);
    }
    return found;
}

sb_status sb_lease_stored(sb_lease *out, sb_catalog *catalog, const sb_item *item,
                          const char *model_name, sb_error *error) {
    pthread_mutex_lock(&catalog->lock);
    entry *found = out->entry = find_or_add(catalog, item);
    pthread_mutex_unlock(&catalog->lock);
    if (!found)
        return SB_FAIL_MEMORY(error);
    pthread_mutex_lock(&found->lock);
    sb_status status = found->model.plan ? SB_OK : load(found, item, model_name, error);
    lend(out);
    pthread_mutex_unlock(&found->lock);
    return status;
}

/* The slot that has this dtype, or a free one, or NULL. */
static shared_file *slot_for(entry *leased, const char *dtype) {
    for (shared_file *slot = leased->files; slot < leased->files + MOST_SHARED_FILES; slot++)
        if (!slot->file || strcmp(slot->dtype, dtype) == 0)
            return strlen(dtype) < sizeof slot->dtype ? slot : NULL;
    return NULL;
}

static sb_status share_file(sb_lease *lease, const sb_file_options *options, sb_error *error) {
    const char *dtype = options->dtype ? options->dtype : sb_plan_describe(lease->plan).dtype;
    sb_status status = SB_OK;
    pthread_mutex_lock(&lease->entry->lock);
    shared_file *slot = slot_for(lease->entry, dtype);
    if (slot && !slot->file) {
        memcpy(slot->dtype, dtype, strlen(dtype) + 1);
        status = sb_file_open(&slot->file, lease->plan, options, error);
    }
    lease->file = slot ? slot->file : NULL;
    pthread_mutex_unlock(&lease->entry->lock);
    return status;
}

sb_status sb_lease_open_file(sb_lease *lease, sb_file_options options, sb_error *error) {
    options.cache = lease->entry->catalog->cache;
    if (!options.tensor && !options.slice && !options.format)
        SB_TRY(share_file(lease, &options, error));
    if (lease->file)
        return SB_OK;
    SB_TRY(sb_file_open(&lease->own_file, lease->plan, &options, error));
    lease->file = lease->own_file;
    return SB_OK;
}

void sb_lease_release(sb_lease *lease) {
    sb_file_free(lease->own_file);
    entry *leased = lease->entry;
    if (leased && *leased->id) {
        sb_catalog *catalog = leased->catalog;
        pthread_mutex_lock(&catalog->lock);
        leased->lease_count--;
        pthread_mutex_unlock(&catalog->lock);
    } else if (leased) {
        free_entry(leased);
    }
    *lease = (sb_lease){0};
}
