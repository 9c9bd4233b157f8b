/* A parsed document is one array of its values, each followed by those inside it. */
#ifndef SB_JSON_NODE_H
#define SB_JSON_NODE_H

#include "api/json/json.h"

struct sb_json_node {
    const char *key; /* in an object. The root has the text here, in which all strings lie */
    union {
        double number; /* 0 or 1 for a boolean */
        const char *string;
        size_t length; /* of an array or an object */
    };
    uint32_t size; /* in nodes, with itself */
    uint8_t type;  /* an sb_json_type */
    bool has_next;
    bool is_digits; /* a number without a sign, a fraction or an exponent */
};

#endif
