/* A progress bar on standard error, if that is a terminal and the work is slow enough to see. */
#ifndef SB_PROGRESS_H
#define SB_PROGRESS_H

#include "seedbed.h"

typedef struct sb_progress {
    bool enabled, drawn;
    uint64_t done, total; /* in bytes; the total is 0 if unknown */
    double started, next_draw;
} sb_progress;

sb_progress sb_progress_start(uint64_t total);
void sb_progress_advance(sb_progress *progress, uint64_t byte_count);

/* Options for a scan that moves the bar. */
sb_scan_options sb_progress_scan(sb_progress *progress, unsigned threads);

/* Erases the bar. */
void sb_progress_finish(sb_progress *progress);

/* For people, such as "1.5 GB". */
typedef struct sb_size_text {
    char text[16];
} sb_size_text;

sb_size_text sb_size_for_people(double byte_count);

#endif
