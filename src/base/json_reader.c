#include "catraca/base/json_reader.h"

#include "json_grammar.h"
#include "json_skip.h"

void json_reader_init(struct json_reader *reader, size_t reach, size_t max_text)
{
    *reader = (struct json_reader){.reach = reach, .max_text = max_text, .expected = VALUE};
}

void json_reader_free(struct json_reader *reader)
{
    buffer_free(&reader->carried);
}

void json_reader_feed(struct json_reader *reader, slice piece, bool last)
{
    reader->piece_offset += reader->piece.length;
    reader->piece = piece.data ? piece : SLICE("");
    reader->position = 0;
    reader->last = last;
}

struct json_reader json_reader_of(slice text, size_t reach)
{
    struct json_reader reader;
    json_reader_init(&reader, reach, SIZE_MAX);
    json_reader_feed(&reader, text, true);
    return reader;
}

static inline void open_container(struct json_reader *reader, bool is_object)
{
    size_t level = reader->depth++;
    if (level < JSON_MAX_DEPTH)
        reader->objects[level / 8] = (reader->objects[level / 8] & ~(1 << level % 8)) | is_object
                                                                                            << level % 8;
    else
        reader->malformed = true;
    reader->expected = (is_object ? QUOTE : VALUE) | CLOSER;
    reader->wants_name = is_object;
}

static inline const char *pass_word(struct json_reader *reader, const char *at, const char *end)
{
    while (at < end && class_of(*at) == WORD)
        at++;
    if (at < end || reader->last)
        reader->state = JSON_BETWEEN_TOKENS;
    return at;
}

/* Keeps the text of the present token, as far as `end`, and returns all that is kept of it. */
NOINLINE static slice carry_text(struct json_reader *reader, const char *end)
{
    slice part = slice_between(reader->piece.data, end);
    if (reader->token_offset >= reader->piece_offset) {
        part = slice_skip(part, reader->token_offset - reader->piece_offset);
        buffer_consume(&reader->carried, buffer_length(&reader->carried));
    }
    size_t room = reader->max_text - buffer_length(&reader->carried);
    buffer_add(&reader->carried, slice_first(part, part.length < room ? part.length : room));
    return buffer_contents(&reader->carried);
}

static inline slice token_text(struct json_reader *reader, const char *end, size_t length)
{
    if (reader->token_offset < reader->piece_offset)
        return carry_text(reader, end);
    return (slice){end - length, length < reader->max_text ? length : reader->max_text};
}

/* Takes the byte at `offset` in the stream, which is between tokens. True if it is a whole token. */
static inline bool read_byte(struct json_reader *reader, char c, size_t offset, enum json_token_kind *kind)
{
    unsigned class = class_of(c);
    if (class == SPACE || (offset < strlen(UTF8_BOM) && c == UTF8_BOM[offset]))
        return false;
    reader->malformed |= !(class & reader->expected);
    reader->token_offset = offset;
    if (class == QUOTE || class == WORD) {
        reader->state = class == QUOTE ? JSON_IN_STRING : JSON_IN_WORD;
    } else if (class == COMMA || class == COLON) {
        reader->expected = reader->wants_name ? QUOTE : VALUE;
    } else if (class == OPENER) {
        *kind = c == '{' ? JSON_TOKEN_OBJECT : JSON_TOKEN_ARRAY;
        open_container(reader, c == '{');
        return true;
    } else if (class == CLOSER && reader->depth) {
        *kind = JSON_TOKEN_CLOSE;
        reader->malformed |= (c == '}') != is_in_object(reader);
        reader->depth--;
        end_value(reader);
        return true;
    }
    return false;
}

/* Goes on with a string or a word, and returns its kind. It has ended if the state is between tokens. */
static inline enum json_token_kind read_scalar(struct json_reader *reader, const char **at, const char *end)
{
    enum json_token_kind kind = reader->state == JSON_IN_WORD ? JSON_TOKEN_WORD
                                : reader->wants_name          ? JSON_TOKEN_NAME
                                                              : JSON_TOKEN_STRING;
    *at = kind == JSON_TOKEN_WORD ? pass_word(reader, *at, end) : json_skip_string(reader, *at, end);
    if (reader->state != JSON_BETWEEN_TOKENS)
        return kind;
    if (kind == JSON_TOKEN_NAME) {
        reader->expected = COLON;
        reader->wants_name = false;
    } else {
        end_value(reader);
    }
    return kind;
}

FLATTEN bool json_reader_next(struct json_reader *reader, struct json_token *token)
{
    const char *start = reader->piece.data, *at = start + reader->position,
               *end = start + reader->piece.length;
    for (enum json_token_kind kind;;) {
        if (reader->depth > reader->reach) {
            if ((at = json_skip_containers(reader, at, end)) == end)
                break;
            reader->expected = CLOSER;
        }
        if (reader->state != JSON_BETWEEN_TOKENS) {
            kind = read_scalar(reader, &at, end);
            if (reader->state != JSON_BETWEEN_TOKENS)
                break;
        } else if (at == end) {
            break;
        } else {
            size_t offset = reader->piece_offset + (size_t)(at - start);
            if (!read_byte(reader, *at++, offset, &kind))
                continue;
        }
        size_t depth = reader->depth - (kind == JSON_TOKEN_OBJECT || kind == JSON_TOKEN_ARRAY);
        reader->position = (size_t)(at - start);
        size_t length = reader->piece_offset + reader->position - reader->token_offset;
        *token =
            (struct json_token){kind, depth, reader->token_offset, length, token_text(reader, at, length)};
        return true;
    }
    reader->position = reader->piece.length;
    if (reader->last)
        reader->malformed |= reader->depth || reader->state != JSON_BETWEEN_TOKENS;
    else if (reader->state != JSON_BETWEEN_TOKENS && reader->depth <= reader->reach)
        carry_text(reader, end);
    return false;
}
