/* What each algorithm makes of a store's raw state. All of it is exact: no float, and no rounded interval. */
#pragma once

#include "catraca/base/clock.h"
#include "catraca/policy/charge.h"

/* Holds a count times a period. */
typedef __int128 wide;

struct measure {
    int64_t used;    /* whole units, rounded up; past the burst when the bucket is in debt */
    int64_t full_in; /* microseconds until nothing is used */
    int64_t wait;    /* microseconds until the charge's cost fits; `full_in` if it never can */
};

struct measure gcra_measure(const struct charge *charge);
struct measure fixed_window_measure(const struct charge *charge);
struct measure sliding_window_measure(const struct charge *charge);
struct measure concurrency_measure(const struct charge *charge);

/* Rounds up, gives 0 for less, and saturates with room to add a time of day. */
static inline int64_t divide_up(wide dividend, int64_t divisor)
{
    const int64_t most = INT64_MAX / 2;
    if (dividend <= 0)
        return 0;
    if (dividend <= most)
        return ((int64_t)dividend - 1) / divisor + 1;
    wide quotient = (dividend - 1) / divisor + 1;
    return quotient < most ? (int64_t)quotient : most;
}
