/* A probe's report for people: a line for each layer, with bars in a terminal, and the findings. */
#ifndef SB_REPORT_TABLE_H
#define SB_REPORT_TABLE_H

#include "seedbed_probe.h"

sb_status sb_report_print(const sb_report_info *report, sb_error *error);

#endif
