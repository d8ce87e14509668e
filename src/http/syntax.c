#include "syntax.h"

#include "catraca/http/message.h"

const char *http_skip_token(const char *at, const char *end)
{
    /* One mark for each byte value, 32 to a row. */
    static const char is_token[256] = "................................"
                                      ".t.ttttt..tt.tt.tttttttttt......"
                                      ".tttttttttttttttttttttttttt...tt"
                                      "ttttttttttttttttttttttttttt.t.t.";
    while (at < end && is_token[(unsigned char)*at] == 't')
        at++;
    return at;
}

/* Whether any of eight bytes is below a space, or is DEL. */
static bool has_control(const char *at)
{
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t word;
    memcpy(&word, at, sizeof word);
    uint64_t del = word ^ (ones * 0x7f);
    return (((word - ones * ' ') & ~word) | ((del - ones) & ~del)) & (ones * 0x80);
}

const char *http_skip_field_value(const char *at, const char *end)
{
    while (end - at >= 8 && !has_control(at))
        at += 8;
    while (at < end && (((unsigned char)*at >= ' ' && *at != 0x7f) || *at == '\t'))
        at++;
    return at;
}

bool http_is_token(slice text)
{
    return text.length && http_skip_token(text.data, text.data + text.length) == text.data + text.length;
}

bool http_is_field_value(slice text)
{
    return !text.length ||
           http_skip_field_value(text.data, text.data + text.length) == text.data + text.length;
}

bool http_list_has(slice list, slice token)
{
    while (list.data)
        if (slice_equal_nocase(slice_trim(slice_cut(&list, ',')), token))
            return true;
    return false;
}
