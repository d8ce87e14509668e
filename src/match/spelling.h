/* One spelling for text that a client can write in many. A result is part of the input when nothing changes,
 * else it lives in `arena`; it is SLICE_NONE when memory is out. */
#pragma once

#include "catraca/base/arena.h"

/* In lower case, beyond ASCII too, with percent-encoding undone until none is left. */
MUST_USE slice spelling_fold(struct arena *arena, slice text);

/* Folded, and without the white space around it, which applications often drop. */
MUST_USE slice spelling_of_value(struct arena *arena, slice text);

/* The name of a parameter or a member: as a value, with `a[b]` as `a.b` and `a[]` as `a`. */
MUST_USE slice spelling_of_name(struct arena *arena, slice text);

/* With every `from` replaced by `to`. */
MUST_USE slice spelling_replace(struct arena *arena, slice text, char from, char to);

/* Whether folding leaves this byte alone. */
static inline bool spelling_is_plain(char c)
{
    return (unsigned char)c < 0x80 && c != '%' && ascii_lower(c) == c;
}
