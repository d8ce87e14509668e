/* GCRA. Time is reckoned here in ticks of 1/count microsecond, so that one unit is exactly `period` ticks. */
#include "algorithm.h"

struct measure gcra_measure(const struct charge *charge)
{
    const struct rate *rate = &charge->rate;
    wide backlog = (wide)charge->state.backlog * rate->count + charge->state.backlog_fraction;
    int64_t spare = charge->cost < rate->burst ? rate->burst - charge->cost : 0;
    return (struct measure){
        .used = divide_up(backlog, rate->period),
        .full_in = charge->state.backlog + (charge->state.backlog_fraction > 0),
        .wait = divide_up(backlog - (wide)spare * rate->period, rate->count),
    };
}
