/* Output that is meant for people. */
#ifndef SB_DISPLAY_H
#define SB_DISPLAY_H

#include <stdbool.h>

/* Whether the descriptor is a terminal that can show bars. */
bool sb_can_draw(int fd);

/* Such as "1.5 GB". */
typedef struct sb_size_text {
    char text[16];
} sb_size_text;

sb_size_text sb_size_for_people(double byte_count);

#endif
