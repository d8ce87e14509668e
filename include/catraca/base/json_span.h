/* Finds things in other people's JSON without re-serialising it. A span is the text of one value, or of a
 * member's name, quotes and escapes included; it points into the text that was read.
 * What is valid is what JavaScript accepts from a UTF-8 body: a leading BOM, numbers of any size, `\u0000`,
 * lone surrogates, and strings that are not UTF-8. Nothing here recurses, and time is linear. */
#pragma once

#include "catraca/base/arena.h"

#define UTF8_BOM "\xEF\xBB\xBF"

enum { JSON_SPAN_MAX_DEPTH = 1024 }; /* of arrays and objects; deeper text is invalid */

/* Walks a text once, from the left, validating all that it passes. After `member` or `element` returns true,
 * take the value with either `value` or `enter`. Once `failed` is set nothing more is found: read freely,
 * then check once, with json_reader_finish. */
struct json_reader {
    const char *at, *end;
    size_t depth;
    bool entered; /* and nothing has been read inside yet */
    bool failed;
};

struct json_reader json_reader_of(slice text);

/* What is still to be read, from its next token on. */
slice json_reader_rest(const struct json_reader *reader);

/* Steps into the next value if it starts with `bracket`, which is `{` or `[`. Otherwise takes nothing. */
bool json_reader_enter(struct json_reader *reader, char bracket);

/* Each moves to the next entry, or steps out of the object or array and returns false. */
bool json_reader_member(struct json_reader *reader, slice *name);
bool json_reader_element(struct json_reader *reader);

/* Takes the next value whole. SLICE_NONE if it is invalid. */
slice json_reader_value(struct json_reader *reader);

/* Whether all was valid, and only white space is left. */
MUST_USE bool json_reader_finish(struct json_reader *reader);

/* The one value in `text`, or SLICE_NONE if that is not JSON. */
slice json_span_parse(slice text);

static inline bool json_span_is_string(slice span)
{
    return span.length && span.data[0] == '"';
}

static inline bool json_span_is_container(slice span)
{
    return span.length && (span.data[0] == '{' || span.data[0] == '[');
}

/* A string's contents as UTF-8, with U+FFFD for what is not; any other span as it is, SLICE_NONE included.
 * It is copied to `arena` only if it must change, and is SLICE_NONE if memory is then out. */
MUST_USE slice json_span_text(slice span, struct arena *arena);

/* False if the text is not a JSON number, or is over 300 bytes long. */
MUST_USE bool json_span_number(slice text, double *number);

/* Whether json_span_text would give `text`. */
bool json_span_equals(slice span, slice text);

/* Whether some decoder might take this member's name for `name`: many ignore letter case (Go's also reads
 * U+017F as `s` and U+212A as `k`), and some stop at a NUL. */
bool json_span_resembles(slice span, slice name);

/* What an RFC 6901 pointer leads to, or SLICE_NONE. Names match exactly, and the last of two wins. */
slice json_span_find(slice span, slice pointer);

enum {
    JSON_POINTER_MAX_STEPS = 32,
    JSON_POINTER_MAX_LENGTH = 512,
};

/* RFC 6901 syntax, within those bounds. */
bool json_pointer_is_valid(slice pointer);
