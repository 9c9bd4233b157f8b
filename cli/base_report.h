/* Telling the user what --base keeps. */
#ifndef SB_BASE_REPORT_H
#define SB_BASE_REPORT_H

#include "seedbed.h"

/* A line for each tensor, and the totals. They go to standard error, since the weights may go to
   standard output. */
void sb_base_report(const sb_base *base, const sb_plan *plan, const sb_checkpoint *checkpoint);

#endif
