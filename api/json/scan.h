/* JSON as text: what else a file may be, and where its values lie. */
#ifndef SB_SCAN_H
#define SB_SCAN_H

#include "seedbed.h"

enum { SB_FORMAT_MARK_BYTES = 16 };

/* What a file is that starts with these bytes, such as "a GGUF file", if it is one that people
   mistake for JSON or for safetensors. Otherwise NULL. */
const char *sb_foreign_format(const char *start, size_t length);

/* The rest is for those who must keep a text's bytes, or see how a value is spelled. It checks
   nothing, so Python's NaN and Infinity are tokens too. A walk ends at a NUL, with an empty span.
 */
typedef struct sb_json_span {
    const char *start, *end;
} sb_json_span;

/* What comes next after any white space: a string with its quotes, one of {}[]:, or a word. */
sb_json_span sb_json_next_token(const char *at);

typedef struct sb_json_pair {
    sb_json_span key, value;
} sb_json_pair;

/* `at` is just after an object's "{", or after one of its values. False if no member follows. */
bool sb_json_next_member(sb_json_pair *out, const char *at);

#endif
