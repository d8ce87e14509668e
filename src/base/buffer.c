#include "catraca/base/buffer.h"

#include "catraca/base/block.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool enlarge(struct buffer *buffer, size_t needed)
{
    size_t capacity = buffer->capacity ? buffer->capacity * 2 : BLOCK_SIZE;
    if (capacity < needed)
        capacity = needed;
    char *data = capacity == BLOCK_SIZE ? block_take() : realloc(buffer->data, capacity);
    if (!data)
        return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

char *buffer_grow(struct buffer *buffer, size_t size)
{
    /* Sliding only when the gap is as long as the contents keeps the copying linear. */
    size_t length = buffer_length(buffer);
    if (buffer->start && buffer->start >= length) {
        memcpy(buffer->data, buffer->data + buffer->start, length);
        buffer->start = 0;
        buffer->end = length;
    }
    if (buffer->capacity - buffer->end > size ||
        (size < PTRDIFF_MAX / 2 && enlarge(buffer, buffer->end + size + 1)))
        return buffer->data + buffer->end;
    buffer->failed = true;
    return NULL;
}

void buffer_add_integer(struct buffer *buffer, int64_t value)
{
    char digits[DECIMAL_SIZE];
    buffer_add(buffer, slice_from_integer(value, digits));
}

void buffer_add_format(struct buffer *buffer, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    buffer_add(buffer, (slice){text, (size_t)length});
    free(text);
}

void buffer_consume(struct buffer *buffer, size_t count)
{
    buffer->start += count;
    if (buffer->start == buffer->end && !buffer->failed)
        buffer_free(buffer);
}

void buffer_free(struct buffer *buffer)
{
    if (buffer->capacity == BLOCK_SIZE)
        block_give(buffer->data);
    else
        free(buffer->data);
    *buffer = (struct buffer){0};
}
