/* memmem is slow over a model's events, where the letters of a word are common. This tests 64 places at a
 * time for the word's first two bytes and its last, and leaves only the likely ones to memmem. */
#include "vectors.h"

enum { STRIDE = 64 };

/* Defines a test of whether the word may start in the STRIDE bytes at `start`. */
#define SIEVE(name, width, bits_of)                                                           \
    static inline bool name(const char *start, slice word)                                    \
    {                                                                                         \
        typedef char lanes __attribute__((vector_size(width)));                               \
        size_t second = word.length > 1, last = word.length - 1;                              \
        lanes hits = {0}, firsts, seconds, lasts;                                             \
        _Pragma("GCC unroll 4") for (size_t i = 0; i < STRIDE; i += (width))                  \
        {                                                                                     \
            memcpy(&firsts, start + i, sizeof firsts);                                        \
            memcpy(&seconds, start + i + second, sizeof seconds);                             \
            memcpy(&lasts, start + i + last, sizeof lasts);                                   \
            hits |= (lanes)(firsts == word.data[0]) & (lanes)(seconds == word.data[second]) & \
                    (lanes)(lasts == word.data[last]);                                        \
        }                                                                                     \
        return bits_of(hits);                                                                 \
    }

SIEVE(may_hold, 16, bits_of_16)
WIDE SIEVE(may_hold_wide, WIDE_LANES, bits_of_wide)

/* The first stride from `at` that may hold the word, or NULL. The one at `final` overlaps the one before. */
static inline const char *sift(const char *at, const char *final, slice word,
                               bool (*sieve)(const char *, slice))
{
    for (; at < final; at += STRIDE)
        if (sieve(at, word))
            return at;
    return sieve(final, word) ? final : NULL;
}

WIDE FLATTEN static const char *sift_wide(const char *at, const char *final, slice word)
{
    return sift(at, final, word, may_hold_wide);
}

slice slice_before(slice text, slice word)
{
    size_t window = STRIDE + word.length - 1;
    const char *found = NULL;
    if (text.length >= window) {
        const char *final = text.data + (text.length - window);
        for (const char *at = text.data; !found; at += STRIDE) {
            at = has_wide_vectors() ? sift_wide(at, final, word) : sift(at, final, word, may_hold);
            found = at ? memmem(at, window, word.data, word.length) : NULL;
            if (!at || at == final)
                break;
        }
    } else if (text.length) {
        found = memmem(text.data, text.length, word.data, word.length);
    }
    return found ? slice_between(text.data, found) : text;
}
