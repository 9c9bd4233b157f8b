/* A strict reader of JSON.

   Each value carries its path, so every error names its field. A value's path points into its
   parent, which must stay in place while the value is in use. */
#ifndef SB_JSON_H
#define SB_JSON_H

#include "api/json/scan.h"
#include "engine/dtype/dtype.h"
#include "support/names.h"

/* From here on, a JSON number may have been rounded on its way in. */
#define SB_JSON_EXACT_LIMIT (UINT64_C(1) << 53)

enum { SB_JSON_MOST_VALUES = 1 << 25 };
enum { SB_JSON_BYTES_PER_VALUE = 48 }; /* its node, and the text of its key and a short string */

typedef struct sb_json_node sb_json_node;

typedef struct sb_json {
    const sb_json_node *item; /* NULL for a member that is absent */
    sb_path path;
} sb_json;

typedef enum sb_json_type {
    SB_JSON_ABSENT,
    SB_JSON_NULL,
    SB_JSON_BOOLEAN,
    SB_JSON_NUMBER,
    SB_JSON_STRING,
    SB_JSON_ARRAY,
    SB_JSON_OBJECT,
} sb_json_type;

/* Takes RFC 8259 JSON in UTF-8, with or without a byte order mark. Call it between
   sb_numerics_enter and sb_numerics_leave. It can be cancelled. */
sb_status sb_json_parse(sb_json *out, const char *text, size_t length, sb_error *error);
void sb_json_free(sb_json *document);

sb_json_type sb_json_type_of(const sb_json *value);

/* Says that `value` is missing, or is not `what`. */
void sb_json_explain(const sb_json *value, const char *what, sb_error *error);
#define SB_JSON_EXPECTED(value, what, error)                                                       \
    (sb_json_explain(value, what, error), (sb_status)SB_INVALID_LAYOUT)

/* Sets members[i] to the member named keys[i]. Unknown and repeated keys are errors. */
sb_status sb_json_object(sb_json *members, const sb_json *value, sb_names keys, sb_error *error);

/* The same, but only the keys whose bits are in `allowed` are known. */
sb_status sb_json_some(sb_json *members, const sb_json *value, sb_names keys, uint64_t allowed,
                       sb_error *error);

/* One member, whatever others there are. It is absent if `value` is no object. */
sb_json sb_json_member(const sb_json *value, const char *key);

/* The key of a member that SB_JSON_EACH found in an object. It is borrowed from the document. */
const char *sb_json_key(const sb_json *member);

/* Such a member with its key in its path, for messages. */
static inline sb_json sb_json_named(const sb_json *member) {
    return (sb_json){member->item, {member->path.parent, sb_json_key(member), 0}};
}

/* An array's length. More than `most` elements are SB_TOO_LARGE. */
sb_status sb_json_array(size_t *out, const sb_json *value, size_t most, sb_error *error);

/* How many elements or members it has, which is 0 for any other value. */
size_t sb_json_length(const sb_json *value);

sb_json sb_json_first(const sb_json *array);
void sb_json_advance(sb_json *element);
#define SB_JSON_EACH(element, array)                                                               \
    for (sb_json element = sb_json_first(array); (element).item; sb_json_advance(&(element)))

/* An array's elements, or else the value itself, if it is there. */
sb_json sb_json_first_or_self(const sb_json *value);
#define SB_JSON_ONE_OR_EACH(element, value)                                                        \
    for (sb_json element = sb_json_first_or_self(value); (element).item;                           \
         sb_json_advance(&(element)))

/* How many values it is made of, itself included. */
size_t sb_json_size(const sb_json *value);

/* The row that a string names, in any letter case. `what` is for the message. */
sb_status sb_json_choice(size_t *out, const sb_json *value, sb_names names, const char *what,
                         sb_error *error);

/* These two leave `*out` alone if the value is absent. */
sb_status sb_json_optional_bool(bool *out, const sb_json *value, sb_error *error);
sb_status sb_json_optional_count(uint64_t *out, const sb_json *value, uint64_t least, uint64_t most,
                                 sb_error *error);

/* An index below `count`, which may count from the end. */
sb_status sb_json_index(uint64_t *out, const sb_json *value, uint64_t count, sb_error *error);

/* An array of at most `most` whole numbers. */
sb_status sb_json_wholes(uint64_t *out, size_t *count, const sb_json *value, size_t most,
                         sb_error *error);

/* The string is borrowed from the document. */
sb_status sb_json_string(const char **out, const sb_json *value, sb_error *error);

/* A finite number. A negative zero comes back as zero. */
sb_status sb_json_real(double *out, const sb_json *value, sb_error *error);

/* A whole number from 0 to 2^53 - 1. */
sb_status sb_json_whole(uint64_t *out, const sb_json *value, sb_error *error);

/* Whether it is a number that is written as digits alone, unlike 2.0 or 8e0. */
bool sb_json_is_digits(const sb_json *value);

/* A whole number from -2^53 + 1 to 2^53 - 1. */
sb_status sb_json_integer(int64_t *out, const sb_json *value, sb_error *error);

/* The number that a JSON number of this value stands for. */
sb_number sb_number_of(double value);

/* A finite number, a boolean as 0 or 1, or in a string: "inf", "-inf", or a whole number of up to
   64 bits. */
sb_status sb_json_number(sb_number *out, const sb_json *value, sb_error *error);

#endif
