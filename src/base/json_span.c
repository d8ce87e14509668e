/* What valid spans mean: the text of strings, members by name, and pointers. */
#include "catraca/base/json_span.h"

#include "catraca/base/utf8.h"
#include "json_scan.h"

#include <stdlib.h>

slice utf8_take(slice *text)
{
    const unsigned char *bytes = (const unsigned char *)text->data;
    unsigned char lead = bytes[0];
    size_t length = lead < 0x80   ? 1
                    : lead < 0xC2 ? 0
                    : lead < 0xE0 ? 2
                    : lead < 0xF0 ? 3
                    : lead < 0xF5 ? 4
                                  : 0;
    /* The second byte's range rules out overlong forms, surrogates, and what lies past U+10FFFF. */
    unsigned char low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned char high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    size_t taken = 1;
    for (; taken < length && taken < text->length && bytes[taken] >= low && bytes[taken] <= high; taken++) {
        low = 0x80;
        high = 0xBF;
    }
    slice character = taken == length ? slice_first(*text, length) : SLICE(UTF8_REPLACEMENT);
    *text = slice_skip(*text, taken);
    return character;
}

enum { UNIT_LENGTH = sizeof "\\u0000" - 1 };

/* The UTF-16 unit of a leading `\u` escape, or 0 if there is none. */
static uint32_t peek_unit(slice text)
{
    uint32_t unit = 0;
    if (text.length >= UNIT_LENGTH && slice_starts_with(text, SLICE("\\u")))
        for (size_t i = 2; i < UNIT_LENGTH; i++)
            unit = unit * 16 + (uint32_t)(text.data[i] & 15) + (text.data[i] > '9' ? 9 : 0);
    return unit;
}

static slice take_unicode_escape(slice *inside, char storage[static 4])
{
    uint32_t unit = peek_unit(*inside);
    *inside = slice_skip(*inside, UNIT_LENGTH);
    if (unit < 0xD800 || unit > 0xDFFF)
        return utf8_encode(unit, storage);
    uint32_t low = peek_unit(*inside);
    if (unit > 0xDBFF || low < 0xDC00 || low > 0xDFFF)
        return SLICE(UTF8_REPLACEMENT);
    *inside = slice_skip(*inside, UNIT_LENGTH);
    return utf8_encode(0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00), storage);
}

/* Takes one character from the inside of a string. A broken escape stands for itself. */
static inline slice take_character(slice *inside, char storage[static 4])
{
    static const char controls[256] = {['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t'};
    const char *at = inside->data;
    if ((unsigned char)at[0] >= 0x80)
        return utf8_take(inside);
    if (at[0] != '\\' || inside->length < 2) {
        *inside = slice_skip(*inside, 1);
        return (slice){at, 1};
    }
    if (at[1] == 'u' && inside->length >= UNIT_LENGTH)
        return take_unicode_escape(inside, storage);
    *inside = slice_skip(*inside, 2);
    const char *control = &controls[(unsigned char)at[1]];
    return (slice){*control ? control : at + 1, 1};
}

static slice inside_of(slice string)
{
    return (slice){string.data + 1, string.length - 2};
}

static bool drop_prefix(slice *text, slice prefix)
{
    bool found = slice_starts_with(*text, prefix);
    *text = slice_skip(*text, found ? prefix.length : 0);
    return found;
}

slice json_span_text(slice span, struct arena *arena)
{
    if (!json_span_is_string(span))
        return span;
    slice inside = inside_of(span);
    char storage[4];
    size_t length = 0;
    bool same = true;
    for (slice rest = inside; rest.length;) {
        const char *start = rest.data;
        slice character = take_character(&rest, storage);
        same &= character.data == start;
        length += character.length;
    }
    if (same)
        return inside;
    char *text = arena_take(arena, length), *at = text;
    if (!text)
        return SLICE_NONE;
    while (inside.length)
        at = slice_put(at, take_character(&inside, storage));
    return (slice){text, length};
}

bool json_span_number(slice text, double *number)
{
    char copy[300 + 1];
    slice span = text.length < sizeof copy ? json_span_parse(text) : SLICE_NONE;
    if (!span.data)
        return false;
    *slice_put(copy, span) = '\0';
    char *end;
    *number = strtod(copy, &end);
    return !*end;
}

bool json_span_equals(slice span, slice text)
{
    if (!json_span_is_string(span))
        return span.data && slice_equal(span, text);
    char storage[4];
    for (slice inside = inside_of(span); inside.length;)
        if (!drop_prefix(&text, take_character(&inside, storage)))
            return false;
    return !text.length;
}

bool json_span_resembles(slice span, slice name)
{
    char storage[4];
    for (slice inside = inside_of(span); inside.length;) {
        slice character = take_character(&inside, storage);
        if (!character.data[0])
            break;
        if (drop_prefix(&name, character))
            continue;
        if (slice_equal(character, SLICE("\u017F")))
            character = SLICE("s");
        else if (slice_equal(character, SLICE("\u212A")))
            character = SLICE("k");
        if (!slice_starts_with_nocase(name, character))
            return false;
        name = slice_skip(name, character.length);
    }
    return !name.length;
}

slice json_pointer_take(slice *pointer)
{
    size_t length = 1;
    while (length < pointer->length && pointer->data[length] != '/')
        length++;
    slice step = {pointer->data + 1, length - 1};
    *pointer = slice_skip(*pointer, length);
    return step;
}

bool json_step_is_name(slice step, slice name_span)
{
    char storage[4];
    for (slice inside = inside_of(name_span); inside.length;) {
        slice character = take_character(&inside, storage);
        if (character.data[0] == '~')
            character = SLICE("~0");
        else if (character.data[0] == '/')
            character = SLICE("~1");
        if (!step.length || step.data[0] != character.data[0] || !drop_prefix(&step, character))
            return false;
    }
    return !step.length;
}

int64_t json_step_index(slice step)
{
    int64_t index;
    return slice_to_integer(step, &index) && (step.length == 1 || step.data[0] != '0') ? index : -1;
}

static slice find_step(slice span, slice step)
{
    struct json_reader reader = json_reader_of(span);
    slice found = SLICE_NONE, name;
    if (json_reader_enter(&reader, '{')) {
        while (json_reader_member(&reader, &name)) {
            slice value = json_reader_value(&reader);
            if (json_step_is_name(step, name))
                found = value;
        }
    } else if (json_reader_enter(&reader, '[')) {
        for (int64_t left = json_step_index(step); left >= 0 && json_reader_element(&reader); left--) {
            slice value = json_reader_value(&reader);
            if (!left)
                found = value;
        }
    }
    return found;
}

slice json_span_find(slice span, slice pointer)
{
    while (span.data && pointer.length)
        span = find_step(span, json_pointer_take(&pointer));
    return span;
}

bool json_pointer_is_valid(slice pointer)
{
    size_t steps = 0;
    for (size_t i = 0; i < pointer.length; i++) {
        slice rest = slice_skip(pointer, i);
        if (rest.data[0] == '~' && !slice_starts_with(rest, SLICE("~0")) &&
            !slice_starts_with(rest, SLICE("~1")))
            return false;
        steps += rest.data[0] == '/';
    }
    return (!pointer.length || pointer.data[0] == '/') && steps <= JSON_POINTER_MAX_STEPS &&
           pointer.length <= JSON_POINTER_MAX_LENGTH;
}
