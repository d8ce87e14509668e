/* For json_reader.c and json_sift.c: passing over what lies beyond a reader's reach. */
#pragma once

#include "catraca/base/json_reader.h"

/* For a reader that is deeper than its reach. Returns the bracket that closes the outermost such container,
 * or `end`. */
const char *json_skip_containers(struct json_reader *reader, const char *at, const char *end);

/* For a reader that is in a string. Returns what follows the closing quote, or `end`. */
const char *json_skip_string(struct json_reader *reader, const char *at, const char *end);
