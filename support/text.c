#include "support/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Lengthens the text, and returns where the new bytes go, or NULL. */
static char *extend(sb_text *text, size_t length) {
    if (text->failed)
        return NULL;
    if (text->capacity - text->length <= length) {
        size_t capacity = 2 * text->capacity + length + 256;
        char *data = realloc(text->data, capacity);
        if (!data) {
            text->failed = true;
            return NULL;
        }
        text->data = data;
        text->capacity = capacity;
    }
    char *end = text->data + text->length;
    end[length] = '\0';
    text->length += length;
    return end;
}

void sb_text_append(sb_text *text, const void *bytes, size_t length) {
    char *end = extend(text, length);
    if (end && length)
        memcpy(end, bytes, length);
}

void sb_text_add(sb_text *text, const char *string) {
    sb_text_append(text, string, strlen(string));
}

void sb_text_repeat(sb_text *text, char c, size_t count) {
    char *end = extend(text, count);
    if (end)
        memset(end, c, count);
}

/* A large header is mostly integers, and printf would take most of its time. */
void sb_text_integer(sb_text *text, uint64_t value) {
    char digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + value % 10);
    while (value /= 10);
    sb_text_append(text, digits + first, sizeof digits - first);
}

void sb_text_integers(sb_text *text, const uint64_t *values, size_t count, const char *separator) {
    for (size_t i = 0; i < count; i++) {
        if (i)
            sb_text_add(text, separator);
        sb_text_integer(text, values[i]);
    }
}

void sb_text_json_escape(sb_text *text, const char *bytes, size_t length) {
    static const char LETTERS[] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                   ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
    char piece[512]; /* an escaped plan has a quote every few bytes, too many to append singly */
    size_t used = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)bytes[i];
        if (c >= ' ' && c != '"' && c != '\\') {
            piece[used++] = bytes[i];
        } else if (LETTERS[c]) {
            piece[used++] = '\\';
            piece[used++] = LETTERS[c];
        } else {
            used += (size_t)sprintf(piece + used, "\\u%04x", c);
        }
        if (used > sizeof piece - sizeof "\\u0000") {
            sb_text_append(text, piece, used);
            used = 0;
        }
    }
    sb_text_append(text, piece, used);
}

void sb_text_json_string(sb_text *text, const char *string) {
    sb_text_append(text, "\"", 1);
    sb_text_json_escape(text, string, strlen(string));
    sb_text_append(text, "\"", 1);
}

void sb_text_format(sb_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *formatted;
    int length = vasprintf(&formatted, format, arguments);
    va_end(arguments);
    if (length < 0) {
        text->failed = true;
        return;
    }
    sb_text_append(text, formatted, (size_t)length);
    free(formatted);
}

bool sb_text_skip(const char **cursor, const char *token) {
    *cursor += strspn(*cursor, " ");
    if (strncmp(*cursor, token, strlen(token)) != 0)
        return false;
    *cursor += strlen(token);
    return true;
}

bool sb_text_read_integer(uint64_t *out, const char **cursor) {
    const char *start = *cursor;
    bool overflowed = false;
    for (*out = 0; **cursor >= '0' && **cursor <= '9'; ++*cursor)
        overflowed |= __builtin_mul_overflow(*out, 10, out) ||
                      __builtin_add_overflow(*out, **cursor - '0', out);
    if (overflowed)
        *out = UINT64_MAX;
    return *cursor > start && !overflowed;
}

bool sb_text_to_integer(uint64_t *out, const char *string) {
    return sb_text_read_integer(out, &string) && *string == '\0';
}

/* RFC 3629, section 4: the second byte's range rules out overlong forms and surrogates. */
size_t sb_text_character_length(const char *bytes) {
    const unsigned char *b = (const unsigned char *)bytes;
    if (b[0] < 0x80)
        return 1;
    if (b[0] < 0xC2 || b[0] > 0xF4)
        return 0;
    if ((b[0] == 0xE0 && b[1] < 0xA0) || (b[0] == 0xED && b[1] > 0x9F) ||
        (b[0] == 0xF0 && b[1] < 0x90) || (b[0] == 0xF4 && b[1] > 0x8F))
        return 0;
    size_t length = 2 + (size_t)(b[0] >= 0xE0) + (size_t)(b[0] >= 0xF0);
    for (size_t i = 1; i < length; i++)
        if ((b[i] & 0xC0) != 0x80)
            return 0;
    return length;
}

static bool is_control(const char *character) {
    const unsigned char *b = (const unsigned char *)character;
    return b[0] < ' ' || b[0] == 0x7F || (b[0] == 0xC2 && b[1] < 0xA0);
}

bool sb_text_is_plain(const char *string) {
    for (size_t length; *string; string += length)
        if (!(length = sb_text_character_length(string)) || is_control(string))
            return false;
    return true;
}

/* A valid character's number if it reorders a line, breaks it or shows as nothing, and else 0. */
static uint32_t hidden_mark(const char *character, size_t length) {
    static const uint32_t RANGES[][2] = {{0xAD, 0xAD},     {0x61C, 0x61C},   {0x180E, 0x180E},
                                         {0x200B, 0x200F}, {0x2028, 0x202E}, {0x2060, 0x206F},
                                         {0xFEFF, 0xFEFF}, {0xFFF9, 0xFFFB}, {0xE0000, 0xE007F}};
    if (length < 2)
        return 0;
    uint32_t code = (unsigned char)*character & 0x7FU >> length;
    for (size_t i = 1; i < length; i++)
        code = code << 6 | ((unsigned char)character[i] & 0x3FU);
    for (size_t i = 0; i < sizeof RANGES / sizeof *RANGES; i++)
        if (code >= RANGES[i][0] && code <= RANGES[i][1])
            return code;
    return 0;
}

sb_printable sb_text_printable(const char *string) {
    sb_printable copy = {""};
    size_t used = 0;
    while (*string && used < sizeof copy.text - sizeof "\\U000e0000...") {
        if (*string >= ' ' && *string <= '~') {
            copy.text[used++] = *string++;
            continue;
        }
        size_t length = sb_text_character_length(string);
        uint32_t mark = hidden_mark(string, length);
        if (length == 0 || is_control(string)) {
            used += (size_t)sprintf(copy.text + used, "\\x%02x", (unsigned char)*string++);
        } else if (mark) {
            used += (size_t)sprintf(copy.text + used, mark >> 16 ? "\\U%08x" : "\\u%04x", mark);
            string += length;
        } else {
            memcpy(copy.text + used, string, length);
            used += length;
            string += length;
        }
    }
    if (*string)
        memcpy(copy.text + used, "...", sizeof "...");
    return copy;
}

sb_printable sb_text_shape(const uint64_t *shape, size_t rank) {
    sb_printable shown = {"["};
    size_t used = 1;
    for (size_t axis = 0;
         axis < rank && used + sizeof ", 18446744073709551615]" < sizeof shown.text; axis++)
        used += (size_t)sprintf(shown.text + used, "%s%" PRIu64, axis ? ", " : "", shape[axis]);
    shown.text[used] = ']';
    return shown;
}
