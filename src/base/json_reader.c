/* The grammar. Each skip_ function returns the end of what it skipped, or NULL if that is not valid. */
#include "catraca/base/json_span.h"

#include "json_scan.h"

#include <ctype.h>

static inline const char *skip_space(const char *at, const char *end)
{
    while (at < end && (unsigned char)*at <= ' ' && is_json_space(*at))
        at++;
    return at;
}

/* From just past the backslash. */
static inline const char *skip_escape(const char *at, const char *end)
{
    static const bool stands_alone[256] = {['"'] = true, ['\\'] = true, ['/'] = true, ['b'] = true,
                                           ['f'] = true, ['n'] = true,  ['r'] = true, ['t'] = true};
    if (at < end && stands_alone[(unsigned char)*at])
        return at + 1;
    if (end - at < 5 || *at != 'u')
        return NULL;
    for (int i = 1; i < 5; i++)
        if (!isxdigit((unsigned char)at[i]))
            return NULL;
    return at + 5;
}

static inline const char *skip_string(const char *at, const char *end)
{
    if (at == end || *at++ != '"')
        return NULL;
    do {
        at = json_scan_plain(at, end);
        if (at < end && *at == '"')
            return at + 1;
        at = at < end && *at == '\\' ? skip_escape(at + 1, end) : NULL;
    } while (at);
    return NULL;
}

static inline const char *skip_digits(const char *at, const char *end)
{
    const char *start = at;
    while (at < end && *at >= '0' && *at <= '9')
        at++;
    return at > start ? at : NULL;
}

static inline const char *skip_number(const char *at, const char *end)
{
    at += *at == '-';
    at = at < end && *at == '0' ? at + 1 : skip_digits(at, end);
    if (at && at < end && *at == '.')
        at = skip_digits(at + 1, end);
    if (at && at < end && (*at == 'e' || *at == 'E')) {
        at++;
        at = skip_digits(at + (at < end && (*at == '+' || *at == '-')), end);
    }
    return at;
}

static inline const char *skip_word(const char *at, const char *end, slice word)
{
    return slice_starts_with(slice_between(at, end), word) ? at + word.length : NULL;
}

static inline const char *skip_scalar(const char *at, const char *end)
{
    switch (*at) {
    case '"':
        return skip_string(at, end);
    case 't':
        return skip_word(at, end, SLICE("true"));
    case 'f':
        return skip_word(at, end, SLICE("false"));
    case 'n':
        return skip_word(at, end, SLICE("null"));
    default:
        return skip_number(at, end);
    }
}

/* A member's name and its colon. */
static inline const char *skip_name(const char *at, const char *end, slice *name)
{
    const char *start = skip_space(at, end);
    at = skip_string(start, end);
    if (!at)
        return NULL;
    *name = slice_between(start, at);
    at = skip_space(at, end);
    return at < end && *at == ':' ? at + 1 : NULL;
}

static const char *skip_value(const char *at, const char *end, size_t max_depth)
{
    char closers[JSON_SPAN_MAX_DEPTH];
    size_t depth = 0;
    slice name;
    while (at && (at = skip_space(at, end)) < end) {
        if (*at == '{' || *at == '[') {
            if (depth == max_depth)
                return NULL;
            closers[depth++] = *at == '{' ? '}' : ']';
            at = skip_space(at + 1, end);
            if (at == end || *at != closers[depth - 1]) {
                at = closers[depth - 1] == '}' ? skip_name(at, end, &name) : at;
                continue;
            }
        } else if (!(at = skip_scalar(at, end))) {
            return NULL;
        }
        for (; depth && (at = skip_space(at, end)) < end && *at == closers[depth - 1]; at++)
            depth--;
        if (!depth)
            return at;
        if (at == end || *at++ != ',')
            return NULL;
        if (closers[depth - 1] == '}')
            at = skip_name(at, end, &name);
    }
    return NULL;
}

/* A NULL `to` fails the reader. */
static bool move(struct json_reader *reader, const char *to)
{
    reader->failed |= !to;
    reader->at = to ? to : reader->end;
    return to != NULL;
}

static bool take(struct json_reader *reader, char c)
{
    reader->at = skip_space(reader->at, reader->end);
    return reader->at < reader->end && *reader->at == c && move(reader, reader->at + 1);
}

static bool next_entry(struct json_reader *reader, char closer)
{
    bool first = reader->entered;
    reader->entered = false;
    if (take(reader, closer)) {
        reader->depth--;
        return false;
    }
    return first || take(reader, ',') || move(reader, NULL);
}

struct json_reader json_reader_of(slice text)
{
    if (!text.data)
        text = SLICE("");
    if (slice_starts_with(text, SLICE(UTF8_BOM)))
        text = slice_skip(text, SLICE(UTF8_BOM).length);
    return (struct json_reader){.at = text.data, .end = text.data + text.length};
}

slice json_reader_rest(const struct json_reader *reader)
{
    return slice_between(skip_space(reader->at, reader->end), reader->end);
}

bool json_reader_enter(struct json_reader *reader, char bracket)
{
    if (reader->depth == JSON_SPAN_MAX_DEPTH || !take(reader, bracket))
        return false;
    reader->depth++;
    reader->entered = true;
    return true;
}

bool json_reader_member(struct json_reader *reader, slice *name)
{
    return next_entry(reader, '}') && move(reader, skip_name(reader->at, reader->end, name));
}

bool json_reader_element(struct json_reader *reader)
{
    return next_entry(reader, ']');
}

slice json_reader_value(struct json_reader *reader)
{
    const char *start = skip_space(reader->at, reader->end);
    if (!move(reader, skip_value(start, reader->end, JSON_SPAN_MAX_DEPTH - reader->depth)))
        return SLICE_NONE;
    return slice_between(start, reader->at);
}

bool json_reader_finish(struct json_reader *reader)
{
    return !reader->failed && !reader->depth && skip_space(reader->at, reader->end) == reader->end;
}

slice json_span_parse(slice text)
{
    struct json_reader reader = json_reader_of(text);
    slice span = json_reader_value(&reader);
    return json_reader_finish(&reader) ? span : SLICE_NONE;
}
