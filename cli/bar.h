/* A progress bar on standard error, if that is a terminal and the work is slow enough to see. */
#ifndef SB_BAR_H
#define SB_BAR_H

#include "seedbed.h"

typedef struct sb_bar {
    bool enabled, drawn;
    uint64_t done, total; /* in bytes; the total is 0 if unknown */
    double started, next_draw;
} sb_bar;

sb_bar sb_bar_start(uint64_t total);
void sb_bar_advance(sb_bar *bar, uint64_t byte_count);

/* Options for a scan that moves the bar. */
sb_scan_options sb_bar_scan(sb_bar *bar, unsigned threads);

/* Erases the bar. */
void sb_bar_finish(sb_bar *bar);

#endif
