/* A reader's short cut over the elements of an array. It is quick because it makes no tokens and can give up:
 * at a fault, a wanted name or the end of the piece, it leaves the whole element to the reader. */
#include "json_block.h"
#include "json_grammar.h"
#include "json_skip.h"

enum { MAX_NESTING = 32 }; /* inside an element */

/* In well-formed text each quote that is not escaped opens or closes a string. So all of a block's are found
 * at once, and no string is searched on its own. */
struct cursor {
    const char *at, *end; /* a block may start anywhere before `end` */
    const char *next_block;
    uint64_t quotes; /* those of the block before it that are still to come */
    bool escapes;
    bool is_wide;
};

/* To a place outside any string. */
static inline void move_to(struct cursor *cursor, const char *at)
{
    cursor->at = cursor->next_block = at;
    cursor->quotes = 0;
    cursor->escapes = false;
}

/* The next byte that is not a space, or 0 at the end. */
static inline char peek(struct cursor *cursor)
{
    for (; cursor->at < cursor->end; cursor->at++)
        if (__builtin_expect(*cursor->at > ' ' || class_of(*cursor->at) != SPACE, true))
            return *cursor->at;
    return 0;
}

static inline bool take(struct cursor *cursor, char c)
{
    if (peek(cursor) != c)
        return false;
    cursor->at++;
    return true;
}

/* The byte after the next quote, or `end`. */
static inline const char *pass_quote(struct cursor *cursor)
{
    while (!cursor->quotes) {
        if (cursor->next_block >= cursor->end)
            return cursor->end;
        struct block block =
            cursor->is_wide ? classify_wide(cursor->next_block) : classify(cursor->next_block);
        cursor->quotes = block.quotes & ~find_escaped(block.backslashes, BLOCK, &cursor->escapes);
        cursor->next_block += BLOCK;
    }
    const char *quote = cursor->next_block - BLOCK + __builtin_ctzll(cursor->quotes);
    cursor->quotes &= cursor->quotes - 1;
    return quote + 1;
}

/* From its opening quote. Returns where its text starts. */
static inline const char *pass_string(struct cursor *cursor)
{
    const char *text = pass_quote(cursor);
    cursor->at = pass_quote(cursor);
    return text;
}

/* Takes a name and its colon. If they are not there, that is for the reader too. */
static inline enum json_interest take_name(struct cursor *cursor, const struct json_sieve *sieve)
{
    if (peek(cursor) != '"')
        return JSON_WANTED;
    const char *text = pass_string(cursor), *quote = cursor->at - 1;
    return take(cursor, ':') ? json_sieve_test(sieve, slice_between(text, quote)) : JSON_WANTED;
}

/* From its opening bracket up to its closing one, as the reader would beyond its reach. */
NOINLINE static const char *pass_inside(const char *at, const char *end, size_t depth)
{
    struct json_reader inside = {.reach = depth, .depth = depth + 1};
    at = json_skip_containers(&inside, at + 1, end);
    return inside.malformed ? end : at;
}

/* Returns the end of the last element that it has passed, or NULL. */
static inline const char *sift(const struct json_reader *reader, const struct json_sieve *sieve, bool is_wide)
{
    struct cursor cursor = {.end = reader->piece.data + reader->piece.length - BLOCK, .is_wide = is_wide};
    move_to(&cursor, reader->piece.data + reader->position);
    const char *passed = NULL;
    size_t nesting = 0;
    uint64_t objects = 0; /* a bit for each open container, from the innermost: whether it is an object */
    for (bool follows_value = reader->expected & COMMA;;) {
        while (follows_value && !take(&cursor, ',')) {
            if (!nesting || !take(&cursor, objects & 1 ? '}' : ']'))
                return passed;
            objects >>= 1;
            passed = --nesting ? passed : cursor.at;
        }
        enum json_interest interest = objects & 1 ? take_name(&cursor, sieve) : JSON_ENTERED;
        if (interest == JSON_WANTED)
            return passed;
        char first = peek(&cursor);
        follows_value = true;
        if (first == '"') {
            pass_string(&cursor);
        } else if (class_of(first) == OPENER && nesting < MAX_NESTING) {
            if (interest == JSON_IGNORED)
                move_to(&cursor, pass_inside(cursor.at, cursor.end, reader->depth + nesting));
            else
                cursor.at++;
            objects = objects << 1 | (first == '{');
            nesting++;
            follows_value = class_of(peek(&cursor)) == CLOSER;
        } else if (class_of(first) == WORD) {
            while (cursor.at < cursor.end && class_of(*cursor.at) == WORD)
                cursor.at++;
        } else {
            return passed;
        }
    }
}

WIDE FLATTEN static const char *sift_wide(const struct json_reader *reader, const struct json_sieve *sieve)
{
    return sift(reader, sieve, true);
}

NOINLINE FLATTEN void json_reader_sift(struct json_reader *reader, const struct json_sieve *sieve)
{
    if (reader->piece.length - reader->position <= BLOCK || is_in_object(reader) ||
        reader->depth + MAX_NESTING > JSON_MAX_DEPTH)
        return;
    const char *passed = has_wide_vectors() ? sift_wide(reader, sieve) : sift(reader, sieve, false);
    if (passed) {
        reader->position = (size_t)(passed - reader->piece.data);
        end_value(reader);
    }
}
