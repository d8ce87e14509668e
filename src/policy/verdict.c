/* From the state that a store returned to each limit's figures, and from those to the verdict. */
#include "algorithm.h"
#include "catraca/policy/decision.h"

static struct measure measure_of(const struct charge *charge)
{
    switch (charge->limit->algorithm) {
    case ALGORITHM_FIXED_WINDOW:
        return fixed_window_measure(charge);
    case ALGORITHM_SLIDING_WINDOW:
        return sliding_window_measure(charge);
    case ALGORITHM_CONCURRENCY:
        return concurrency_measure(charge);
    default:
        return gcra_measure(charge);
    }
}

void standing_measure(struct standing *standing, const struct charge *charge)
{
    const struct charge_state *state = &charge->state;
    struct measure measure = measure_of(charge);
    standing->remaining = measure.used < charge->rate.burst ? charge->rate.burst - measure.used : 0;
    if (state->blocked_until > state->now) {
        standing->remaining = 0;
        measure.full_in = measure.wait = state->blocked_until - state->now;
    }
    standing->count = measure.used;
    standing->full_in = divide_up(measure.full_in, SECOND);
    standing->full_at = divide_up((wide)state->now + measure.full_in, SECOND);
    standing->wait = measure.wait;
}

int64_t rate_window_seconds(const struct rate *rate)
{
    return divide_up(rate->period, SECOND);
}

static void settle(struct decision *decision, enum verdict verdict, size_t deciding)
{
    decision->verdict = verdict;
    decision->deciding = deciding;
}

void decision_judge(struct decision *decision)
{
    /* Over those that had room too: one that counts refusals may have just run out. */
    int64_t longest_wait = 1;

    settle(decision, VERDICT_ALLOWED, 0);
    for (size_t i = 0; i < decision->count; i++) {
        const struct charge *charge = &decision->charges[i];
        struct standing *standing = &decision->standings[i];
        if (!charge->state.counted) {
            if (charge->limit->fail_closed && !charge->limit->shadow &&
                decision->verdict != VERDICT_UNAVAILABLE)
                settle(decision, VERDICT_UNAVAILABLE, i);
            continue;
        }
        standing_measure(standing, charge);
        standing->refused = !charge->state.had_room && charge->action != CHARGE_READ;
        if (charge->limit->shadow)
            continue;
        if (standing->wait > longest_wait)
            longest_wait = standing->wait;
        if (!standing->refused || decision->verdict == VERDICT_UNAVAILABLE)
            continue;
        if (decision->verdict == VERDICT_ALLOWED ||
            standing->wait > decision->standings[decision->deciding].wait)
            settle(decision, VERDICT_REFUSED, i);
    }
    if (decision->verdict == VERDICT_REFUSED)
        decision->retry_after = divide_up(longest_wait, SECOND);
    else
        decision->retry_after = decision->verdict == VERDICT_UNAVAILABLE ? UNAVAILABLE_RETRY_AFTER : 0;
}
