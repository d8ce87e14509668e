/* What the gateway says for itself: quota headers on any answer, and whole replies.
 * Everything made here lives in the arena of the headers that it is added to. */
#pragma once

#include "catraca/policy/decision.h"

struct reply_context {
    struct facts *facts;             /* NULL for a request that could not be parsed */
    const struct decision *decision; /* judged; NULL when no limit was consulted */
    slice request_id;
};

/* Adds the quota headers to an upstream's answer, replacing those that they must. Check `headers->failed`. */
void reply_add_quota_headers(const struct reply_context *context, struct http_headers *headers);

/* Fills `response` (zeroed, but for its headers' arena) and `body`: status, Content-Type, the reply's own
 * headers, quota headers, and Retry-After where it is due. `status` is that of the occasion, and `reason` a
 * word such as `bad_request`. A preflight gets a 204 instead, so that its browser sends the real request and
 * can read what happens to that. False when memory is out. */
MUST_USE bool reply_render(const struct reply *reply, int status, slice reason,
                           const struct reply_context *context, struct http_response *response, slice *body);

/* Lets the request's origin, if `cors` allows it, read an answer's quota headers; and all of it when it is
 * the gateway's `own`. Call it after the other two. */
void reply_add_cors_headers(const struct config *config, const struct http_request *request, bool own,
                            struct http_headers *headers);

/* A bodiless OPTIONS with Origin and Access-Control-Request-Method. */
bool request_is_preflight(const struct http_request *request);
