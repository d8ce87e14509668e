#include "catraca/base/slice.h"

/* Eight bytes, with their ASCII capitals lowered. */
static uint64_t lower_word(const char *at)
{
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t word;
    memcpy(&word, at, sizeof word);
    uint64_t low = word & ones * 0x7f;
    uint64_t capitals = ((low + ones * (0x80 - 'A')) ^ (low + ones * (0x7f - 'Z'))) & ~word & ones * 0x80;
    return word | capitals >> 2;
}

bool ascii_equal_nocase(const char *a, const char *b, size_t length)
{
    if (length >= 8) {
        for (size_t i = 0; i + 8 < length; i += 8)
            if (lower_word(a + i) != lower_word(b + i))
                return false;
        return lower_word(a + length - 8) == lower_word(b + length - 8);
    }
    for (size_t i = 0; i < length; i++)
        if (a[i] != b[i] && ascii_lower(a[i]) != ascii_lower(b[i]))
            return false;
    return true;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

slice slice_trim(slice text)
{
    while (text.length && is_blank(text.data[0]))
        text = slice_skip(text, 1);
    while (text.length && is_blank(text.data[text.length - 1]))
        text.length--;
    return text;
}

slice slice_cut(slice *rest, char separator)
{
    slice whole = *rest;
    const char *found = whole.length ? memchr(whole.data, separator, whole.length) : NULL;
    if (!found) {
        *rest = SLICE_NONE;
        return whole;
    }
    *rest = slice_between(found + 1, whole.data + whole.length);
    return slice_between(whole.data, found);
}

bool slice_to_integer(slice text, int64_t *value)
{
    if (text.length == 0 || text.length > 18)
        return false;
    int64_t sum = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        sum = sum * 10 + (text.data[i] - '0');
    }
    *value = sum;
    return true;
}

/* Not snprintf: a request writes several numbers, and each call of it costs as much as parsing a head. */
slice slice_from_integer(int64_t value, char storage[static DECIMAL_SIZE])
{
    char *end = storage + DECIMAL_SIZE, *at = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";
    for (; rest >= 10; rest /= 100)
        memcpy(at -= 2, pairs + rest % 100 * 2, 2);
    if (rest || at == end)
        *--at = (char)('0' + rest);
    if (value < 0)
        *--at = '-';
    return slice_between(at, end);
}
