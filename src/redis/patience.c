#include "patience.h"

#include <sys/param.h>

/* How often a waiter looks at the clock. A gap of three times this means that the thread was held up. */
static int64_t tick(const struct patience *patience)
{
    return MIN(MAX(patience->timeout / 25, 2 * MILLISECOND), 100 * MILLISECOND);
}

int64_t patience_now(struct patience *patience)
{
    int64_t steady = clock_steady(), counted = MIN(steady - patience->read_at, 3 * tick(patience));
    patience->read_at = steady;
    return patience->now += counted;
}

void patience_wait(const struct patience *patience, struct timer *timer, int64_t until)
{
    timer_set(timer, MAX(MIN(until - patience->now, tick(patience)), 0));
}
