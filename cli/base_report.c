/* Telling the user what --base keeps. */
#include "api/plan/plan.h"
#include "cli/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void report_kept(sb_text *out, const char *name, const sb_base_info *info,
                        const sb_stored_info *source) {
    sb_text_format(out, "kept    %s", SB_SHOW(name));
    if (strcmp(name, source->name) != 0)
        sb_text_format(out, "  (%s %s in the base)", info->is_copy ? "a copy of" : "as",
                       SB_SHOW(source->name));
    if (info->is_grown)
        sb_text_format(out, "  (grown from %s)", SB_SHOW_SHAPE(source->shape, source->rank));
    if (info->is_converted)
        sb_text_format(out, "  (%s from %s)", info->is_rounded ? "rounded" : "widened",
                       source->dtype);
    sb_text_add(out, "\n");
}

/* What is most likely a mistake comes last, where it stays on the screen. */
void sb_base_report(const sb_base *base, const sb_plan *plan, const sb_checkpoint *checkpoint) {
    sb_text *out = &(sb_text){0}; /* standard error has no buffer */
    size_t count = sb_plan_describe(plan).tensor_count;
    size_t kept = 0;
    size_t rounded = 0;
    size_t unused = 0;
    for (size_t i = 0; i < count; i++) {
        sb_base_info info = sb_base_describe(base, i);
        if (info.is_kept) {
            sb_stored_info source = sb_stored_describe(checkpoint, info.source);
            report_kept(out, plan->entries[i].name, &info, &source);
        }
        kept += info.is_kept;
        rounded += info.is_rounded;
    }
    size_t stored_count = sb_checkpoint_describe(checkpoint).tensor_count;
    for (size_t i = 0; i < stored_count; i++) {
        if (!sb_base_uses(base, i)) {
            sb_text_format(out, "unused  %s\n", SB_SHOW(sb_stored_describe(checkpoint, i).name));
            unused++;
        }
    }
    for (size_t i = 0; i < count; i++) {
        sb_base_info info = sb_base_describe(base, i);
        if (!info.is_kept)
            sb_text_format(out, "drawn   %s  (%s)\n", SB_SHOW(plan->entries[i].name),
                           info.source == SB_NO_TENSOR ? "new" : "by --redraw");
    }
    sb_text_format(out, "%zu kept", kept);
    if (rounded)
        sb_text_format(out, " (%zu rounded)", rounded);
    sb_text_format(out, ", %zu drawn, %zu of the base's unused\n", count - kept, unused);
    (void)fputs(out->data ? out->data : "", stderr);
    free(out->data);
}
