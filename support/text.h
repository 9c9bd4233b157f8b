/* Text that grows, and text from users made safe to show. */
#ifndef SB_TEXT_H
#define SB_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Start with {0}, and free `data` at the end. When memory runs out, `failed` is set and later
   appends do nothing, so a writer checks once. `data` is NULL or ends in a NUL. */
typedef struct sb_text {
    char *data;
    size_t length, capacity;
    bool failed;
} sb_text;

void sb_text_append(sb_text *text, const void *bytes, size_t length);
void sb_text_add(sb_text *text, const char *string);
void sb_text_repeat(sb_text *text, char c, size_t count);
void sb_text_integer(sb_text *text, uint64_t value);
/* The integers, with `separator` between them. */
void sb_text_integers(sb_text *text, const uint64_t *values, size_t count, const char *separator);
/* Escaped as docs/spec/files.md says, and the second also in quotes. */
void sb_text_json_escape(sb_text *text, const char *bytes, size_t length);
void sb_text_json_string(sb_text *text, const char *string);
__attribute__((format(printf, 2, 3))) void sb_text_format(sb_text *text, const char *format, ...);

/* Moves `*cursor` past any spaces, and then past `token` if that comes next. */
bool sb_text_skip(const char **cursor, const char *token);

/* Reads the digits at `*cursor` and moves past them. Returns false if there are none, or if they
   overflow, which leaves UINT64_MAX. */
bool sb_text_read_integer(uint64_t *out, const char **cursor);
/* The same for a string that must be nothing but digits. */
bool sb_text_to_integer(uint64_t *out, const char *string);

/* The length of the valid UTF-8 character at `bytes`, or 0. A NUL ends the look-ahead. */
size_t sb_text_character_length(const char *bytes);

/* Whether it is UTF-8 without control characters. */
bool sb_text_is_plain(const char *string);

typedef struct sb_printable {
    char text[256];
} sb_printable;

/* A copy that cannot steer a terminal, break or reorder a line, or spoil UTF-8. It may be cut. */
sb_printable sb_text_printable(const char *string);

/* For a "%s" in a message. The copy lives until the end of the full expression. */
#define SB_SHOW(string) (sb_text_printable(string).text)

/* The same for a shape, such as "[3072, 768]". */
sb_printable sb_text_shape(const uint64_t *shape, size_t rank);
#define SB_SHOW_SHAPE(shape, rank) (sb_text_shape(shape, rank).text)

#endif
