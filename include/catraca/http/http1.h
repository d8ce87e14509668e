/* HTTP/1.1 and 1.0 on the wire (RFC 9112): strict, incremental, and with no allocation but in the arena of
 * the headers. Whatever two parsers might frame differently is refused. */
#pragma once

#include "catraca/base/buffer.h"
#include "catraca/http/message.h"

#define HTTP1_STATUS_PREFIX "HTTP/1.1 " /* how every response that we write begins */

enum http1_progress { HTTP1_MORE, HTTP1_DONE, HTTP1_MALFORMED, HTTP1_TOO_LARGE };

/* Looks for the blank line that ends a head. `scanned` starts at 0 and spares a second look at the same
 * bytes; on HTTP1_DONE it is the head's length. */
enum http1_progress http1_find_head(slice input, size_t *scanned);

/* Both fill a message that is zeroed but for its headers' arena, with slices of `head`, and remove hop-by-hop
 * headers. The first returns 0, or the status to refuse the request with. */
MUST_USE int http1_parse_request(slice head, struct http_request *request);
MUST_USE bool http1_parse_response(slice head, struct http_response *response);

enum http1_body_state {
    HTTP1_BODY_DONE,
    HTTP1_BODY_COUNTED,
    HTTP1_BODY_UNTIL_CLOSE,
    HTTP1_BODY_CHUNK_SIZE,
    HTTP1_BODY_CHUNK_DATA,
    HTTP1_BODY_CHUNK_END,
    HTTP1_BODY_TRAILERS,
};

struct http1_body {
    enum http1_body_state state;
    int64_t remaining; /* of the counted body, or of the chunk */
    size_t scanned;
};

struct http1_body http1_request_body(const struct http_request *request);
struct http1_body http1_response_body(const struct http_response *response, slice request_method);

/* Takes at most one `piece` of the body, with its framing, from the front of `input`. HTTP1_MORE with an
 * empty piece means that what is left of the input is not enough. Trailers are copied to their arena. */
enum http1_progress http1_read_body(struct http1_body *body, slice *input, slice *piece,
                                    struct http_headers *trailers);

/* The same, but it takes all the pieces that are there, and makes them one by moving them over their framing.
 * So `input` must be writable. After a fault, `piece` has what came before it. */
enum http1_progress http1_join_body(struct http1_body *body, slice *input, slice *piece,
                                    struct http_headers *trailers);

/* Both write the framing headers themselves, from the message's members, whatever its list holds. */
void http1_write_request(struct buffer *out, const struct http_request *request, slice host);
void http1_write_response(struct buffer *out, const struct http_response *response, int client_version);

/* Writes what goes before and after a piece of a chunked body, which may be empty. After the `last`, that
 * includes the body's end, with `trailers` unless they are NULL. */
void http1_frame_chunk(struct buffer *before, struct buffer *after, size_t length, bool last,
                       const struct http_headers *trailers);
