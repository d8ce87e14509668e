/* The clock that a client's timeouts run on. It stands still while this thread does, so that a busy or
 * stopped gateway does not blame Redis for its own delay. It keeps time only while someone waits on it. */
#pragma once

#include "catraca/net/loop.h"

struct patience {
    int64_t timeout;
    int64_t now;
    int64_t read_at; /* by clock_steady */
};

/* Brings `now` and `read_at` up to date, and returns `now`. */
int64_t patience_now(struct patience *patience);

/* Sets the timer to expire at `until`, or sooner: its owner checks the time, and waits again. */
void patience_wait(const struct patience *patience, struct timer *timer, int64_t until);
