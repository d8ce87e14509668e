/* Field lines, as heads and trailers both have them. */
#pragma once

#include "catraca/http/http1.h"

/* Parses `lines`, which end in a blank line. Never HTTP1_MORE. Check `headers->failed`. */
enum http1_progress http1_parse_fields(slice lines, struct http_headers *headers);
