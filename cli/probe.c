#include "command.h"

sb_status sb_print_probe(const sb_arguments *arguments, sb_error *error) {
    (void)arguments;
    return SB_FAIL(error, SB_NOT_FOUND, NULL, "this command is not built yet");
}

sb_status sb_print_calibrated(const sb_arguments *arguments, sb_error *error) {
    (void)arguments;
    return SB_FAIL(error, SB_NOT_FOUND, NULL, "this command is not built yet");
}
