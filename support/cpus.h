/* What the process may use of the machine. */
#ifndef SB_CPUS_H
#define SB_CPUS_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* An affinity mask with room for the 8,192 CPUs that Linux allows. */
typedef struct sb_cpus {
    cpu_set_t mask[8];
} sb_cpus;

/* Under OMP_PROC_BIND, libgomp binds the main thread to one CPU as it loads, and each new thread
   inherits that. Returns whether the calling thread is so bound, and then gives the CPUs that it
   had to choose from. */
bool sb_cpus_before_binding(sb_cpus *out);

/* Undoes that binding for the calling thread, which must not be a host program's. */
void sb_use_all_cpus(void);

/* Linux may queue a new thread behind its creator for milliseconds, while other CPUs idle. This
   moves it to one of those, and leaves it free to move again. The thread must not end meanwhile. */
void sb_move_away(pthread_t thread);

/* The machine's memory, or its cgroup's limit if that is less. */
uint64_t sb_machine_bytes(void);

#endif
