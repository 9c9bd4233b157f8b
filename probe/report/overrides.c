/* A finding's remedies in the user's terms: patterns and initializers, which a layout takes as
   rules and a PyTorch model as overrides. */
#include "api/json/write.h"
#include "probe/report/diagnosis.h"
#include "support/names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_PATTERNS = 64, /* each is tried on every parameter */
    MOST_SHOWN = 8,
    MOST_STARS = 3,
};

/* With a star for each of its first few numbers, if `is_general`. What C's and Python's patterns
   would take for syntax becomes a question mark. */
static void write_pattern(sb_text *out, const char *name, bool is_general) {
    out->length = 0;
    sb_text_add(out, "");
    for (size_t stars = 0; *name; name++) {
        bool is_number = is_general && stars < MOST_STARS && isdigit((unsigned char)*name);
        sb_text_append(out, is_number ? "*" : strchr("*[]\\", *name) ? "?" : name, 1);
        stars += is_number;
        name += is_number ? strspn(name + 1, "0123456789") : 0;
    }
}

static bool matches(const char *pattern, const sb_parameter_use *use) {
    return fnmatch(pattern, sb_parameter_tensor(use->parameter), 0) == 0;
}

static bool is_same(const sb_remedy *a, const sb_remedy *b) {
    return a->name && b->name ? strcmp(a->name, b->name) == 0
                              : a->name == b->name && a->std == b->std;
}

/* Whether a pattern finds several tensors, and only those that have this one's remedy. */
static bool fits(const sb_diagnosis *d, const char *pattern, const sb_parameter_use *own) {
    size_t count = 0;
    for (const sb_parameter_use *use = d->uses; use < d->uses + d->use_count; use++) {
        if (!matches(pattern, use))
            continue;
        if (!use->has_remedy || !is_same(&use->remedy, &own->remedy))
            return false;
        count++;
    }
    return count > 1;
}

static sb_printable json_of(const sb_remedy *remedy) {
    sb_printable json;
    if (remedy->name)
        (void)snprintf(json.text, sizeof json.text, "\"%s\"", remedy->name);
    else
        (void)snprintf(json.text, sizeof json.text, "{\"type\": \"normal\", \"std\": %.3g}",
                       remedy->std);
    return json;
}

static void show_entry(sb_text *out, bool is_pytorch, const char *pattern, const char *init) {
    sb_text_add(out, out->length ? ", " : "");
    sb_text_add(out, is_pytorch ? "" : "{\"match\": ");
    sb_text_json_string(out, SB_SHOW(pattern));
    sb_text_format(out, is_pytorch ? ": %s" : ", \"init\": %s}", init);
}

/* Returns how many entries it wrote. */
static size_t write_entries(sb_text *out, sb_text *shown, sb_diagnosis *d) {
    sb_text pattern = {0};
    size_t count = 0;
    sb_parameter_use *end = d->uses + d->use_count;
    for (sb_parameter_use *use = d->uses; use < end && count < MOST_PATTERNS; use++) {
        if (!use->has_remedy)
            continue;
        write_pattern(&pattern, sb_parameter_tensor(use->parameter), true);
        if (!pattern.failed && !fits(d, pattern.data, use))
            write_pattern(&pattern, sb_parameter_tensor(use->parameter), false);
        if (pattern.failed)
            break;
        sb_put_json(out, pattern.data, json_of(&use->remedy).text);
        if (count++ < MOST_SHOWN)
            show_entry(shown, d->is_pytorch, pattern.data, json_of(&use->remedy).text);
        for (sb_parameter_use *other = use; other < end; other++)
            other->has_remedy = other->has_remedy && !matches(pattern.data, other);
    }
    out->failed |= pattern.failed || shown->failed;
    free(pattern.data);
    return count;
}

void sb_write_overrides(sb_text *out, sb_diagnosis *d) {
    sb_text shown = {0};
    sb_put_open(out, NULL, '{');
    size_t count = write_entries(out, &shown, d);
    sb_put_close(out, '}');
    if (count && !out->failed) {
        sb_text_add(&d->change, d->is_pytorch ? " Pass overrides={" : " Add to \"rules\": ");
        sb_text_add(&d->change, shown.data);
        sb_text_add(&d->change,
                    d->is_pytorch ? "} to seedbed.torch.build, or do the same with nn.init." : ".");
    }
    if (count > MOST_SHOWN)
        sb_text_format(&d->change, " The finding's \"overrides\" in the report has %zu more.",
                       count - MOST_SHOWN);
    for (size_t i = 0; i < d->use_count; i++)
        d->uses[i].has_remedy = false;
    free(shown.data);
}
