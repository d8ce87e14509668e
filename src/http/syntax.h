/* The character classes of RFC 9110, for the parsers in this folder. */
#pragma once

#include "catraca/base/slice.h"

/* Each returns the first byte from `at` that is outside its class, or `end`. */
const char *http_skip_token(const char *at, const char *end);
const char *http_skip_field_value(const char *at, const char *end);
