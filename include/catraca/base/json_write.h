/* Puts outside text into JSON that we write, on paths too hot for jansson. */
#pragma once

#include "catraca/base/buffer.h"

/* Adds the inside of a JSON string, without its quotes. Bytes that are not UTF-8 become U+FFFD. */
void json_write_escaped(struct buffer *out, slice text);

/* The same, with the quotes. */
void json_write_string(struct buffer *out, slice text);
