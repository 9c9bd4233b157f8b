/* Checks a text and finds its values in one pass. cJSON decodes the strings that have escapes and
   the numbers that are not plain integers. It cannot be given more: it takes bad UTF-8 and "01",
   cannot be cancelled, and allocates twice for each member, which is most of a layout's time. */
#include "api/json/node.h"
#include "support/pages.h"
#include "support/threads.h"

#include <cJSON.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEEPEST = 64,
    LONGEST_NUMBER = 63, /* cJSON's buffer */
    EXACT_DIGITS = 15,
    VALUES_PER_POLL = 4096,
};

typedef struct parser {
    const char *original;
    char *text, *at; /* a copy, in which the strings before `at` are decoded and ended */
    size_t length;
    sb_json_node *nodes;
    size_t count, capacity;
    sb_error *error;
} parser;

static sb_status complain(const parser *p, sb_status status, const char *complaint) {
    size_t line = 1;
    size_t column = 1;
    for (const char *c = p->original; c < p->original + (p->at - p->text); c++) {
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + ((*c & 0xC0) != 0x80);
    }
    char excerpt[25] = "";
    size_t length = strcspn(p->at, "\r\n");
    memcpy(excerpt, p->at, length < sizeof excerpt ? length : sizeof excerpt - 1);
    sb_error_set(p->error, status, NULL, "line %zu, column %zu: %s", line, column, complaint);
    if (*excerpt)
        sb_error_add(p->error, ", at: %s", SB_SHOW(excerpt));
    return status;
}

static sb_status invalid(const parser *p, const char *complaint) {
    return complain(p, SB_INVALID_JSON, complaint);
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The code unit of a \uXXXX escape, or -1. */
static long code_unit(const char *escape) {
    char digits[5] = "";
    if (!starts_with(escape, "\\u"))
        return -1;
    for (int i = 0; i < 4; i++) {
        if (!isxdigit((unsigned char)escape[2 + i]))
            return -1;
        digits[i] = escape[2 + i];
    }
    return strtol(digits, NULL, 16);
}

static sb_status scan_escape(parser *p) {
    if (p->at[1] && strchr("\"\\/bfnrt", p->at[1])) {
        p->at += 2;
        return SB_OK;
    }
    long unit = code_unit(p->at);
    if (unit < 0)
        return invalid(p, "not an escape that JSON has; write a backslash as \\\\");
    if (unit == 0)
        return invalid(p, "a string cannot hold \\u0000");
    bool paired = unit >> 10 == 0xD800 >> 10 && code_unit(p->at + 6) / 0x400 == 0xDC00 >> 10;
    if (unit >> 11 == 0xD800 >> 11 && !paired)
        return invalid(p, "half of a surrogate pair; give both halves, or the character itself");
    p->at += paired ? 12 : 6;
    return SB_OK;
}

/* Says why the next token cannot be there. */
static sb_status misplaced(const parser *p) {
    const char *at = p->at;
    if (!*at)
        return invalid(p, "the text ends before its last closing bracket");
    if (*at == '/' || *at == '#')
        return invalid(p, "JSON has no comments; remove it");
    if (*at == '\'' || starts_with(at, "\xE2\x80\x9C") || starts_with(at, "\xE2\x80\x98"))
        return invalid(p, "strings go in plain double quotes (\")");
    if (*at == '&')
        return invalid(p, "text follows the layout; arguments such as seed go in the URL");
    if (starts_with(at, "\xC2\xA0"))
        return invalid(p, "a no-break space; use a plain one");
    if (strchr("{}[]:,\"-0123456789", *at))
        return invalid(p, "not valid JSON; look for a missing or extra comma, colon or bracket");
    return invalid(p, "expected JSON: a string in double quotes, a finite number, true, false, "
                      "null, { or [");
}

/* The token from `start` up to `at` is sound, so only memory can fail. A string shrinks in place.
 */
static sb_status decode(double *number, char *start, const parser *p) {
    cJSON *token = cJSON_ParseWithLength(start, (size_t)(p->at - start));
    if (!token)
        return SB_FAIL_MEMORY(p->error);
    if (number)
        *number = token->valuedouble;
    else
        memcpy(start + 1, token->valuestring, strlen(token->valuestring) + 1);
    cJSON_Delete(token);
    return SB_OK;
}

static sb_status parse_string(parser *p) {
    char *start = p->at++;
    bool has_escape = false;
    for (;;) {
        char *at = p->at;
        while ((signed char)*at >= ' ' && *at != '"' && *at != '\\')
            at++;
        p->at = at;
        if (*at == '"')
            break;
        has_escape |= *at == '\\';
        if (*at == '\\')
            SB_TRY(scan_escape(p));
        else if (*at == '\0' || *at == '\n' || *at == '\r')
            return invalid(p, "the string has no closing quote");
        else if ((unsigned char)*at < ' ')
            return invalid(p, "a control character in a string must be escaped");
        else if (sb_text_character_length(at) == 0)
            return invalid(p, "not UTF-8; save the file as UTF-8");
        else
            p->at += sb_text_character_length(at);
    }
    p->at++;
    if (has_escape)
        return decode(NULL, start, p);
    p->at[-1] = '\0';
    return SB_OK;
}

static bool skip_digits(char **at) {
    const char *start = *at;
    while (**at >= '0' && **at <= '9')
        ++*at;
    return *at > start;
}

static sb_status parse_number(sb_json_node *out, parser *p) {
    char *start = p->at;
    char *first_digit = start + (*start == '-');
    char *at = first_digit;
    bool valid = skip_digits(&at) && (*first_digit != '0' || at == first_digit + 1);
    const char *whole_end = at;
    if (valid && *at == '.') {
        at++;
        valid = skip_digits(&at);
    }
    if (valid && (*at == 'e' || *at == 'E')) {
        at += at[1] == '+' || at[1] == '-' ? 2 : 1;
        valid = skip_digits(&at);
    }
    if (!valid || *at == '.' || *at == '_' || isalpha((unsigned char)*at))
        return invalid(p, "not a JSON number; write a finite one, like 768, -0.5 or 2e-3");
    if (at - start > LONGEST_NUMBER)
        return invalid(p, "a number can have 63 characters at most");
    p->at = at;
    out->is_digits = at == whole_end && start == first_digit;
    if (!out->is_digits || at - start > EXACT_DIGITS)
        return decode(&out->number, start, p);
    int64_t whole = 0;
    for (const char *digit = start; digit < at; digit++)
        whole = 10 * whole + (*digit - '0');
    out->number = (double)whole;
    return SB_OK;
}

static sb_status parse_scalar(sb_json_node *node, parser *p) {
    static const char *const WORDS[] = {"false", "true", "null"};
    char first = *p->at;
    if (first == '"') {
        node->type = SB_JSON_STRING;
        node->string = p->at + 1;
        return parse_string(p);
    }
    if ((first >= '0' && first <= '9') || first == '-' || first == '+' || first == '.') {
        node->type = SB_JSON_NUMBER;
        return parse_number(node, p);
    }
    for (size_t i = 0; i < SB_COUNT(WORDS); i++) {
        if (starts_with(p->at, WORDS[i])) {
            node->type = first == 'n' ? SB_JSON_NULL : SB_JSON_BOOLEAN;
            node->number = first == 't';
            p->at += strlen(WORDS[i]);
            return SB_OK;
        }
    }
    return misplaced(p);
}

/* Moves to the next token, and returns its first character. */
static char peek(parser *p) {
    char *at = p->at;
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    p->at = at;
    return *at;
}

static sb_status make_room(parser *p) {
    SB_TRY(sb_poll(p->error));
    if (p->count == SB_JSON_MOST_VALUES)
        return SB_FAIL(p->error, SB_TOO_LARGE, NULL, "too many JSON values; the limit is %d",
                       SB_JSON_MOST_VALUES);
    if (p->count < p->capacity)
        return SB_OK;
    /* A listed tensor has a value for every ten bytes or more, and a value takes at least two. */
    size_t wanted = sb_least(2 * p->capacity + p->length / 10, SB_JSON_MOST_VALUES);
    size_t capacity = sb_least((wanted / VALUES_PER_POLL + 1) * VALUES_PER_POLL, p->length + 1);
    SB_TRY(sb_expect_memory(capacity * sizeof *p->nodes + p->length, p->error));
    sb_json_node *nodes = sb_pages_realloc(p->nodes, capacity * sizeof *nodes);
    if (!nodes)
        return SB_FAIL_MEMORY(p->error);
    p->nodes = nodes;
    p->capacity = capacity;
    return SB_OK;
}

static sb_status parse_key(const char **out, parser *p) {
    if (peek(p) != '"')
        return misplaced(p);
    *out = p->at + 1;
    SB_TRY(parse_string(p));
    if (peek(p) != ':')
        return misplaced(p);
    p->at++;
    return SB_OK;
}

/* The nodes may move, so they go by their indices. */
// NOLINTNEXTLINE(misc-no-recursion): the nesting is limited
static sb_status parse_value(parser *p, const char *key, size_t depth) {
    if (p->count % VALUES_PER_POLL == 0)
        SB_TRY(make_room(p));
    size_t own = p->count++;
    p->nodes[own] = (sb_json_node){.key = key, .size = 1};
    char opening = peek(p);
    if (opening != '{' && opening != '[')
        return parse_scalar(&p->nodes[own], p);
    if (depth == DEEPEST)
        return complain(p, SB_TOO_LARGE, "nested too deeply; the limit is 64 levels");
    char closing = opening == '{' ? '}' : ']';
    size_t length = 0;
    p->at++;
    for (bool has_next = peek(p) != closing; has_next; length++) {
        size_t inner = p->count;
        const char *inner_key = NULL;
        if (opening == '{')
            SB_TRY(parse_key(&inner_key, p));
        SB_TRY(parse_value(p, inner_key, depth + 1));
        has_next = p->nodes[inner].has_next = peek(p) == ',';
        char *comma = p->at;
        p->at += has_next;
        if (has_next && peek(p) == closing) {
            p->at = comma;
            return invalid(p, "JSON allows no comma before a closing bracket; remove it");
        }
    }
    if (*p->at != closing)
        return misplaced(p);
    p->at++;
    p->nodes[own].type = opening == '{' ? SB_JSON_OBJECT : SB_JSON_ARRAY;
    p->nodes[own].length = length;
    p->nodes[own].size = (uint32_t)(p->count - own);
    return SB_OK;
}

static sb_status parse(parser *p) {
    enum { COPIED_PER_POLL = 1 << 20 };
    for (size_t done = 0; done < p->length; done += COPIED_PER_POLL) {
        memcpy(p->text + done, p->original + done, sb_least(p->length - done, COPIED_PER_POLL));
        SB_TRY(sb_poll(p->error));
    }
    const char *text = p->text;
    p->text[p->length] = '\0';
    if (sb_foreign_format(text, p->length))
        return SB_FAIL(p->error, SB_INVALID_JSON, NULL, "expected JSON, but this is %s",
                       sb_foreign_format(text, p->length));
    if (starts_with(text, "\xFF\xFE") || starts_with(text, "\xFE\xFF") || strlen(text) < p->length)
        return SB_FAIL(p->error, SB_INVALID_JSON, NULL,
                       "the layout is UTF-16, UTF-32 or binary; save it as JSON in UTF-8");
    if (!peek(p))
        return SB_FAIL(p->error, SB_INVALID_JSON, NULL,
                       "the layout is empty; expected JSON such as {\"tensors\": [...]}");
    SB_TRY(parse_value(p, p->text, 0));
    if (peek(p) == '}' || *p->at == ']')
        return invalid(p, "this bracket closes nothing");
    return *p->at ? misplaced(p) : SB_OK;
}

sb_status sb_json_parse(sb_json *out, const char *text, size_t length, sb_error *error) {
    static const char BYTE_ORDER_MARK[3] = {'\xEF', '\xBB', '\xBF'};
    *out = (sb_json){0};
    if (length >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0) {
        text += 3;
        length -= 3;
    }
    char *copy = sb_pages_realloc(NULL, length + 1);
    parser p = {text, copy, copy, length, .error = error};
    sb_status status = copy ? parse(&p) : SB_FAIL_MEMORY(error);
    if (status == SB_OK) {
        out->item = p.nodes;
        return SB_OK;
    }
    free(p.nodes);
    free(copy);
    return status;
}

void sb_json_free(sb_json *document) {
    if (document->item)
        free((void *)document->item->key);
    free((void *)document->item);
    document->item = NULL;
}
