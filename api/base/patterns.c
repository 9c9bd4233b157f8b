/* Lists of names and shell patterns: reading those that users give, and writing one for them. */
#include "api/base/base.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

enum { LONGEST_SUGGESTION = 300 }; /* so that it fits an sb_error, after the rest of its message */

static bool fits(const char *pattern, const sb_entry *entry) {
    for (size_t i = 0; i < entry->alias_count; i++)
        if (fnmatch(pattern, entry->aliases[i], 0) == 0)
            return true;
    return fnmatch(pattern, entry->name, 0) == 0;
}

static void mark(sb_pairing *pairing, bool grows, bool appends) {
    *(grows ? &pairing->may_grow : &pairing->is_named) = true;
    pairing->appends |= appends;
}

/* Whether the text is, as a whole, a tensor's name or a pattern that fits one. */
static bool mark_item(sb_base *base, char *item, bool grows, bool is_pattern) {
    size_t entry = sb_base_find(base, item);
    char *suffix = strrchr(item, *SB_APPEND);
    bool appends = grows && entry == SB_NO_TENSOR && suffix && strcmp(suffix, SB_APPEND) == 0;
    if (appends) {
        *suffix = '\0';
        entry = sb_base_find(base, item);
    }
    bool is_name = entry != SB_NO_TENSOR;
    bool has_matched = is_name;
    if (is_name)
        mark(&base->pairings[entry], grows, appends);
    for (size_t i = 0; is_pattern && !is_name && i < base->plan->saved_count; i++) {
        if (fits(item, &base->plan->entries[i])) {
            mark(&base->pairings[i], grows, appends);
            has_matched = true;
        }
    }
    if (appends)
        *suffix = *SB_APPEND;
    return has_matched;
}

static sb_status refuse_pattern(const sb_plan *plan, const char *pattern, bool grows,
                                sb_error *error) {
    sb_error_set(error, SB_NOT_FOUND, NULL,
                 "%s: \"%s\" matches no tensor of the layout; it must fit a whole name, and * "
                 "stands for any text",
                 grows ? "--grow" : "--redraw", SB_SHOW(pattern));
    sb_names_suggest(error, (sb_names){plan->entries, plan->saved_count, sizeof(sb_entry)},
                     pattern);
    return SB_NOT_FOUND;
}

/* A name may hold a comma, so a whole line is tried as one first. */
static sb_status mark_line(sb_base *base, char *line, bool grows, sb_error *error) {
    if (mark_item(base, line, grows, false))
        return SB_OK;
    for (char *pattern; (pattern = strsep(&line, ","));) {
        pattern += strspn(pattern, " \t\r");
        for (char *end = strchr(pattern, '\0'); end > pattern && strchr(" \t\r", end[-1]);)
            *--end = '\0';
        if (*pattern && !mark_item(base, pattern, grows, true))
            return refuse_pattern(base->plan, pattern, grows, error);
    }
    return SB_OK;
}

sb_status sb_patterns_read(sb_base *base, const char *list, bool grows, sb_error *error) {
    char *rest = sb_arena_string(&base->arena, list);
    if (!rest)
        return SB_FAIL_MEMORY(error);
    if (mark_item(base, rest, grows, false))
        return SB_OK;
    if (!list[strspn(list, ", \t\r\n")])
        return refuse_pattern(base->plan, list, grows, error);
    for (char *line; (line = strsep(&rest, "\n"));)
        SB_TRY(mark_line(base, line, grows, error));
    return SB_OK;
}

/* A pattern for the first `length` bytes of a name, and any rest. It is safe inside quotes. */
static void write_pattern(sb_text *out, const char *name, size_t length, bool any_number) {
    bool is_printable = strcmp(SB_SHOW(name), name) == 0;
    out->length = 0;
    for (const char *c = name; c < name + length; c++) {
        size_t digits = c > name && c[-1] == '.' ? strspn(c, "0123456789") : 0;
        if (any_number && digits && c[digits] == '.') {
            sb_text_add(out, "*");
            c += digits - 1;
        } else if (strchr("*?[", *c)) {
            sb_text_format(out, "[%c]", *c);
        } else {
            bool is_safe = isascii(*c) ? isgraph(*c) && !strchr(",'\\", *c) : is_printable;
            sb_text_append(out, is_safe ? c : "?", 1);
        }
    }
    sb_text_add(out, name[length] ? "*" : "");
}

typedef enum role { FORBIDDEN, COVERED, WANTED } role;

static bool fits_forbidden(const char *pattern, const sb_plan *plan, const role *roles) {
    for (size_t i = 0; i < plan->saved_count; i++)
        if (roles[i] == FORBIDDEN && fits(pattern, &plan->entries[i]))
            return true;
    return false;
}

/* The widest pattern for a name that fits no forbidden tensor: its outermost module, in every layer
   if that can be. */
static bool find_pattern(sb_text *out, const char *name, const sb_base *base, const role *roles) {
    for (size_t length = 0; name[length] && length < LONGEST_SUGGESTION;) {
        length += strcspn(name + length, ".");
        length += name[length] == '.';
        for (int any_number = 1; any_number >= 0; any_number--) {
            write_pattern(out, name, length, any_number);
            if (out->failed)
                return false;
            /* One that is also a tensor's name would be taken for that alone. */
            bool is_taken =
                strpbrk(out->data, "*?[") && sb_base_find(base, out->data) != SB_NO_TENSOR;
            if (!is_taken && !fits_forbidden(out->data, base->plan, roles))
                return true;
        }
    }
    return false;
}

/* Returns whether the list names all that are wanted. */
static bool cover(sb_text *list, const sb_base *base, role *roles) {
    const sb_plan *plan = base->plan;
    sb_text pattern = {0};
    size_t next = 0;
    for (; next < plan->saved_count; next++) {
        if (roles[next] != WANTED)
            continue;
        if (!find_pattern(&pattern, plan->entries[next].name, base, roles) ||
            list->length + pattern.length >= LONGEST_SUGGESTION)
            break;
        sb_text_format(list, "%s%s", list->length ? "," : "", pattern.data);
        for (size_t i = next; i < plan->saved_count; i++)
            if (roles[i] == WANTED && fits(pattern.data, &plan->entries[i]))
                roles[i] = COVERED;
    }
    free(pattern.data);
    return next == plan->saved_count;
}

void sb_patterns_suggest(sb_error *error, const sb_base *base, const char *redraw,
                         bool (*wanted)(const sb_base *, size_t entry)) {
    const sb_plan *plan = base->plan;
    role *roles = calloc(plan->saved_count, sizeof *roles);
    for (size_t i = 0; roles && i < plan->saved_count; i++)
        roles[i] = wanted(base, i) ? WANTED : base->pairings[i].is_named ? COVERED : FORBIDDEN;
    bool can_repeat = !redraw || (strlen(redraw) < LONGEST_SUGGESTION / 2 &&
                                  !strchr(redraw, '\'') && strcmp(SB_SHOW(redraw), redraw) == 0);
    sb_text list = {0};
    sb_text_add(&list, redraw && can_repeat ? redraw : "");
    bool is_all = roles && cover(&list, base, roles);
    if (list.failed || list.length == 0)
        sb_error_add(error, "name them with --redraw");
    else
        sb_error_add(error, "%s --redraw '%s'%s", can_repeat ? "give" : "add to", list.data,
                     is_all ? "" : ", and more that the next run will name");
    free(list.data);
    free(roles);
}
