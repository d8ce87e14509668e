#include "catraca/base/log.h"

#include "catraca/base/clock.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { STALL_MILLISECONDS = 20 };

void log_line(const char *level, const char *format, ...)
{
    char message[1024], timestamp[TIMESTAMP_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *at = message; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            *at = '?';
    /* A reader that has stalled costs the line, not the thread. */
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, STALL_MILLISECONDS) != 0)
        fprintf(stderr, "%s %s %s\n", clock_format(clock_wall(), timestamp).data, level, message);
}

bool log_gate_pass(struct log_gate *gate, int64_t period)
{
    int64_t now = clock_steady(), until = atomic_load(&gate->closed_until);
    return now >= until && atomic_compare_exchange_strong(&gate->closed_until, &until, now + period);
}
