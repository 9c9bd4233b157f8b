/* The threads that help with a loop. One that has finished stays awake for a moment, since the next
   loop often comes sooner than a thread can be started or woken. One thread at a time directs them.
 */
#ifndef SB_CREW_H
#define SB_CREW_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct sb_crew {
    void (*work)(void *context);
    void *context;
    pthread_mutex_t starting; /* held while a helper is placed, so that it does not end meanwhile */
    struct sb_helper *helpers;
    unsigned size, sent;
} sb_crew;

/* It starts no thread yet. Without memory, the crew has no helpers. */
void sb_crew_start(sb_crew *out, unsigned size);

/* Asks one more helper to call `work`, which is the same for all of them until sb_crew_wait. False
   if there is none, or its thread cannot be started. */
bool sb_crew_send(sb_crew *crew, void (*work)(void *), void *context);

/* Returns once no helper is at work. One that has not begun may never do so. `meanwhile` is called
   every `period` nanoseconds, with the work's context. */
void sb_crew_wait(sb_crew *crew, void (*meanwhile)(void *), uint64_t period);

/* Joins its threads, of which none may be at work. A crew of all zeros may be ended too. */
void sb_crew_end(sb_crew *crew);

#endif
