/* Writing JSON without white space. Each call adds one value to a text, after a comma if the text
   ends in a value. `key` names the value in an object, and is NULL anywhere else. */
#ifndef SB_JSON_WRITE_H
#define SB_JSON_WRITE_H

#include "support/text.h"

/* `bracket` is '{' or '[', and then '}' or ']', or '"' around text that needs no escapes. */
void sb_put_open(sb_text *text, const char *key, char bracket);
void sb_put_close(sb_text *text, char bracket);

/* Puts the next value on a line of its own. */
void sb_put_line(sb_text *text);

/* Escaped as docs/spec/files.md says. NULL gives null. */
void sb_put_string(sb_text *text, const char *key, const char *value);

void sb_put_bool(sb_text *text, const char *key, bool value);
void sb_put_integer(sb_text *text, const char *key, uint64_t value);
void sb_put_integers(sb_text *text, const char *key, const uint64_t *values, size_t count);

/* In a string, as a seed is: many readers round a number from 2^53 on. */
void sb_put_decimal(sb_text *text, const char *key, uint64_t value);

/* With the fewest digits, from 15 to 17, that read back as `value`, or null if it is not finite.
   The locale must be "C". */
void sb_put_real(sb_text *text, const char *key, double value);

/* The same with so many significant digits, up to 17, for numbers that seldom repeat. */
void sb_put_rounded(sb_text *text, const char *key, double value, int digits);

/* `json` is a value that is already written. With "", the caller adds the value. */
void sb_put_json(sb_text *text, const char *key, const char *json);

#endif
