/* Parses JSON with jansson, so that a failed allocation can be told from bad text. */
#pragma once

#include "catraca/base/slice.h"

#include <jansson.h>

/* As json_loadb. With NULL, errno is ENOMEM or EINVAL. */
MUST_USE json_t *json_load_slice(slice text, size_t flags, json_error_t *error);
