#include "support/cpus.h"

#include "seedbed.h"
#include "support/cgroup.h"
#include "support/inline.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int find_libgomp(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    *(const char **)path = library->dlpi_name;
    return strstr(library->dlpi_name, "/libgomp") != NULL;
}

/* Returns the size of the largest place. */
static int add_places(sb_cpus *out, void *libgomp) {
    __extension__ int (*count_places)(void) = dlsym(libgomp, "omp_get_num_places");
    __extension__ int (*count_cpus)(int) = dlsym(libgomp, "omp_get_place_num_procs");
    __extension__ void (*list_cpus)(int, int *) = dlsym(libgomp, "omp_get_place_proc_ids");
    int largest = 0;
    for (int place = count_places && count_cpus && list_cpus ? count_places() : 0; place-- > 0;) {
        int cpus[CHAR_BIT * sizeof *out];
        int count = count_cpus(place);
        list_cpus(place, cpus);
        for (int i = 0; i < count; i++)
            CPU_SET_S((size_t)cpus[i], sizeof *out, out->mask);
        largest = count > largest ? count : largest;
    }
    return largest;
}

/* The first libgomp to load saw all the CPUs, whatever name a wheel has given it. Other runtimes
   bind nothing as they load, and would start up if they were asked about their places. */
bool sb_cpus_before_binding(sb_cpus *out) {
    const char *path;
    if ((!getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY")) ||
        !dl_iterate_phdr(find_libgomp, (void *)&path))
        return false;
    void *libgomp = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!libgomp)
        return false;
    *out = (sb_cpus){0};
    int place_size = add_places(out, libgomp);
    dlclose(libgomp);
    sb_cpus own; /* if it is wider than a place, the program has chosen it since */
    return sched_getaffinity(0, sizeof own, own.mask) == 0 &&
           CPU_COUNT_S(sizeof own, own.mask) <= place_size;
}

void sb_use_all_cpus(void) {
    sb_cpus cpus;
    if (sb_cpus_before_binding(&cpus))
        sched_setaffinity(0, sizeof cpus, cpus.mask);
}

void sb_move_away(pthread_t thread) {
    sb_cpus all;
    if (pthread_getaffinity_np(thread, sizeof all, all.mask) != 0)
        return;
    sb_cpus others = all;
    CPU_CLR_S((size_t)sched_getcpu(), sizeof others, others.mask);
    if (pthread_setaffinity_np(thread, sizeof others, others.mask) == 0)
        pthread_setaffinity_np(thread, sizeof all, all.mask);
}

unsigned sb_default_threads(void) {
    const char *setting = getenv("OMP_NUM_THREADS");
    long told = setting ? strtol(setting, NULL, 10) : 0;
    if (told > 0)
        return (unsigned)sb_least((uint64_t)told, SB_MOST_THREADS);
    sb_cpus cpus;
    if (!sb_cpus_before_binding(&cpus) && sched_getaffinity(0, sizeof cpus, cpus.mask) != 0)
        return 1;
    uint64_t count = (uint64_t)CPU_COUNT_S(sizeof cpus, cpus.mask);
    return (unsigned)sb_least(sb_least(count, sb_cgroup_read().cpus), SB_MOST_THREADS);
}

uint64_t sb_machine_bytes(void) {
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return sb_least(bytes, sb_cgroup_read().bytes);
}
