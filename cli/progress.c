#include "progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

static const double REDRAW_SECONDS = 0.1;
static const char ERASE_TO_END[] = "\033[K";

sb_size_text sb_size_for_people(double byte_count) {
    static const char *const UNITS[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    size_t unit = 0;
    for (; byte_count >= 999.95 && unit + 1 < sizeof UNITS / sizeof *UNITS; unit++)
        byte_count /= 1000;
    sb_size_text size;
    (void)snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, byte_count, UNITS[unit]);
    return size;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

sb_progress sb_progress_start(uint64_t total) {
    const char *terminal = getenv("TERM");
    double started = now();
    return (sb_progress){.enabled =
                             isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
                         .total = total,
                         .started = started,
                         .next_draw = started + REDRAW_SECONDS};
}

static void draw(const sb_progress *progress, double elapsed) {
    static const char FULL[] = "########################";
    const int cells = sizeof FULL - 1;
    double done = (double)progress->done;
    double total = (double)progress->total;
    double rate = done / elapsed;
    char line[128];
    if (done <= total)
        (void)snprintf(line, sizeof line, "%3d%% [%-*.*s] %s of %s, %s/s, %.0f s left",
                       (int)(100 * done / total), cells, (int)(cells * done / total), FULL,
                       sb_size_for_people(done).text, sb_size_for_people(total).text,
                       sb_size_for_people(rate).text, (total - done) / rate);
    else
        (void)snprintf(line, sizeof line, "%s, %s/s", sb_size_for_people(done).text,
                       sb_size_for_people(rate).text);
    /* A line that wraps cannot be drawn over. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    (void)fprintf(stderr, "\r%.*s%s", window.ws_col ? window.ws_col - 1 : 79, line, ERASE_TO_END);
}

void sb_progress_advance(sb_progress *progress, uint64_t byte_count) {
    progress->done += byte_count;
    if (!progress->enabled || progress->done == 0)
        return;
    double time = now();
    if (time < progress->next_draw)
        return;
    draw(progress, time - progress->started);
    progress->drawn = true;
    progress->next_draw = time + REDRAW_SECONDS;
}

static void advance(void *progress, uint64_t byte_count) {
    sb_progress_advance(progress, byte_count);
}

sb_scan_options sb_progress_scan(sb_progress *progress, unsigned threads) {
    return (sb_scan_options){threads, advance, progress};
}

void sb_progress_finish(sb_progress *progress) {
    if (progress->drawn)
        (void)fprintf(stderr, "\r%s", ERASE_TO_END);
}
