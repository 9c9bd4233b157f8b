/* Which bytes of a file to send: preconditions and Range, as RFC 9110 orders them. */
#include "server/http/message.h"
#include "support/inline.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

static bool is_tag(const char *tag, size_t length, const char *id) {
    return length == strlen(id) + 2 && tag[0] == '"' && strncmp(tag + 1, id, length - 2) == 0 &&
           tag[length - 1] == '"';
}

static bool lists_tag(const char *list, const char *id, bool weak_counts) {
    static const char SEPARATORS[] = ", \t";
    for (size_t length; *(list += strspn(list, SEPARATORS)); list += length) {
        if (weak_counts && strncmp(list, "W/", 2) == 0)
            list += 2;
        length = strcspn(list, SEPARATORS);
        if ((length == 1 && *list == '*') || is_tag(list, length, id))
            return true;
    }
    return false;
}

typedef enum verdict { WHOLE, PARTIAL, MALFORMED, UNSATISFIABLE } verdict;

/* An overflow leaves UINT64_MAX, which is past the end of any file. */
static bool read_position(uint64_t *out, const char **at) {
    const char *start = *at;
    sb_text_read_integer(out, at);
    return *at > start;
}

/* Several ranges count as malformed: ignoring the header could send terabytes. */
static verdict parse_range(uint64_t *start, uint64_t *end, const char *at, uint64_t size) {
    static const char UNIT[] = "bytes=";
    if (strncasecmp(at, UNIT, strlen(UNIT)) != 0)
        return WHOLE;
    at += strlen(UNIT);
    at += strspn(at, " \t");
    uint64_t first;
    uint64_t last;
    bool has_first = read_position(&first, &at);
    if (*at++ != '-')
        return MALFORMED;
    bool has_last = read_position(&last, &at);
    if (at[strspn(at, " \t")] || !(has_first || has_last) || (has_last && last < first))
        return MALFORMED;
    *start = has_first ? first : size - sb_least(last, size);
    *end = has_first && has_last && last < size ? last + 1 : size;
    return *start < *end ? PARTIAL : UNSATISFIABLE;
}

static const char *range_to_honour(const sb_request *request, const char *id) {
    const char *condition = request->headers[SB_IF_RANGE].value;
    bool holds = !condition || is_tag(condition, strcspn(condition, " \t"), id);
    return holds && strcmp(request->method, "GET") == 0 ? request->headers[SB_RANGE].value : NULL;
}

bool sb_range_select(sb_response *response, const sb_request *request, const char *id,
                     const char *filename, uint64_t size) {
    bool is_read = strcmp(request->method, "POST") != 0;
    const char *if_match = request->headers[SB_IF_MATCH].value;
    const char *if_none_match = request->headers[SB_IF_NONE_MATCH].value;
    if (is_read && if_match && !lists_tag(if_match, id, false)) {
        sb_response_problem(response, 412, "precondition_failed",
                            "If-Match does not list this file's ETag", "");
        return false;
    }
    bool unchanged = is_read && if_none_match && lists_tag(if_none_match, id, true);
    const char *range = unchanged ? NULL : range_to_honour(request, id);
    uint64_t start = 0;
    uint64_t end = size;
    verdict asked = range ? parse_range(&start, &end, range, size) : WHOLE;
    if (asked == MALFORMED || asked == UNSATISFIABLE) {
        sb_response_problem(
            response, 416, "invalid_range",
            asked == MALFORMED
                ? "Range: expected one range, as bytes=0-99, bytes=100- or bytes=-100"
                : "Range: no byte of it is in the file; Content-Range has the size",
            "");
        sb_response_header(response, "Content-Range", "bytes */%" PRIu64, size);
        return false;
    }

    response->byte_offset = start;
    response->length = end - start;
    sb_response_header(response, "ETag", "\"%s\"", id);
    if (unchanged) {
        response->status = 304;
        return true;
    }
    sb_response_header(response, "Content-Type", "application/octet-stream");
    if (filename)
        sb_response_header(response, "Content-Disposition", "attachment; filename=\"%s\"",
                           filename);
    else
        sb_response_header(response, "Content-Disposition", "attachment");
    sb_response_header(response, "X-Accel-Buffering", "no"); /* or nginx spools it all to disk */
    if (is_read)
        sb_response_header(response, "Accept-Ranges", "bytes");
    if (asked == PARTIAL) {
        response->status = 206;
        sb_response_header(response, "Content-Range", "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
                           start, end - 1, size);
    }
    return true;
}
