/* However a stream is cut into pieces, and whatever ends its lines, its events are the same. */
#include "catraca/http/sse.h"
#include "catraca/base/buffer.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Data never holds a CR, so one marks the end of each event. */
static struct buffer events_of(slice stream, size_t piece_size)
{
    struct sse_reader reader = {0};
    struct buffer events = {0};
    while (stream.length) {
        slice piece = slice_first(stream, stream.length < piece_size ? stream.length : piece_size), data;
        stream = slice_skip(stream, piece.length);
        for (enum sse_step step; (step = sse_read(&reader, &piece, &data)) != SSE_NEEDS_MORE;) {
            if (step == SSE_DATA && memchr(data.data, '\r', data.length))
                abort();
            buffer_add(&events, step == SSE_DATA ? data : SLICE("\r"));
        }
    }
    return events;
}

/* Passing over events leaves a reader where reading them would. */
static void check_passing(slice stream)
{
    struct sse_reader passer = {.state = SSE_IN_NAME, .after_cr = stream.length % 2}, reader = passer;
    slice passed = slice_first(stream, sse_pass_events(&passer, stream)), data;
    while (passed.length)
        sse_read(&reader, &passed, &data);
    if (!sse_is_between_events(&reader) || reader.after_cr != passer.after_cr)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    slice stream = {(const char *)data, size};
    check_passing(stream);
    struct buffer plain = {0};
    for (size_t i = 0; i < size; i++)
        if (data[i] != '\n' || !i || data[i - 1] != '\r')
            buffer_add(&plain, data[i] == '\r' ? SLICE("\n") : (slice){stream.data + i, 1});

    struct buffer expected = events_of(buffer_contents(&plain), SIZE_MAX);
    struct buffer actual = events_of(stream, size % 7 + 1);
    if (!slice_equal(buffer_contents(&expected), buffer_contents(&actual)))
        abort();
    buffer_free(&plain);
    buffer_free(&expected);
    buffer_free(&actual);
    return 0;
}
