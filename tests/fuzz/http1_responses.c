/* However an upstream's bytes are cut, they are the same responses, and a client reads those same ones. */
#include "http1_replay.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    slice bytes = {(const char *)data, size};
    struct arrival pieces = {0, size % 13 + 1};
    if (!replay_is_sound(bytes, SLICE("GET"), pieces) || !replay_is_sound(bytes, SLICE("HEAD"), pieces))
        abort();
    return 0;
}
