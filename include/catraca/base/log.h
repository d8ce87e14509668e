/* The diagnostic log: one line a message on stderr, from any thread.
 * Control characters are replaced, so text from outside cannot forge a line. Never pass a credential. */
#pragma once

#include "catraca/base/compiler.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

PRINTF_LIKE(2) void log_line(const char *level, const char *format, ...);

#define log_info(...) log_line("info", __VA_ARGS__)
#define log_warn(...) log_line("warn", __VA_ARGS__)
#define log_error(...) log_line("error", __VA_ARGS__)

/* Keeps a message that traffic can cause from flooding the log. A zeroed gate is open; threads may share it.
 */
struct log_gate {
    _Atomic int64_t closed_until;
};

/* True at most once a `period`. */
bool log_gate_pass(struct log_gate *gate, int64_t period);
