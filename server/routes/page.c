#include "handlers.h"

sb_status sb_get_page(sb_response *response, sb_call *call, sb_error *error) {
    (void)response, (void)call;
    return SB_FAIL(error, SB_NOT_FOUND, NULL, "this route is not built yet");
}

sb_status sb_post_resolve(sb_response *response, sb_call *call, sb_error *error) {
    (void)response, (void)call;
    return SB_FAIL(error, SB_NOT_FOUND, NULL, "this route is not built yet");
}
