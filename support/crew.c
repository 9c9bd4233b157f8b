#include "support/crew.h"

#include "support/clock.h"
#include "support/cpus.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Most of a loop's threads finish within this of each other. */
#define SPIN_PERIOD SB_MILLISECOND

/* A helper moves itself from BUSY to IDLE, and from IDLE to LEAVING. Its director does the rest. */
enum { NO_THREAD, BUSY, IDLE, LEAVING };

typedef struct sb_helper {
    sb_crew *crew;
    pthread_t thread;
    _Atomic int state;
} sb_helper;

static bool change(sb_helper *helper, int from, int to) {
    return atomic_compare_exchange_strong(&helper->state, &from, to);
}

static void spin_while(const sb_helper *helper, int state, uint64_t until) {
    while (helper->state == state && sb_now() < until)
        sched_yield();
}

static void *help(void *argument) {
    sb_helper *self = argument;
    sb_crew *crew = self->crew;
    while (self->state == BUSY) {
        crew->work(crew->context);
        change(self, BUSY, IDLE);
        spin_while(self, IDLE, sb_now() + SPIN_PERIOD);
        change(self, IDLE, LEAVING);
    }
    pthread_mutex_lock(&crew->starting);
    pthread_mutex_unlock(&crew->starting);
    return NULL;
}

static bool start_thread(sb_helper *helper) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    sb_cpus cpus;
    if (sb_cpus_before_binding(&cpus))
        pthread_attr_setaffinity_np(&attributes, sizeof cpus, cpus.mask);
    helper->state = BUSY;
    pthread_mutex_lock(&helper->crew->starting);
    bool is_started = pthread_create(&helper->thread, &attributes, help, helper) == 0;
    if (is_started)
        sb_move_away(helper->thread);
    else
        helper->state = NO_THREAD;
    pthread_mutex_unlock(&helper->crew->starting);
    pthread_attr_destroy(&attributes);
    return is_started;
}

/* Of a helper that is not at work. */
static void end_thread(sb_helper *helper) {
    if (helper->state == NO_THREAD)
        return;
    uint64_t until = sb_now() + SPIN_PERIOD;
    while (pthread_tryjoin_np(helper->thread, NULL) == EBUSY) {
        if (sb_now() >= until) {
            pthread_join(helper->thread, NULL);
            break;
        }
        sched_yield();
    }
    helper->state = NO_THREAD;
}

void sb_crew_start(sb_crew *out, unsigned size) {
    *out = (sb_crew){.starting = PTHREAD_MUTEX_INITIALIZER};
    out->helpers = size ? calloc(size, sizeof *out->helpers) : NULL;
    for (; out->helpers && out->size < size; out->size++)
        out->helpers[out->size].crew = out;
}

bool sb_crew_send(sb_crew *crew, void (*work)(void *), void *context) {
    if (crew->sent == crew->size)
        return false;
    if (crew->sent == 0) {
        crew->work = work;
        crew->context = context;
    }
    sb_helper *helper = &crew->helpers[crew->sent++];
    if (change(helper, IDLE, BUSY))
        return true;
    end_thread(helper);
    return start_thread(helper);
}

/* A helper that takes long is told to leave, so that its end can be slept for. */
void sb_crew_wait(sb_crew *crew, void (*meanwhile)(void *), uint64_t period) {
    uint64_t until = sb_now() + SPIN_PERIOD;
    while (crew->sent > 0) {
        sb_helper *helper = &crew->helpers[--crew->sent];
        spin_while(helper, BUSY, until);
        if (!change(helper, BUSY, LEAVING))
            continue;
        for (;; meanwhile(crew->context)) {
            struct timespec deadline = sb_timespec(sb_read_clock(CLOCK_REALTIME) + period);
            if (pthread_timedjoin_np(helper->thread, NULL, &deadline) != ETIMEDOUT)
                break;
        }
        helper->state = NO_THREAD;
    }
}

void sb_crew_end(sb_crew *crew) {
    for (unsigned i = 0; i < crew->size; i++)
        change(&crew->helpers[i], IDLE, LEAVING);
    for (unsigned i = 0; i < crew->size; i++)
        end_thread(&crew->helpers[i]);
    free(crew->helpers);
}
