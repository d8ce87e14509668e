#include "catraca/net/loop.h"

/* In `armed_for`: the timer is due, and expires once the loop has polled one more time. */
enum { LAST_TURN = -1 };

static void arm(struct timer *timer, int64_t armed_for, int64_t delay)
{
    struct timeval wait = {delay / SECOND, delay % SECOND};
    timer->armed_for = event_add(&timer->event, &wait) == 0 ? armed_for : 0;
}

static void on_timeout(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct timer *timer = argument;
    bool polled_since_due = timer->armed_for == LAST_TURN;
    timer->armed_for = 0;
    if (!timer->due)
        return;
    int64_t left = timer->due - loop_now(timer->loop);
    if (left > 0) {
        arm(timer, timer->due, left);
    } else if (!polled_since_due) {
        /* If this thread was held up, what the timer waits for may be in a socket already. */
        arm(timer, LAST_TURN, 0);
    } else {
        timer->due = 0;
        timer->expired(timer);
    }
}

void timer_init(struct timer *timer, struct loop *loop, void (*expired)(struct timer *timer))
{
    timer->expired = expired;
    timer->loop = loop;
    timer->due = timer->armed_for = 0;
    evtimer_assign(&timer->event, loop_base(loop), on_timeout, timer);
}

void timer_set(struct timer *timer, int64_t delay)
{
    if (delay < 0)
        delay = 0;
    timer->due = loop_now(timer->loop) + delay;
    if (timer->armed_for <= 0 || timer->due < timer->armed_for)
        arm(timer, timer->due, delay);
}

void timer_clear(struct timer *timer)
{
    timer->due = 0;
}

void timer_stop(struct timer *timer)
{
    if (timer->armed_for)
        event_del(&timer->event);
    timer->due = timer->armed_for = 0;
}
