#include "server/hub/names.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_PART = 96, EDITION_DIGITS = 24 };

static bool is_part(const char *start, const char *end) {
    return end > start && end - start <= LONGEST_PART &&
           start + strspn(start, SB_NAME_CHARACTERS) == end && !strchr("-.", *start) &&
           !strchr("-.", end[-1]);
}

/* The rule of huggingface_hub's validate_repo_id, with the owner required. */
sb_status sb_model_check_name(const char *name, sb_error *error) {
    const char *slash = strchr(name, '/');
    if (slash && is_part(name, slash) && is_part(slash + 1, strchr(slash, '\0')) &&
        !strstr(name, "--") && !strstr(name, "..") && fnmatch("*.git", name, 0) != 0)
        return SB_OK;
    return SB_FAIL(
        error, SB_INVALID_ARGUMENT, SB_FIELD(NULL, "name"),
        "expected OWNER/NAME, such as lab/gpt2, got \"%s\"; each has up to %d letters, "
        "digits and \"_\", with \"-\" or \".\" only inside and not doubled, and the Hub's "
        "clients refuse the ending \".git\"",
        SB_SHOW(name), LONGEST_PART);
}

sb_revision sb_revision_read(const char *text) {
    static const char SEED[] = "seed-";
    sb_revision revision = {.has_seed = strcmp(text, "main") != 0};
    if (!revision.has_seed || (strncmp(text, SEED, strlen(SEED)) == 0 &&
                               sb_text_to_integer(&revision.seed, text + strlen(SEED))))
        return revision;
    if (strspn(text, "0123456789abcdef") != SB_COMMIT_SIZE - 1 || text[SB_COMMIT_SIZE - 1])
        return (sb_revision){.edition = "none"};
    memcpy(revision.edition, text, EDITION_DIGITS);
    revision.seed = strtoull(text + EDITION_DIGITS, NULL, 16);
    return revision;
}

void sb_commit_write(char out[SB_COMMIT_SIZE], const char *edition, uint64_t seed) {
    (void)snprintf(out, SB_COMMIT_SIZE, "%.*s%016" PRIx64, EDITION_DIGITS, edition, seed);
}
