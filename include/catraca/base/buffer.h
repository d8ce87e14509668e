/* A queue of bytes that holds memory only while it holds bytes. A zeroed buffer is empty and ready.
 * When memory runs out, `failed` is set and stays so until buffer_free: write freely, then check once. */
#pragma once

#include "catraca/base/slice.h"

struct buffer {
    char *data;
    size_t start, end, capacity;
    bool failed;
};

static inline size_t buffer_length(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Valid until the buffer next changes. */
static inline slice buffer_contents(const struct buffer *buffer)
{
    return buffer->data ? (slice){buffer->data + buffer->start, buffer_length(buffer)} : SLICE("");
}

MUST_USE char *buffer_grow(struct buffer *buffer, size_t size);

/* Room for `size` more bytes, or NULL. buffer_commit then says where the writing ended. */
MUST_USE static inline char *buffer_reserve(struct buffer *buffer, size_t size)
{
    return buffer->capacity - buffer->end > size ? buffer->data + buffer->end : buffer_grow(buffer, size);
}

static inline void buffer_commit(struct buffer *buffer, const char *end)
{
    buffer->end = (size_t)(end - buffer->data);
}

static inline void buffer_add(struct buffer *buffer, slice bytes)
{
    char *room = buffer_reserve(buffer, bytes.length);
    if (room)
        buffer_commit(buffer, slice_put(room, bytes));
}

void buffer_add_integer(struct buffer *buffer, int64_t value);
PRINTF_LIKE(2) void buffer_add_format(struct buffer *buffer, const char *format, ...);

/* Drops `count` bytes from the front, and the memory with the last of them. */
void buffer_consume(struct buffer *buffer, size_t count);
void buffer_free(struct buffer *buffer);
