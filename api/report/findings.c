#include "report.h"

sb_status sb_report_judge(sb_report *report, sb_error *error) {
    (void)report, (void)error;
    return SB_OK;
}
