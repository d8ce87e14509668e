/* What those who read or rewrite an upstream's answer ask of its head. */
#pragma once

#include "catraca/http/message.h"

bool media_type_is_json(slice type);

bool answer_succeeded(const struct http_response *response);
bool answer_is_events(const struct http_response *response);
bool answer_is_lines(const struct http_response *response); /* NDJSON */
bool answer_is_grpc(const struct http_response *response);
bool answer_is_json(const struct http_response *response);

/* False, with a warning, if it is compressed though the gateway asked that it not be. */
bool answer_is_readable(const struct http_response *response);

/* Removes the headers that vouch for the bytes of a body that is about to change. */
void answer_drop_validators(struct http_response *response);
