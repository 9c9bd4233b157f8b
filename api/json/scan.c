#include "api/json/scan.h"

#include "support/error.h"

#include <string.h>

const char *sb_foreign_format(const char *start, size_t length) {
    static const struct {
        const char *start, *what;
    } FORMATS[] = {
        {"version h", "a Git LFS pointer, whose content was not fetched"},
        {"PK\3\4", "a zip archive, such as torch.save writes"},
        {"\x80\2", "a pickle, such as torch.save once wrote"},
        {"GGUF", "a GGUF file"},
        {"\x89HDF", "an HDF5 file"},
        {"\x93NUMPY", "a NumPy array"},
        {"\x1F\x8B", "compressed with gzip, and must be unpacked first"},
        {"\x28\xB5\x2F\xFD", "compressed with zstd, and must be unpacked first"},
        {"\3757zXZ", "compressed with xz, and must be unpacked first"},
        {"BZh", "compressed with bzip2, and must be unpacked first"},
        {"--------", "a form, as curl -F sends; use curl --data-binary"},
    };
    /* First, since a header's length can look like any of the others. */
    if (length > 8 && memcmp(start + 4, "\0\0\0\0{", 5) == 0)
        return "a safetensors file, which holds weights";
    for (size_t i = 0; i < SB_COUNT(FORMATS); i++)
        if (length >= strlen(FORMATS[i].start) &&
            !memcmp(start, FORMATS[i].start, strlen(FORMATS[i].start)))
            return FORMATS[i].what;
    return NULL;
}

sb_json_span sb_json_next_token(const char *at) {
    const char *start = at + strspn(at, " \t\r\n");
    if (*start != '"') {
        size_t length = strcspn(start, "{}[]:,\" \t\r\n");
        return (sb_json_span){start, start + (length ? length : *start != '\0')};
    }
    for (at = start + 1; *(at += strcspn(at, "\"\\")) == '\\';)
        at += at[1] ? 2 : 1;
    return (sb_json_span){start, at + (*at != '\0')};
}

/* An array or an object is taken whole. */
static sb_json_span next_value(const char *at) {
    sb_json_span first = sb_json_next_token(at);
    long depth = 0;
    for (sb_json_span token = first;; token = sb_json_next_token(token.end)) {
        char c = *token.start;
        depth += (c == '{' || c == '[') - (c == '}' || c == ']');
        if (depth <= 0 || !c)
            return (sb_json_span){first.start, token.end};
    }
}

bool sb_json_next_member(sb_json_pair *out, const char *at) {
    out->key = sb_json_next_token(at);
    if (*out->key.start == ',')
        out->key = sb_json_next_token(out->key.end);
    if (*out->key.start != '"')
        return false;
    sb_json_span colon = sb_json_next_token(out->key.end);
    out->value = next_value(colon.end);
    return *colon.start == ':';
}
