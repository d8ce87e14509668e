/* A fixed window: a tally that is forgotten, debt and all, when the window ends. */
#include "algorithm.h"

struct measure fixed_window_measure(const struct charge *charge)
{
    const struct charge_state *state = &charge->state;
    int64_t full_in = state->used ? state->window_end - state->now : 0;
    bool fits = charge->cost <= charge->rate.count - state->used;
    return (struct measure){.used = state->used, .full_in = full_in, .wait = fits ? 0 : full_in};
}
