#include "command.h"

sb_status sb_publish(const sb_arguments *arguments, sb_error *error) {
    (void)arguments;
    return SB_FAIL(error, SB_NOT_FOUND, NULL, "this command is not built yet");
}
