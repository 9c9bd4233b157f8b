/* Requests and responses, as the routes see them. */
#ifndef SB_MESSAGE_H
#define SB_MESSAGE_H

#include "support/error.h"

enum { SB_MOST_ARGUMENTS = 16 };

/* Both still have their percent escapes. `value` is NULL if there was no "=". */
typedef struct sb_argument {
    const char *name, *value;
} sb_argument;

/* The lines of a header that is a list are joined. Of any other header, the first is kept. */
typedef struct sb_header {
    const char *value;
    unsigned count;
    sb_text joined; /* holds the value if there were several lines */
} sb_header;

typedef enum sb_header_name {
    SB_HOST,
    SB_AUTHORIZATION,
    SB_ORIGIN,
    SB_CONTENT_LENGTH,
    SB_CONTENT_TYPE,
    SB_CONTENT_ENCODING,
    SB_TRANSFER_ENCODING,
    SB_PREFER,
    SB_RANGE,
    SB_IF_RANGE,
    SB_IF_MATCH,
    SB_IF_NONE_MATCH,
    SB_USER_AGENT,
    SB_FORWARDED_PREFIX,
    SB_HEADER_NAME_COUNT
} sb_header_name;

typedef struct sb_request {
    const char *method;
    const char *path; /* with its percent escapes */
    bool needs_host;  /* HTTP/1.0 does not */
    /* A target such as http://host/path has an authority, which takes the place of Host. */
    bool has_authority;
    char authority[264]; /* empty if it is too long */
    sb_header headers[SB_HEADER_NAME_COUNT];
    sb_argument arguments[SB_MOST_ARGUMENTS]; /* enough to hold an unknown or repeated one */
    size_t argument_count;
    sb_text body;
    sb_cancel client_gone;
} sb_request;

void sb_request_clear(sb_request *request);

/* A body that is made as it is sent. Its maker puts this at the start of a struct of its own. */
typedef struct sb_stream {
    size_t block_bytes;
    /* Makes the next `length` bytes: a whole block, or the rest. False cuts the connection. */
    bool (*read)(struct sb_stream *stream, char *out, size_t length);
    void (*close)(struct sb_stream *stream);
    const struct sb_http *http; /* these three are set when it is sent */
    struct MHD_Connection *connection;
    uint64_t length;
} sb_stream;

typedef struct sb_problem {
    const char *code; /* NULL if there is no problem */
    sb_printable detail;
} sb_problem;

/* Start with SB_RESPONSE. The body is `stream`, or else `text`, and whoever takes
   one of them clears it. */
typedef struct sb_response {
    unsigned status;
    sb_text headers; /* each one's name and then its value, both ending in a NUL */
    sb_stream *stream;
    uint64_t byte_offset, length; /* of the stream */
    sb_text text;
    sb_problem problem; /* for the log */
} sb_response;

#define SB_RESPONSE                                                                                \
    { .status = 200 }

/* Text from a user must be made printable or encoded first. */
__attribute__((format(printf, 3, 4))) void
sb_response_header(sb_response *response, const char *name, const char *format, ...);

/* Marks the text as JSON. */
void sb_response_json(sb_response *response, unsigned status);

/* The same, and opens an object in the text, which it returns. sb_response_end closes it. */
sb_text *sb_response_object(sb_response *response, unsigned status);
void sb_response_end(sb_response *response);

/* Replaces the whole response with an RFC 9457 problem. `code` is a literal. */
void sb_response_problem(sb_response *response, unsigned status, const char *code,
                         const char *detail, const char *pointer);

/* The same for a request that may succeed later: 429, with Retry-After. */
void sb_response_busy(sb_response *response, const char *detail);

/* The same once the daemon has been asked to stop. */
void sb_response_draining(sb_response *response, unsigned status);

/* The same for a failed call. */
void sb_response_failure(sb_response *response, const sb_error *error);

void sb_response_clear(sb_response *response);

/* Sets the response's status, headers, byte_offset and length for a file with this id. Returns
   false if the response is a problem instead. A 304 is given the whole file's length, as its
   Content-Length must be; the HTTP library leaves the body out. The file is offered as `filename`,
   which needs no escapes, or under the URL's own name if that is NULL. */
bool sb_range_select(sb_response *response, const sb_request *request, const char *id,
                     const char *filename, uint64_t size);

/* Replaces percent escapes, in place. False for an encoded NUL. */
bool sb_http_decode(char *text);

#endif
