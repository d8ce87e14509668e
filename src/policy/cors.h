/* What planning and replies need of CORS. Slices are borrowed from the request, or live in the headers'
 * arena. */
#pragma once

#include "catraca/policy/reply.h"

/* The Access-Control-Allow-Origin that this request may have, or SLICE_NONE. */
slice cors_allowed_origin(const struct config *config, const struct http_request *request);

/* Lets a browser read these comma-separated headers too. */
void cors_expose(struct http_headers *headers, slice names);

/* Lets the request that this preflight announces be sent, this once. */
void cors_answer_preflight(const struct http_request *request, struct http_response *response);
