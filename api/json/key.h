/* Objects whose keys are data. */
#ifndef SB_KEY_H
#define SB_KEY_H

#include "json.h"

/* A member that SB_JSON_EACH found in an object, with its key in `path.key`. */
sb_json sb_json_named(const sb_json *member);

#endif
