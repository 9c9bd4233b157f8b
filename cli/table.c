#include "cli/display.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_COLUMN = 72 }; /* one long name must not push every row aside */

static int width_of(const char *cell) {
    int characters = 0;
    for (; *cell; cell++)
        characters += (*cell & 0xC0) != 0x80;
    return characters < WIDEST_COLUMN ? characters : WIDEST_COLUMN;
}

/* `out` gets every cell of the columns that have a heading, line by line, each with its NUL. */
static void fill(sb_text *out, int *widths, const sb_table *table) {
    sb_text cells[SB_MOST_COLUMNS] = {0};
    for (size_t line = 0; line <= table->row_count && !out->failed; line++) {
        if (line)
            table->describe(cells, table->context, line - 1);
        for (size_t column = 0; column < table->column_count; column++) {
            const char *cell = cells[column].length ? cells[column].data : "";
            cell = line ? cell : table->headings[column];
            if (table->headings[column]) {
                sb_text_append(out, cell, strlen(cell) + 1);
                int width = width_of(cell);
                widths[column] = width > widths[column] ? width : widths[column];
            }
            out->failed |= cells[column].failed;
            cells[column].length = 0;
        }
    }
    for (size_t column = 0; column < table->column_count; column++)
        free(cells[column].data);
}

/* Returns the next line's first cell. */
static const char *print_line(const char *cell, const sb_table *table, const int *widths) {
    int padding = 0;
    for (size_t column = 0; column < table->column_count; column++) {
        if (!table->headings[column])
            continue;
        for (; *cell && padding > 0; padding--)
            putchar_unlocked(' ');
        (void)fputs_unlocked(cell, stdout); /* main checks the stream */
        padding += widths[column] - width_of(cell) + 2;
        cell += strlen(cell) + 1;
    }
    putchar_unlocked('\n');
    return cell;
}

sb_status sb_table_print(const sb_table *table, sb_error *error) {
    sb_text cells = {0};
    int widths[SB_MOST_COLUMNS] = {0};
    fill(&cells, widths, table);
    for (const char *cell = cells.data; !cells.failed && cell < cells.data + cells.length;)
        cell = print_line(cell, table, widths);
    free(cells.data);
    return cells.failed ? SB_FAIL_MEMORY(error) : SB_OK;
}
