/* Says what an outage means for requests: once for the process, however many workers meet it.
 * The Redis client says where and why. */
#pragma once

#include "catraca/base/log.h"

/* Shared by a process's stores. Zeroed, it is ready. */
struct outage {
    atomic_size_t workers; /* those that have failed a call and not yet recovered */
    struct log_gate warning, script_error;
};

void outage_enter(struct outage *outage, bool fallback_local);
void outage_leave(struct outage *outage);
