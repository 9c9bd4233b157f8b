#include "parallel.h"

#include <limits.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* After a fork, libgomp would wait for workers that the child does not have. */
static void dismiss_workers(void) { omp_pause_resource_all(omp_pause_soft); }

__attribute__((constructor)) static void survive_forks(void) {
    pthread_atfork(dismiss_workers, NULL, NULL);
}

/* The least limits of the process's cgroup and those above it, with CPU time rounded up to whole
   CPUs. OpenMP knows only the affinity mask. See cgroups(7). */
static unsigned quota_cpus = UINT_MAX;
static uint64_t quota_bytes = UINT64_MAX;
static pthread_once_t quota_is_read = PTHREAD_ONCE_INIT;

/* The first line of a file in a folder, or "". */
static char *read_setting(char out[64], const char *folder, const char *name) {
    char path[PATH_MAX + 32];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(out, 64, file))
        *out = '\0';
    if (file)
        (void)fclose(file);
    return out;
}

/* Version 2 has "QUOTA PERIOD" in one file, and version 1 has two. No quota is "max" or -1. */
static void heed_quota(const char *folder) {
    char text[64];
    char *rest;
    long long quota = strtoll(read_setting(text, folder, "cpu.max"), &rest, 10);
    long long period = strtoll(rest, NULL, 10);
    if (!*text) {
        quota = strtoll(read_setting(text, folder, "cpu.cfs_quota_us"), NULL, 10);
        period = strtoll(read_setting(text, folder, "cpu.cfs_period_us"), NULL, 10);
    }
    if (quota > 0 && period > 0 && (quota - 1) / period < quota_cpus)
        quota_cpus = (unsigned)((quota - 1) / period + 1);
    if (!*read_setting(text, folder, "memory.max"))
        read_setting(text, folder, "memory.limit_in_bytes");
    uint64_t bytes = strtoull(text, NULL, 10);
    if (bytes > 0 && bytes < quota_bytes)
        quota_bytes = bytes;
}

static bool lists(const char *list, const char *name) {
    for (const char *found = list; (found = strstr(found, name)); found++)
        if ((found == list || found[-1] == ',') && strchr(",", found[strlen(name)]))
            return true;
    return false;
}

/* mountinfo writes a space, a backslash and so on in octal, as in \040. */
static char *unescape(char *text) {
    char *out = text;
    for (const char *c = text; *c; out++) {
        bool is_escape = *c == '\\' && strspn(c + 1, "01234567") >= 3;
        *out = (char)(is_escape ? (c[1] - '0') * 64 + (c[2] - '0') * 8 + (c[3] - '0') : *c);
        c += is_escape ? 4 : 1;
    }
    *out = '\0';
    return text;
}

/* Heeds a group and each one above it, if this line of mountinfo shows them. A container's mount
   starts at its own group. `controller` is NULL for version 2. */
static void heed_mount(char *line, const char *group, const char *controller) {
    char *fields[5];
    char *tail = strstr(line, " - ");
    const char *type = controller ? " - cgroup " : " - cgroup2 ";
    if (!tail || strncmp(tail, type, strlen(type)) != 0 ||
        (controller && !lists(strrchr(tail, ' ') + 1, controller)))
        return;
    for (size_t i = 0; i < 5; i++) {
        if (!line)
            return;
        fields[i] = unescape(strsep(&line, " "));
    }
    size_t hidden = strcmp(fields[3], "/") == 0 ? 0 : strlen(fields[3]);
    if (strncmp(group, fields[3], hidden) != 0 || !strchr("/", group[hidden]))
        return;
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s%s", fields[4], group + hidden);
    for (char *end = strchr(folder, '\0'); end && end >= folder + strlen(fields[4]);
         end = strrchr(folder, '/')) {
        *end = '\0';
        heed_quota(folder);
    }
}

static bool next_line(char **line, size_t *capacity, FILE *file) {
    if (!file || getline(line, capacity, file) <= 0)
        return false;
    *strchrnul(*line, '\n') = '\0';
    return true;
}

static void heed_group(const char *group, const char *controller) {
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    char *line = NULL;
    for (size_t capacity = 0; next_line(&line, &capacity, mounts);)
        heed_mount(line, group, controller);
    free(line);
    if (mounts)
        (void)fclose(mounts);
}

/* A line is "ID:CONTROLLERS:GROUP", and version 2's has no controllers. */
static void read_quota(void) {
    FILE *groups = fopen("/proc/self/cgroup", "re");
    char *line = NULL;
    for (size_t capacity = 0; next_line(&line, &capacity, groups);) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group && !*controllers)
            heed_group(group, NULL);
        if (group && lists(controllers, "cpu"))
            heed_group(group, "cpu");
        if (group && lists(controllers, "memory"))
            heed_group(group, "memory");
    }
    free(line);
    if (groups)
        (void)fclose(groups);
}

uint64_t sb_parallel_memory(void) {
    pthread_once(&quota_is_read, read_quota);
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return bytes < quota_bytes ? bytes : quota_bytes;
}

static unsigned default_threads(void) {
    pthread_once(&quota_is_read, read_quota);
    unsigned threads = (unsigned)omp_get_max_threads();
    return threads <= quota_cpus || getenv("OMP_NUM_THREADS") ? threads : quota_cpus;
}

unsigned sb_parallel_threads(unsigned wanted, uint64_t task_count) {
    if (task_count <= 1)
        return 1;
    unsigned threads = wanted ? wanted : default_threads();
    if (threads > SB_PARALLEL_MOST_THREADS)
        threads = SB_PARALLEL_MOST_THREADS;
    return threads < task_count ? threads : (unsigned)task_count;
}

void sb_parallel_each(uint64_t task_count, unsigned threads, sb_task_fn *run, void *context) {
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (uint64_t task = 0; task < task_count; task++)
        run(context, task);
}

/* Not OpenMP's `ordered`, whose threads move in lockstep, and spin while a slow disk or pipe needs
   their CPUs. Here whoever finishes the oldest task delivers all that are ready. */
typedef struct pipeline {
    sb_task_fn *run;
    sb_deliver_fn *deliver;
    void *context;
    unsigned slots;
    pthread_mutex_t lock; /* for what follows */
    pthread_cond_t slot_freed;
    uint64_t begun, delivered, end;
    bool is_ready[2 * SB_PARALLEL_MOST_THREADS];
} pipeline;

/* Called with the lock. A task stops being ready as its delivery starts, and `delivered` moves only
   after it, so no other thread gets in. */
static void deliver_ready(pipeline *p) {
    while (p->delivered < p->end && p->is_ready[p->delivered % p->slots]) {
        uint64_t task = p->delivered;
        p->is_ready[task % p->slots] = false;
        pthread_mutex_unlock(&p->lock);
        bool going = p->deliver(p->context, task);
        pthread_mutex_lock(&p->lock);
        p->delivered++;
        if (!going)
            p->end = 0;
        if (p->begun < p->end)
            pthread_cond_signal(&p->slot_freed);
        else
            pthread_cond_broadcast(&p->slot_freed);
    }
}

static void work(pipeline *p) {
    pthread_mutex_lock(&p->lock);
    while (p->begun < p->end) {
        if (p->begun - p->delivered == p->slots) {
            pthread_cond_wait(&p->slot_freed, &p->lock);
            continue;
        }
        uint64_t task = p->begun++;
        pthread_mutex_unlock(&p->lock);
        p->run(p->context, task);
        pthread_mutex_lock(&p->lock);
        p->is_ready[task % p->slots] = true;
        deliver_ready(p);
    }
    pthread_mutex_unlock(&p->lock);
}

void sb_parallel_in_order(uint64_t task_count, unsigned threads, sb_task_fn *run,
                          sb_deliver_fn *deliver, void *context) {
    pipeline p = {.run = run,
                  .deliver = deliver,
                  .context = context,
                  .slots = sb_parallel_slots(threads),
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .slot_freed = PTHREAD_COND_INITIALIZER,
                  .end = task_count};
#pragma omp parallel num_threads(threads)
    work(&p);
    pthread_cond_destroy(&p.slot_freed);
}

typedef struct crew {
    bool (*run)(void *context, uint64_t task);
    void *context;
    uint64_t task_count;
    _Atomic uint64_t next_task;
    _Atomic sb_fill_result result;
} crew;

static bool run_next(crew *c) {
    uint64_t task = c->next_task++;
    if (task >= c->task_count || c->result != SB_FILLED)
        return false;
    if (!c->run(c->context, task))
        c->result = SB_FILL_NO_MEMORY;
    return true;
}

static void *help(void *context) {
    while (run_next(context))
        continue;
    return NULL;
}

sb_fill_result sb_parallel_spawn(uint64_t task_count, unsigned threads,
                                 bool (*run)(void *context, uint64_t task), void *context,
                                 const sb_stop *stop) {
    crew c = {run, context, task_count, 0, SB_FILLED};
    pthread_t helpers[SB_PARALLEL_MOST_THREADS];
    unsigned count = 0;
    while (count + 1 < sb_parallel_threads(threads, task_count) &&
           pthread_create(&helpers[count], NULL, help, &c) == 0)
        count++;
    while (run_next(&c))
        if (c.next_task < task_count && sb_stop_is_requested(stop))
            c.result = SB_FILL_STOPPED;
    while (count > 0)
        pthread_join(helpers[--count], NULL);
    return c.result;
}
