#include "catraca/base/json_pick.h"

#include "json_scan.h"

#include <ctype.h>

/* Commas and colons carry nothing that the order of names and values does not, so they count as space. */
enum byte_kind { WORD, SPACE, QUOTE, OPENER, CLOSER };

static inline enum byte_kind kind_of(char c)
{
    static const unsigned char kinds[256] = {
        [' '] = SPACE, ['\t'] = SPACE, ['\r'] = SPACE, ['\n'] = SPACE, [','] = SPACE, [':'] = SPACE,
        ['"'] = QUOTE, ['{'] = OPENER, ['['] = OPENER, ['}'] = CLOSER, [']'] = CLOSER};
    return kinds[(unsigned char)c];
}

static void pick_move(struct json_pick *pick, size_t matched)
{
    slice rest = pick->pointer;
    for (size_t i = 0; i <= matched && rest.length; i++)
        pick->step = json_pointer_take(&rest);
    pick->matched = matched;
}

static void pick_copy(struct json_pick *pick, const char *end)
{
    slice bytes = slice_between(pick->from, end);
    pick->too_long |= bytes.length > pick->max_length - buffer_length(&pick->value);
    if (!pick->too_long)
        buffer_add(&pick->value, bytes);
}

static void pick_forget(struct json_pick *pick)
{
    if (pick->found || pick->copying)
        buffer_free(&pick->value);
    pick->found = pick->copying = pick->too_long = false;
}

static void end_document(struct json_picker *picker)
{
    bool found = false;
    for (size_t i = 0; i < picker->pick_count; i++)
        found |= picker->picks[i].found;
    if (found)
        picker->document(picker);
    json_picker_free(picker);
}

/* Moves on the picks whose next step is this name, or else this index. */
static void match_step(struct json_picker *picker, slice name, int64_t index)
{
    for (size_t i = 0; i < picker->pick_count; i++) {
        struct json_pick *pick = &picker->picks[i];
        if (pick->matched + 1 == picker->depth && pick->matched < pick->steps &&
            (name.data ? json_step_is_name(pick->step, name) : json_step_index(pick->step) == index))
            pick_move(pick, picker->depth);
    }
}

/* Returns whether some pointer leads into the value. */
static bool begin_value(struct json_picker *picker, const char *at)
{
    if (picker->depth && picker->indexes[picker->depth - 1] >= 0)
        match_step(picker, SLICE_NONE, picker->indexes[picker->depth - 1]++);
    bool wanted = false;
    for (size_t i = 0; i < picker->pick_count; i++) {
        struct json_pick *pick = &picker->picks[i];
        if (pick->matched != picker->depth)
            continue;
        wanted |= pick->matched < pick->steps;
        if (pick->matched == pick->steps) {
            pick_forget(pick);
            pick->copying = true;
            pick->from = at;
        }
    }
    return wanted && picker->depth < JSON_PICK_MAX_STEPS;
}

static void end_value(struct json_picker *picker, const char *end)
{
    for (size_t i = 0; i < picker->pick_count; i++) {
        struct json_pick *pick = &picker->picks[i];
        if (pick->matched < picker->depth)
            continue;
        if (pick->copying) {
            pick_copy(pick, end);
            pick->copying = false;
            pick->found = true;
        }
        if (picker->depth)
            pick_move(pick, picker->depth - 1);
    }
    picker->wants_name = picker->depth && picker->indexes[picker->depth - 1] < 0;
    if (!picker->depth)
        end_document(picker);
}

/* Returns what follows the closing quote, or `end` with `in_string` still set. */
static inline const char *pass_string(struct json_picker *picker, const char *at, const char *end)
{
    bool escaped = picker->escaped;
    while (at < end) {
        at = json_scan_plain(at + escaped, end);
        if (at < end && *at == '"') {
            picker->in_string = picker->escaped = false;
            return at + 1;
        }
        escaped = at < end && *at++ == '\\';
    }
    picker->in_string = true;
    picker->escaped = escaped;
    return end;
}

/* `from` is the opening quote, or the start of the piece for a name that began in an earlier one. */
static const char *read_name(struct json_picker *picker, const char *from, const char *at, const char *end)
{
    at = pass_string(picker, at, end);
    slice name = slice_between(from, at);
    if (picker->in_string || picker->name_length) {
        if (picker->name_length + name.length <= sizeof picker->name)
            slice_put(picker->name + picker->name_length, name);
        picker->name_length += name.length;
        name = (slice){picker->name, picker->name_length};
    }
    if (!picker->in_string) {
        if (name.length <= sizeof picker->name)
            match_step(picker, name, -1);
        picker->name_length = 0;
        picker->wants_name = false;
    }
    return at;
}

/* Through containers that no pointer leads into. */
static const char *pass_containers(struct json_picker *picker, const char *at, const char *end)
{
    size_t open = picker->skipped;
    if (picker->in_string)
        at = pass_string(picker, at, end);
    while (open && at < end) {
        enum byte_kind kind = kind_of(*at++);
        if (kind == QUOTE)
            at = pass_string(picker, at, end);
        else if (kind > QUOTE)
            open = kind == OPENER ? open + 1 : open - 1;
    }
    picker->skipped = open;
    return at;
}

/* Goes on with a value that has begun, and that no pointer leads into. */
static const char *pass_value(struct json_picker *picker, const char *at, const char *end)
{
    if (picker->skipped) {
        at = pass_containers(picker, at, end);
    } else if (picker->in_string) {
        at = pass_string(picker, at, end);
    } else {
        while (at < end && kind_of(*at) == WORD)
            at++;
        picker->in_word = at == end;
    }
    if (!picker->skipped && !picker->in_string && !picker->in_word)
        end_value(picker, at);
    return at;
}

static const char *read_token(struct json_picker *picker, const char *at, const char *end)
{
    enum byte_kind kind = kind_of(*at);
    if (kind == SPACE || (!picker->depth && (kind == CLOSER || (*at == '[' && picker->splits_arrays))))
        return at + 1;
    if (kind == CLOSER) {
        picker->depth--;
        end_value(picker, at + 1);
        return at + 1;
    }
    if (kind == QUOTE && picker->wants_name)
        return read_name(picker, at, at + 1, end);
    if (begin_value(picker, at) && kind == OPENER) {
        picker->wants_name = *at == '{';
        picker->indexes[picker->depth++] = picker->wants_name ? -1 : 0;
        return at + 1;
    }
    picker->skipped = kind == OPENER;
    picker->in_string = kind == QUOTE;
    return pass_value(picker, at + 1, end);
}

/* Whether JSON can spell this step only as it stands, or with `\u00` escapes. */
static bool is_plain_name(slice step)
{
    for (size_t i = 0; i < step.length; i++)
        if (!isalnum((unsigned char)step.data[i]) && step.data[i] != '_' && step.data[i] != '-')
            return false;
    return json_step_index(step) < 0;
}

void json_picker_init(struct json_picker *picker, struct json_pick *picks, size_t count,
                      void (*document)(struct json_picker *picker))
{
    *picker = (struct json_picker){
        .picks = picks, .pick_count = count, .document = document, .splits_arrays = true};
    for (size_t i = 0; i < count; i++) {
        for (slice rest = picks[i].pointer; rest.length; picks[i].steps++) {
            slice step = json_pointer_take(&rest);
            picks[i].clue = is_plain_name(step) ? step : picks[i].clue;
        }
        pick_move(&picks[i], 0);
        picker->splits_arrays &= json_step_index(picks[i].step) < 0;
    }
}

void json_picker_read(struct json_picker *picker, slice piece)
{
    if (!piece.length)
        return;
    const char *at = piece.data, *end = at + piece.length;
    for (size_t i = 0; i < picker->pick_count; i++)
        picker->picks[i].from = at;
    if (picker->name_length)
        at = read_name(picker, at, at, end);
    else if (picker->skipped || picker->in_string || picker->in_word)
        at = pass_value(picker, at, end);
    while (at < end)
        at = read_token(picker, at, end);
    for (size_t i = 0; i < picker->pick_count; i++)
        if (picker->picks[i].copying)
            pick_copy(&picker->picks[i], end);
}

slice json_picker_barren_start(const struct json_picker *picker, slice text)
{
    if (!text.data)
        return text;
    const char *end = text.data + text.length;
    for (size_t i = 0; i < picker->pick_count; i++) {
        slice clue = picker->picks[i].clue;
        const char *hit =
            clue.length ? memmem(text.data, (size_t)(end - text.data), clue.data, clue.length) : text.data;
        end = hit ? hit : end;
    }
    for (const char *at = text.data; (at = memchr(at, '\\', (size_t)(end - at))); at++)
        if (slice_starts_with(slice_between(at, end), SLICE("\\u00")))
            return slice_between(text.data, at);
    return slice_between(text.data, end);
}

void json_picker_finish(struct json_picker *picker)
{
    if (picker->in_word && !picker->depth)
        json_picker_read(picker, SLICE(" "));
    end_document(picker);
    for (size_t i = 0; picker->depth && i < picker->pick_count; i++)
        pick_move(&picker->picks[i], 0);
    picker->in_string = picker->in_word = picker->escaped = picker->wants_name = false;
    picker->depth = picker->skipped = picker->name_length = 0;
}

void json_picker_free(struct json_picker *picker)
{
    for (size_t i = 0; i < picker->pick_count; i++)
        pick_forget(&picker->picks[i]);
}

slice json_pick_span(const struct json_pick *pick)
{
    bool whole = pick->found && !pick->too_long && !pick->value.failed;
    return whole ? json_span_parse(buffer_contents(&pick->value)) : SLICE_NONE;
}
