/* One HTTP request to an upstream, streamed both ways.
 * A failed connect moves on to the next upstream. A pooled connection that turns out to be dead costs an
 * idempotent request nothing; any other request is never sent twice. The owner keeps the time for silences.
 */
#pragma once

#include "catraca/http/http1.h"
#include "catraca/upstream/pool.h"

struct upstream_call;

/* They come from the loop. The call is over with the `last` piece, or with `failed`. */
struct upstream_handler {
    /* Optional: a 1xx other than 101. The response lasts for the callback. */
    void (*interim)(struct upstream_call *call, struct http_response *response);

    /* `call->response` is set. After a 101 both bodies are raw bytes, until each side ends. */
    void (*head)(struct upstream_call *call);

    /* With `last`, `call->trailers` is set. */
    void (*body)(struct upstream_call *call, slice piece, bool last);

    /* Optional: the call is no longer congested. */
    void (*writable)(struct upstream_call *call);

    /* `status` is what a gateway would answer: 502, 503 or 504. */
    void (*failed)(struct upstream_call *call, int status, const char *reason);
};

/* Embed it, zeroed, and set the first four members. It, the request and the request's arena, where the
 * response goes, must last until the end of the turn in which the call is over. */
struct upstream_call {
    const struct upstream_handler *handler;
    struct balancer *balancer;
    const struct http_request *request;
    int64_t connect_timeout;

    struct http_response response;
    struct http_headers trailers;
    bool sent; /* some of the request may have reached an upstream */

    struct member *member;
    struct connection *connection;
    bool *tried;               /* for each member, once a connect has failed */
    struct shortage *shortage; /* while there is no file descriptor to connect with */
    struct buffer kept;        /* the body so far, while it cannot be sent or may have to be sent again */
    struct http1_body body;
    size_t scanned;
    int64_t body_sent;
    bool connected, reused, heard, paused, request_done, reusable;
};

/* False when memory is out. */
MUST_USE bool upstream_call_start(struct upstream_call *call);

/* More of the request's body, at any time. `trailers` may be NULL. False, and nothing sent, when the body
 * does not have the length that the head promised. */
MUST_USE bool upstream_call_send(struct upstream_call *call, slice piece, bool last,
                                 const struct http_headers *trailers);

/* Whether the owner should hold back the body until `writable`. */
bool upstream_call_is_congested(const struct upstream_call *call);

/* Stops or restarts reading the answer. What was already read still comes. */
void upstream_call_pause(struct upstream_call *call, bool paused);

/* For an owner whose patience has run out: returns how much longer to wait, because the call is still
 * connecting or the upstream is still taking the body; or 0, and counts the silence against the upstream. */
int64_t upstream_call_overdue(struct upstream_call *call, int64_t patience);

/* No callback follows. Harmless on a call that is over, or was never started. */
void upstream_call_cancel(struct upstream_call *call);
