#include "catraca/base/clock.h"

#include <time.h>

static int64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

int64_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_steady(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

slice clock_format(int64_t wall, char storage[static TIMESTAMP_SIZE])
{
    /* An access log asks for the same second thousands of times. */
    static _Thread_local time_t cached_second = -1;
    static _Thread_local char cached[TIMESTAMP_SIZE];
    time_t second = wall / SECOND;
    if (second != cached_second) {
        struct tm parts;
        strftime(cached, sizeof cached, "%Y-%m-%dT%H:%M:%S.000Z", gmtime_r(&second, &parts));
        cached_second = second;
    }
    memcpy(storage, cached, TIMESTAMP_SIZE);
    char *digit = storage + TIMESTAMP_SIZE - sizeof "0Z";
    for (int64_t rest = wall % SECOND / MILLISECOND; rest > 0; rest /= 10)
        *digit-- = (char)('0' + rest % 10);
    return (slice){storage, TIMESTAMP_SIZE - 1};
}
