/* Most of a large body is in long strings, or beyond the reader's reach, where only its brackets matter. This
 * finds their ends 64 bytes at a time, and hardly branches on the text, so that any text passes as fast. */
#include "json_skip.h"

#include "json_block.h"

/* After this many blocks with no quote, as in base64, memchr finds the next one sooner. */
enum { PLAIN_BLOCKS = 16 };

/* A pass takes blocks from `*at`, each of `length` bytes and then spaces. It returns true with `*at` on what
 * it looks for, or false before the end or in long plain text. It calls nothing, which keeps its constants in
 * registers. */
typedef bool whole_pass(struct json_reader *reader, const char **at, const char *end);
typedef bool pass(struct json_reader *reader, const char **at, const char *end, size_t length, bool is_wide);

/* From within a string: the start of the backslashes, if any, before the next quote or `end`. */
static inline const char *skip_plain_text(const char *at, const char *end)
{
    const char *stop = memchr(at, '"', (size_t)(end - at));
    for (stop = stop ? stop : end; stop > at && stop[-1] == '\\';)
        stop--;
    return stop;
}

static inline bool pass_string(struct json_reader *reader, const char **position, const char *end,
                               size_t length, bool is_wide)
{
    const char *at = *position;
    bool escapes = reader->state == JSON_AFTER_BACKSLASH;
    for (size_t plain = 0; (size_t)(end - at) >= length && plain < PLAIN_BLOCKS; at += length) {
        struct block block = is_wide ? classify_wide(at) : classify(at);
        uint64_t quotes = block.quotes & ~find_escaped(block.backslashes, length, &escapes);
        if (quotes) {
            reader->state = JSON_BETWEEN_TOKENS;
            *position = at + __builtin_ctzll(quotes) + 1;
            return true;
        }
        plain = (plain + 1) * !block.quotes;
    }
    reader->state = escapes ? JSON_AFTER_BACKSLASH : JSON_IN_STRING;
    *position = at;
    return false;
}

/* Follows a block's brackets. Returns the bit of the one that brings the reader back within reach, or 0. */
static inline uint64_t follow_brackets(struct json_reader *reader, uint64_t openers, uint64_t closers)
{
    size_t opened = (size_t)__builtin_popcountll(openers), closed = (size_t)__builtin_popcountll(closers);
    if (reader->depth > reader->reach + closed && reader->depth + opened <= JSON_MAX_DEPTH) {
        reader->depth += opened - closed;
        return 0;
    }
    for (uint64_t brackets = openers | closers; brackets; brackets &= brackets - 1) {
        uint64_t bracket = brackets & -brackets;
        if (bracket & openers)
            reader->malformed |= ++reader->depth > JSON_MAX_DEPTH;
        else if (reader->depth == reader->reach + 1)
            return bracket;
        else
            reader->depth--;
    }
    return 0;
}

static inline bool pass_containers(struct json_reader *reader, const char **position, const char *end,
                                   size_t length, bool is_wide)
{
    const char *at = *position;
    bool escapes = reader->state == JSON_AFTER_BACKSLASH || reader->after_stray_backslash;
    bool in_string = reader->state == JSON_AFTER_BACKSLASH || reader->state == JSON_IN_STRING;
    bool separated = reader->state == JSON_BETWEEN_TOKENS;
    for (size_t plain = 0; (size_t)(end - at) >= length && plain < PLAIN_BLOCKS; at += length) {
        struct block block = is_wide ? classify_wide(at) : classify(at);
        uint64_t quotes = block.quotes & ~find_escaped(block.backslashes, length, &escapes);
        /* From each opening quote up to, but not including, its closing one. */
        uint64_t strings = (is_wide ? prefix_xor_wide(quotes) : prefix_xor(quotes)) ^ -(uint64_t)in_string;
        uint64_t faults = ((block.foreign | block.backslashes) & ~strings) |
                          (quotes & strings & ~(block.separators << 1 | separated));
        uint64_t last = follow_brackets(reader, block.openers & ~strings, block.closers & ~strings);
        if (faults & (last - 1))
            reader->malformed = true;
        if (last) {
            reader->state = JSON_BETWEEN_TOKENS;
            reader->after_stray_backslash = false;
            *position = at + __builtin_ctzll(last);
            return true;
        }
        in_string = strings >> (BLOCK - 1);
        separated = block.separators >> (length - 1) & 1;
        plain = (plain + 1) * !block.quotes;
    }
    reader->after_stray_backslash = escapes && !in_string;
    reader->state = in_string ? (escapes ? JSON_AFTER_BACKSLASH : JSON_IN_STRING)
                              : (separated ? JSON_BETWEEN_TOKENS : JSON_IN_WORD);
    *position = at;
    return false;
}

WIDE FLATTEN static bool pass_string_wide(struct json_reader *reader, const char **at, const char *end)
{
    return pass_string(reader, at, end, BLOCK, true);
}

WIDE FLATTEN static bool pass_containers_wide(struct json_reader *reader, const char **at, const char *end)
{
    return pass_containers(reader, at, end, BLOCK, true);
}

static inline const char *skip(struct json_reader *reader, const char *at, const char *end, pass *narrow,
                               whole_pass *wide)
{
    while (end - at >= BLOCK) {
        if (has_wide_vectors() ? wide(reader, &at, end) : narrow(reader, &at, end, BLOCK, false))
            return at;
        if (reader->state == JSON_IN_STRING)
            at = skip_plain_text(at, end);
    }
    char tail[BLOCK];
    size_t length = (size_t)(end - at);
    const char *stop = memcpy(memset(tail, ' ', sizeof tail), at, length);
    return length && narrow(reader, &stop, tail + length, length, false) ? at + (stop - tail) : end;
}

NOINLINE FLATTEN static const char *skip_long_string(struct json_reader *reader, const char *at,
                                                     const char *end)
{
    return skip(reader, at, end, pass_string, pass_string_wide);
}

const char *json_skip_string(struct json_reader *reader, const char *at, const char *end)
{
    flags_16 bytes;
    if (reader->state == JSON_IN_STRING && (size_t)(end - at) >= sizeof bytes) { /* most strings are short */
        memcpy(&bytes, at, sizeof bytes);
        uint32_t quotes = bits_of_16((flags_16)(bytes == '"'));
        if (quotes && !(bits_of_16((flags_16)(bytes == '\\')) & (quotes ^ (quotes - 1)))) {
            reader->state = JSON_BETWEEN_TOKENS;
            return at + __builtin_ctz(quotes) + 1;
        }
    }
    return skip_long_string(reader, at, end);
}

NOINLINE FLATTEN const char *json_skip_containers(struct json_reader *reader, const char *at, const char *end)
{
    return skip(reader, at, end, pass_containers, pass_containers_wide);
}
