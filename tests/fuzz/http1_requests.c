/* However a client's bytes are cut, they are the same requests, and an upstream reads those same ones. */
#include "http1_replay.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!replay_is_sound((slice){(const char *)data, size}, SLICE_NONE, (struct arrival){0, size % 13 + 1}))
        abort();
    return 0;
}
