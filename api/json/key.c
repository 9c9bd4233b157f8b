#include "key.h"

#include <cJSON.h>

sb_json sb_json_named(const sb_json *member) {
    return (sb_json){member->item, {member->path.parent, member->item->string, 0}};
}
