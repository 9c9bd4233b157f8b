#include "api/json/write.h"

#include "support/threads.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A header is millions of short pieces, so these two write in place while there is room. */
static void add(sb_text *text, char c) {
    if (text->capacity - text->length <= 1) {
        sb_text_append(text, &c, 1);
        return;
    }
    char *end = text->data + text->length++;
    end[0] = c;
    end[1] = '\0';
}

static void add_quoted(sb_text *text, const char *string) {
    enum { SHORT = 256, PIECE = 64 << 10 }; /* a header holds a whole plan in one string */
    add(text, '"');
    if (text->capacity - text->length > SHORT) {
        char *end = text->data + text->length;
        size_t count = 0;
        for (char c;
             count < SHORT && (signed char)(c = string[count]) >= ' ' && c != '"' && c != '\\';)
            end[count++] = c;
        end[count] = '\0';
        text->length += count;
        string += count;
    }
    for (size_t length; *string; string += length) {
        length = strnlen(string, PIECE);
        sb_text_json_escape(text, string, length);
        if (length == PIECE)
            (void)sb_poll(NULL);
    }
    add(text, '"');
}

static void separate(sb_text *text) {
    int last = text->length ? text->data[text->length - 1] : '\n';
    if (last != '{' && last != '[' && last != ':' && last != ',' && last != '\n')
        add(text, ',');
}

static void start_value(sb_text *text, const char *key) {
    separate(text);
    if (key) {
        add_quoted(text, key);
        add(text, ':');
    }
}

void sb_put_open(sb_text *text, const char *key, char bracket) {
    start_value(text, key);
    add(text, bracket);
}

void sb_put_close(sb_text *text, char bracket) { add(text, bracket); }

void sb_put_line(sb_text *text) {
    separate(text);
    add(text, '\n');
}

void sb_put_json(sb_text *text, const char *key, const char *json) {
    start_value(text, key);
    sb_text_add(text, json);
}

void sb_put_string(sb_text *text, const char *key, const char *value) {
    start_value(text, key);
    if (value)
        add_quoted(text, value);
    else
        sb_text_add(text, "null");
}

void sb_put_bool(sb_text *text, const char *key, bool value) {
    sb_put_json(text, key, value ? "true" : "false");
}

void sb_put_integer(sb_text *text, const char *key, uint64_t value) {
    start_value(text, key);
    sb_text_integer(text, value);
}

void sb_put_integers(sb_text *text, const char *key, const uint64_t *values, size_t count) {
    sb_put_open(text, key, '[');
    sb_text_integers(text, values, count, ",");
    add(text, ']');
}

void sb_put_decimal(sb_text *text, const char *key, uint64_t value) {
    sb_put_open(text, key, '"');
    sb_text_integer(text, value);
    add(text, '"');
}

/* A model has few distinct parameters, and finding the digits is most of writing a plan. */
static const char *digits_of(double value) {
    static _Thread_local struct {
        double value;
        char digits[32];
    } recent[64];
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    size_t slot = bits * 0x9E3779B97F4A7C15 >> 58;
    for (int precision = 15; recent[slot].value != value; precision++) {
        (void)snprintf(recent[slot].digits, sizeof recent->digits, "%.*g", precision, value);
        recent[slot].value = strtod(recent[slot].digits, NULL);
    }
    return recent[slot].digits;
}

void sb_put_real(sb_text *text, const char *key, double value) {
    if (value == 0)
        sb_put_json(text, key, signbit(value) ? "-0.0" : "0");
    else
        sb_put_json(text, key, isfinite(value) ? digits_of(value) : "null");
}

void sb_put_rounded(sb_text *text, const char *key, double value, int digits) {
    char number[32] = "null";
    if (isfinite(value))
        (void)snprintf(number, sizeof number, "%.*g", digits, value);
    sb_put_json(text, key, number);
}
