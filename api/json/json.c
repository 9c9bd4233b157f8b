#include "api/json/json.h"

#include "api/json/node.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const sb_json_node *first_of(const sb_json *value) {
    return sb_json_length(value) ? value->item + 1 : NULL;
}

static const sb_json_node *next_of(const sb_json_node *node) {
    return node->has_next ? node + node->size : NULL;
}

sb_json_type sb_json_type_of(const sb_json *value) {
    return value->item ? value->item->type : SB_JSON_ABSENT;
}

void sb_json_explain(const sb_json *value, const char *what, sb_error *error) {
    const sb_json_node *item = value->item;
    if (!error)
        return;
    if (!item) {
        sb_error_set(error, SB_INVALID_LAYOUT, &value->path, "missing; expected %s", what);
        return;
    }
    sb_error_set(error, SB_INVALID_LAYOUT, &value->path, "expected %s, got ", what);
    switch (sb_json_type_of(value)) {
    case SB_JSON_BOOLEAN: sb_error_add(error, item->number != 0 ? "true" : "false"); break;
    case SB_JSON_NUMBER: sb_error_add(error, "%.15g", item->number); break;
    case SB_JSON_STRING: sb_error_add(error, "the string \"%s\"", SB_SHOW(item->string)); break;
    case SB_JSON_ARRAY: sb_error_add(error, "an array"); break;
    case SB_JSON_OBJECT: sb_error_add(error, "an object"); break;
    default: sb_error_add(error, "null"); break;
    }
}

static sb_status refuse_key(const sb_json *object, const char *key, sb_names keys, uint64_t allowed,
                            sb_error *error) {
    const char *known[64];
    for (size_t i = 0; i < keys.count; i++)
        known[i] = allowed >> i & 1 ? sb_names_at(keys, i) : NULL;
    sb_error_set(error, SB_INVALID_LAYOUT, SB_FIELD(&object->path, key), "unknown key");
    sb_names_suggest(error, (sb_names){known, keys.count, sizeof *known}, key);
    return SB_INVALID_LAYOUT;
}

sb_status sb_json_object(sb_json *members, const sb_json *value, sb_names keys, sb_error *error) {
    return sb_json_some(members, value, keys, UINT64_MAX, error);
}

sb_status sb_json_some(sb_json *members, const sb_json *value, sb_names keys, uint64_t allowed,
                       sb_error *error) {
    for (size_t i = 0; i < keys.count; i++) {
        members[i].item = NULL;
        members[i].path = (sb_path){&value->path, sb_names_at(keys, i), 0};
    }
    if (sb_json_type_of(value) != SB_JSON_OBJECT)
        return SB_JSON_EXPECTED(value, "an object", error);
    for (const sb_json_node *item = first_of(value); item; item = next_of(item)) {
        size_t i = sb_names_find(keys, item->key);
        if (i == keys.count || !(allowed >> i & 1))
            return refuse_key(value, item->key, keys, allowed, error);
        if (members[i].item)
            return SB_FAIL(error, SB_INVALID_LAYOUT, &members[i].path,
                           "the key is repeated; give it once");
        members[i].item = item;
    }
    return SB_OK;
}

sb_json sb_json_member(const sb_json *value, const char *key) {
    const sb_json_node *item = sb_json_type_of(value) == SB_JSON_OBJECT ? first_of(value) : NULL;
    while (item && strcmp(item->key, key) != 0)
        item = next_of(item);
    return (sb_json){item, {.parent = &value->path, .key = key}};
}

const char *sb_json_key(const sb_json *member) { return member->item->key; }

sb_status sb_json_array(size_t *out, const sb_json *value, size_t most, sb_error *error) {
    if (sb_json_type_of(value) != SB_JSON_ARRAY)
        return SB_JSON_EXPECTED(value, "an array", error);
    *out = sb_json_length(value);
    if (*out > most)
        return SB_FAIL(error, SB_TOO_LARGE, &value->path, "has %zu elements; the limit is %zu",
                       *out, most);
    return SB_OK;
}

size_t sb_json_length(const sb_json *value) {
    sb_json_type type = sb_json_type_of(value);
    return type == SB_JSON_ARRAY || type == SB_JSON_OBJECT ? value->item->length : 0;
}

sb_json sb_json_first(const sb_json *array) {
    return (sb_json){first_of(array), {.parent = &array->path}};
}

sb_json sb_json_first_or_self(const sb_json *value) {
    return sb_json_type_of(value) == SB_JSON_ARRAY ? sb_json_first(value) : *value;
}

/* An object's member has a key, and stands for itself alone. */
void sb_json_advance(sb_json *element) {
    element->item = element->path.key ? NULL : next_of(element->item);
    element->path.index++;
}

size_t sb_json_size(const sb_json *value) { return value->item ? value->item->size : 1; }

sb_status sb_json_string(const char **out, const sb_json *value, sb_error *error) {
    if (sb_json_type_of(value) != SB_JSON_STRING)
        return SB_JSON_EXPECTED(value, "a string", error);
    *out = value->item->string;
    return SB_OK;
}

static bool is_finite(const sb_json *value) {
    return sb_json_type_of(value) == SB_JSON_NUMBER && isfinite(value->item->number);
}

static bool is_exact_integer(double number) {
    return fabs(number) < (double)SB_JSON_EXACT_LIMIT && number == (double)(int64_t)number;
}

sb_number sb_number_of(double value) {
    bool is_whole = is_exact_integer(value);
    return (sb_number){value, is_whole ? (uint64_t)fabs(value) : 0, is_whole, false};
}

sb_status sb_json_real(double *out, const sb_json *value, sb_error *error) {
    if (!is_finite(value))
        return SB_JSON_EXPECTED(value, "a finite number", error);
    *out = value->item->number + 0.0;
    return SB_OK;
}

sb_status sb_json_whole(uint64_t *out, const sb_json *value, sb_error *error) {
    if (is_finite(value) && value->item->number >= (double)SB_JSON_EXACT_LIMIT)
        return SB_JSON_EXPECTED(value, "an integer below 2^53", error);
    if (!is_finite(value) || value->item->number < 0 || !is_exact_integer(value->item->number))
        return SB_JSON_EXPECTED(value, "a non-negative integer", error);
    *out = (uint64_t)value->item->number;
    return SB_OK;
}

bool sb_json_is_digits(const sb_json *value) { return value->item && value->item->is_digits; }

sb_status sb_json_integer(int64_t *out, const sb_json *value, sb_error *error) {
    if (!is_finite(value) || !is_exact_integer(value->item->number))
        return SB_JSON_EXPECTED(value, "an integer whose magnitude is below 2^53", error);
    *out = (int64_t)value->item->number;
    return SB_OK;
}

sb_status sb_json_number(sb_number *out, const sb_json *value, sb_error *error) {
    sb_json_type type = sb_json_type_of(value);
    if (type == SB_JSON_STRING) {
        const char *text = value->item->string;
        bool negative = *text == '-';
        if (strcmp(text + negative, "inf") == 0) {
            *out = (sb_number){.value = negative ? -INFINITY : INFINITY, .is_infinite = true};
            return SB_OK;
        }
        *out = (sb_number){.is_whole = true};
        if (!sb_text_to_integer(&out->magnitude, text + negative))
            return SB_JSON_EXPECTED(value, "a number, or in a string a 64-bit integer, inf or -inf",
                                    error);
        out->value = negative && out->magnitude ? -(double)out->magnitude : (double)out->magnitude;
        return SB_OK;
    }
    if (type != SB_JSON_BOOLEAN && !is_finite(value))
        return SB_JSON_EXPECTED(value, "a finite number", error);
    *out = sb_number_of(value->item->number);
    return SB_OK;
}

sb_status sb_json_choice(size_t *out, const sb_json *value, sb_names names, const char *what,
                         sb_error *error) {
    if (sb_json_type_of(value) == SB_JSON_STRING)
        return sb_names_choose(out, names, value->item->string, what, SB_INVALID_LAYOUT,
                               &value->path, error);
    sb_json_explain(value, "a name", error);
    sb_names_suggest(error, names, "");
    return SB_INVALID_LAYOUT;
}

sb_status sb_json_optional_bool(bool *out, const sb_json *value, sb_error *error) {
    if (sb_json_type_of(value) == SB_JSON_BOOLEAN)
        *out = value->item->number != 0;
    else if (value->item)
        return SB_JSON_EXPECTED(value, "true or false", error);
    return SB_OK;
}

sb_status sb_json_optional_count(uint64_t *out, const sb_json *value, uint64_t least, uint64_t most,
                                 sb_error *error) {
    if (!value->item || (sb_json_whole(out, value, NULL) == SB_OK && *out >= least && *out <= most))
        return SB_OK;
    char what[80];
    (void)snprintf(what, sizeof what, "an integer from %" PRIu64 " to %" PRIu64, least, most);
    return SB_JSON_EXPECTED(value, what, error);
}

sb_status sb_json_index(uint64_t *out, const sb_json *value, uint64_t count, sb_error *error) {
    int64_t index;
    if (sb_json_integer(&index, value, NULL) == SB_OK && index >= -(int64_t)count &&
        index < (int64_t)count) {
        *out = (uint64_t)index + (index < 0 ? count : 0);
        return SB_OK;
    }
    char what[80];
    (void)snprintf(what, sizeof what, "an index below %" PRIu64 ", or a negative one from the end",
                   count);
    return SB_JSON_EXPECTED(value, what, error);
}

sb_status sb_json_wholes(uint64_t *out, size_t *count, const sb_json *value, size_t most,
                         sb_error *error) {
    SB_TRY(sb_json_array(count, value, most, error));
    SB_JSON_EACH (element, value)
        SB_TRY(sb_json_whole(&out[element.path.index], &element, error));
    return SB_OK;
}
