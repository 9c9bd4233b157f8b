#include "server/limits/admission.h"

#include <stdio.h>
#include <string.h>

/* Whether a claim in the list has this one's key, which is not in it. */
static bool shares_a_job(const sb_claim *claim, const sb_admission *admission) {
    const sb_claim *other = *claim->key ? LIST_FIRST(&admission->claims) : NULL;
    while (other && strcmp(other->key, claim->key) != 0)
        other = LIST_NEXT(other, link);
    return other;
}

sb_status sb_claim_job(sb_claim *claim, sb_admission *admission, const char *key, sb_error *error) {
    if (claim->is_job)
        return SB_OK;
    (void)snprintf(claim->key, sizeof claim->key, "%s", key ? key : "");
    pthread_mutex_lock(&admission->lock);
    unsigned count = admission->job_count + !shares_a_job(claim, admission);
    claim->is_job = count <= admission->most_jobs;
    if (claim->is_job) {
        admission->job_count = count;
        LIST_INSERT_HEAD(&admission->claims, claim, link);
    }
    pthread_mutex_unlock(&admission->lock);
    return claim->is_job ? SB_OK : sb_admission_refuse(admission, error);
}

sb_status sb_admission_refuse(const sb_admission *admission, sb_error *error) {
    return SB_FAIL(error, SB_BUSY, NULL,
                   "the daemon has as much slow work as it takes (--max-jobs is %u); try again "
                   "shortly",
                   admission->most_jobs);
}

/* A parse learns its size as it goes. One may pass the limit, or two that had half each would wait
   for each other. */
bool sb_claim_memory(sb_claim *claim, sb_admission *admission, sb_budget budget, uint64_t bytes) {
    if (bytes <= claim->bytes[budget])
        return true;
    pthread_mutex_lock(&admission->lock);
    uint64_t total = admission->bytes[budget] + bytes - claim->bytes[budget];
    bool has_room = total <= admission->most_bytes[budget];
    if (!has_room && budget == SB_PARSE_MEMORY && !admission->overdrawn)
        admission->overdrawn = claim;
    has_room |= budget == SB_PARSE_MEMORY && admission->overdrawn == claim;
    if (has_room) {
        admission->bytes[budget] = total;
        claim->bytes[budget] = bytes;
    }
    pthread_mutex_unlock(&admission->lock);
    return has_room;
}

void sb_claim_release(sb_claim *claim, sb_admission *admission) {
    if (!claim->is_job)
        return;
    pthread_mutex_lock(&admission->lock);
    for (sb_budget budget = 0; budget < SB_BUDGET_COUNT; budget++)
        admission->bytes[budget] -= claim->bytes[budget];
    if (admission->overdrawn == claim)
        admission->overdrawn = NULL;
    LIST_REMOVE(claim, link);
    admission->job_count -= !shares_a_job(claim, admission);
    pthread_mutex_unlock(&admission->lock);
    *claim = (sb_claim){0};
}
