/* Splits other people's JSON into tokens as it streams by, in constant memory and linear time.
 * The stream may hold many documents, as NDJSON does. The reader checks how tokens follow each other, but not
 * the inside of a string or a word: `NaN` is a word like `true`. Beyond its reach it checks only what could
 * make another parser see other brackets, such as a comment. After a fault it reads on as best it can. */
#pragma once

#include "catraca/base/buffer.h"
#include "catraca/base/json_sieve.h"

#define UTF8_BOM "\xEF\xBB\xBF"

enum { JSON_MAX_DEPTH = 1024 }; /* of arrays and objects; deeper text is malformed */

enum json_token_kind {
    JSON_TOKEN_NAME, /* of a member */
    JSON_TOKEN_STRING,
    JSON_TOKEN_WORD, /* a number, true, false or null */
    JSON_TOKEN_OBJECT,
    JSON_TOKEN_ARRAY,
    JSON_TOKEN_CLOSE, /* of either; it has the depth of the token that opened it */
};

struct json_token {
    enum json_token_kind kind;
    size_t depth;          /* how many containers are around it */
    size_t offset, length; /* in the stream */
    slice text;            /* as written, up to `max_text` bytes; valid until the next token is asked for */
};

struct json_reader {
    size_t reach;    /* deeper tokens are passed over; the owner may change it between tokens */
    size_t max_text; /* the most that is kept of a token, which may lie in several pieces */
    bool malformed;

    /* The rest is the reader's own. */
    slice piece;
    size_t piece_offset, position; /* of the piece in the stream, and of the next byte in the piece */
    bool last;
    enum { JSON_BETWEEN_TOKENS, JSON_IN_WORD, JSON_IN_STRING, JSON_AFTER_BACKSLASH } state;
    unsigned expected; /* the set of byte classes that may start the next token */
    bool wants_name;
    bool after_stray_backslash; /* one outside a string, beyond its reach, ended the last piece */
    size_t depth, token_offset;
    uint8_t objects[JSON_MAX_DEPTH / 8]; /* a bit for each open container: whether it is an object */
    struct buffer carried;               /* the start of a token that began in an earlier piece */
};

/* `carried.failed` says that memory ran out, and so that a token's text was cut short. */
void json_reader_init(struct json_reader *reader, size_t reach, size_t max_text);
void json_reader_free(struct json_reader *reader);

/* Lends the next piece, until json_reader_next returns false. */
void json_reader_feed(struct json_reader *reader, slice piece, bool last);

/* False when the piece is used up. */
bool json_reader_next(struct json_reader *reader, struct json_token *token);

/* After a token that opens a container, or closes one inside another. If the reader is then in an array, this
 * may pass over its next elements: those that are well formed and have no member that the sieve wants. */
void json_reader_sift(struct json_reader *reader, const struct json_sieve *sieve);

/* A reader of a whole text. Its tokens point into that text, and it need not be freed. */
struct json_reader json_reader_of(slice text, size_t reach);

static inline bool json_token_opens(const struct json_token *token)
{
    return token->kind == JSON_TOKEN_OBJECT || token->kind == JSON_TOKEN_ARRAY;
}

/* Whether a value ends with this token. */
static inline bool json_token_ends_value(const struct json_token *token)
{
    return token->kind != JSON_TOKEN_NAME && !json_token_opens(token);
}
