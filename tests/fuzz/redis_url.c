/* Any text is refused with a reason, or gives addresses that can be dialled and a name that is safe to log.
 */
#include "catraca/config/redis_url.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds)
{
    if (!holds)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct redis_url url, shown;
    const char *error;
    if (redis_url_parse(&arena, (slice){(const char *)data, size}, &url, &error)) {
        require(url.address_count >= 1 && url.address_count <= REDIS_MAX_ADDRESSES && url.database >= 0);
        for (size_t i = 0; i < url.address_count; i++)
            require(url.addresses[i].host[0] && strlen(url.addresses[i].host) < REDIS_HOST_SIZE);
        if (redis_url_parse(&arena, url.display, &shown, &error))
            require(!shown.password.length && !shown.sentinel_password.length &&
                    shown.topology == url.topology);
    } else {
        require(error && error[0]);
    }
    arena_free(&arena);
    return 0;
}
