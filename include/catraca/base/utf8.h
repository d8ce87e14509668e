/* Code points to and from UTF-8. */
#pragma once

#include "catraca/base/slice.h"

/* `point` is at most U+10FFFF. */
static inline slice utf8_encode(uint32_t point, char storage[static 4])
{
    static const unsigned char leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, point >>= 6)
        storage[i] = (char)(0x80 | (point & 0x3F));
    storage[0] = (char)(leads[length] | point);
    return (slice){storage, length};
}

/* The length of the sequence of two to four bytes that opens `text`, which is not empty; 0 for ASCII, and for
 * a sequence that is broken, overlong or past U+10FFFF. */
static inline size_t utf8_decode(slice text, uint32_t *point)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text.data;
    size_t length = bytes[0] < 0xE0 ? 2 : bytes[0] < 0xF0 ? 3 : 4;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8 || length > text.length)
        return 0;
    *point = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3F);
    }
    return *point >= least[length] && *point <= 0x10FFFF ? length : 0;
}
