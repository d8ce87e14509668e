/* As a chunked body, the input reads the same however it is cut. As content, it survives being chunked. */
#include "http1_replay.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const slice head = SLICE_INIT("PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");

static struct buffer in_chunks(slice content, size_t chunk_size)
{
    struct buffer request = {0};
    buffer_add(&request, head);
    while (content.length) {
        slice chunk = slice_first(content, content.length < chunk_size ? content.length : chunk_size);
        content = slice_skip(content, chunk.length);
        replay_add_chunk(&request, chunk, false, NULL);
    }
    replay_add_chunk(&request, SLICE(""), true, NULL);
    return request;
}

static bool survives_chunking(slice content, size_t chunk_size)
{
    struct buffer sent = in_chunks(content, chunk_size), expected = in_chunks(content, SIZE_MAX);
    struct replay replay = replay_run(buffer_contents(&sent), SLICE_NONE, (struct arrival){0, 61});
    bool same = !replay.ending && slice_equal(buffer_contents(&replay.wire), buffer_contents(&expected));
    replay_free(&replay);
    buffer_free(&sent);
    buffer_free(&expected);
    return same;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    slice bytes = {(const char *)data, size};
    struct buffer request = {0};
    buffer_add(&request, head);
    buffer_add(&request, bytes);
    if (!replay_is_sound(buffer_contents(&request), SLICE_NONE,
                         (struct arrival){head.length, size % 7 + 1}) ||
        !survives_chunking(bytes, size % 37 + 1))
        abort();
    buffer_free(&request);
    return 0;
}
