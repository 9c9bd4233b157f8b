/* Output that is meant for people. */
#ifndef SB_DISPLAY_H
#define SB_DISPLAY_H

#include "seedbed_probe.h"
#include "support/error.h"

/* Whether the descriptor is a terminal that can show bars. */
bool sb_can_draw(int fd);

/* Such as "1.5 GB". */
typedef struct sb_size_text {
    char text[16];
} sb_size_text;

sb_size_text sb_size_for_people(double byte_count);

/* ---- A progress bar, if standard error is a terminal and the work is slow enough to see ---- */

typedef struct sb_bar {
    bool enabled, drawn;
    uint64_t done, total; /* in bytes; the total is 0 if unknown */
    uint64_t started, next_draw;
} sb_bar;

sb_bar sb_bar_start(uint64_t total);
void sb_bar_advance(sb_bar *bar, uint64_t byte_count);

/* Options for a scan that moves the bar. */
sb_scan_options sb_bar_scan(sb_bar *bar, unsigned threads);

/* Erases the bar. */
void sb_bar_finish(sb_bar *bar);

/* ---- Tables, on standard output ---- */

enum { SB_MOST_COLUMNS = 16 };

typedef struct sb_table {
    const char *const *headings; /* a column whose heading is NULL is left out */
    size_t column_count, row_count;
    /* Appends to a row's cells, which start empty. */
    void (*describe)(sb_text *cells, const void *context, size_t row);
    const void *context;
} sb_table;

sb_status sb_table_print(const sb_table *table, sb_error *error);
sb_status sb_report_print(const sb_report_info *report, sb_error *error);

#endif
