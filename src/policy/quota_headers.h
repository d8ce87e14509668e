/* What replies share with quota headers. Values live in the headers' arena; check `headers->failed`. */
#pragma once

#include "catraca/policy/reply.h"

#define NO_LIMIT SIZE_MAX

/* The placeholders as the decision's limit at `index`, or NO_LIMIT, fills them. */
struct template_values values_of_limit(const struct reply_context *context, size_t index);

void headers_add_integer(struct http_headers *headers, slice name, int64_t value);

/* One that comes out empty is not sent. */
void headers_add_template(struct http_headers *headers, const struct header_template *header,
                          const struct reply_context *context, const struct template_values *values);
