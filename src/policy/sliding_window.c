/* A sliding window: this window's tally, plus the last one's, which fades to nothing as this one passes. */
#include "algorithm.h"

/* How long until a `tally` that fades out in `left` weighs no more than `room`. */
static int64_t time_to_fade(int64_t tally, int64_t left, int64_t room, int64_t period)
{
    return tally ? divide_up((wide)tally * left - (wide)room * period, tally) : 0;
}

struct measure sliding_window_measure(const struct charge *charge)
{
    const struct charge_state *state = &charge->state;
    int64_t period = charge->rate.period, left = state->window_end - state->now;
    int64_t room = charge->cost < charge->rate.count ? charge->rate.count - charge->cost : 0;

    struct measure measure = {.used = state->used + divide_up((wide)state->previous * left, period)};
    if (state->used)
        measure.full_in = left + period;
    else if (state->previous)
        measure.full_in = left;
    if (state->used <= room)
        measure.wait = time_to_fade(state->previous, left, room - state->used, period);
    else
        measure.wait = left + time_to_fade(state->used, period, room, period);
    return measure;
}
