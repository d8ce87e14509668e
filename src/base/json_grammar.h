/* For json_reader.c and json_sift.c: what a byte may start, and where a reader stands. */
#pragma once

#include "catraca/base/json_reader.h"

/* The classes of bytes, as bits of a set. A byte that JSON has no use for between tokens is in none. */
enum { SPACE = 1, WORD = 2, QUOTE = 4, OPENER = 8, CLOSER = 16, COMMA = 32, COLON = 64 };
enum { VALUE = WORD | QUOTE | OPENER };

static inline unsigned class_of(char c)
{
    static const uint8_t classes[256] = {
        [' '] = SPACE,        ['\t'] = SPACE,      ['\r'] = SPACE, ['\n'] = SPACE, [','] = COMMA,
        [':'] = COLON,        ['"'] = QUOTE,       ['{'] = OPENER, ['['] = OPENER, ['}'] = CLOSER,
        [']'] = CLOSER,       ['+'] = WORD,        ['-'] = WORD,   ['.'] = WORD,   ['0' ... '9'] = WORD,
        ['a' ... 'z'] = WORD, ['A' ... 'Z'] = WORD};
    return classes[(unsigned char)c];
}

static inline bool is_in_object(const struct json_reader *reader)
{
    size_t level = reader->depth - 1;
    return level < JSON_MAX_DEPTH && (reader->objects[level / 8] >> level % 8 & 1);
}

static inline void end_value(struct json_reader *reader)
{
    reader->expected = reader->depth ? COMMA | CLOSER : VALUE;
    reader->wants_name = is_in_object(reader);
}
