/* For json_skip.c and json_sift.c: what 64 bytes of JSON hold, with a bit for each byte. */
#pragma once

#include "vectors.h"

enum { BLOCK = 64 };

struct block {
    uint64_t quotes, backslashes, openers, closers;
    uint64_t separators; /* the bytes that may come before a string */
    uint64_t foreign;    /* those that start a comment or a string in looser dialects */
};

/* Defines a classifier that takes `width` bytes at a time.
 * `[` differs from `{` only in the bit 0x20, as `]` does from `}`, and `#` from `'` only in 4.
 * Tests that exclude each other are added, since gcc compiles `|` on them into slower blends. */
#define CLASSIFIER(name, width, bits_of)                                                       \
    static inline struct block name(const char *at)                                            \
    {                                                                                          \
        typedef char flags __attribute__((vector_size(width)));                                \
        struct block block = {0};                                                              \
        _Pragma("GCC unroll 4") for (int i = 0; i < BLOCK; i += (width))                       \
        {                                                                                      \
            unsigned char bytes __attribute__((vector_size(width)));                           \
            memcpy(&bytes, at + i, sizeof bytes);                                              \
            flags openers = (flags)((bytes | 0x20) == '{');                                    \
            flags marks = (flags)(bytes == ',') + (flags)(bytes == ':');                       \
            flags separators = openers + marks + (flags)(bytes <= ' ');                        \
            flags foreign = (flags)((bytes | 4) == '\'') + (flags)(bytes == '/');              \
            block.quotes |= (uint64_t)(uint32_t)bits_of((flags)(bytes == '"')) << i;           \
            block.backslashes |= (uint64_t)(uint32_t)bits_of((flags)(bytes == '\\')) << i;     \
            block.openers |= (uint64_t)(uint32_t)bits_of(openers) << i;                        \
            block.closers |= (uint64_t)(uint32_t)bits_of((flags)((bytes | 0x20) == '}')) << i; \
            block.separators |= (uint64_t)(uint32_t)bits_of(separators) << i;                  \
            block.foreign |= (uint64_t)(uint32_t)bits_of(foreign) << i;                        \
        }                                                                                      \
        return block;                                                                          \
    }

CLASSIFIER(classify, 16, bits_of_16)
WIDE CLASSIFIER(classify_wide, WIDE_LANES, bits_of_wide)

/* The escaped bytes. `*pending` says whether the first is one, and then whether the one after the last is.
 * In a run of backslashes, every other one escapes: those at even places if the run starts at one. Adding
 * its first bit to a run clears it, which tells the two kinds of run apart. */
static inline uint64_t find_escaped(uint64_t backslashes, size_t length, bool *pending)
{
    const uint64_t even = 0x5555555555555555;
    uint64_t first = *pending;
    backslashes &= ~first;
    uint64_t odd_starts = backslashes & ~(backslashes << 1) & ~even;
    uint64_t escapers = backslashes & (~even ^ (backslashes + odd_starts));
    *pending = escapers >> (length - 1);
    return escapers << 1 | first;
}
