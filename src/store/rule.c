#include "rule.h"

#include <time.h>

#define WEEK (7 * DAY)
#define FIRST_MONDAY (4 * DAY)

static int64_t at_most(__int128 value, int64_t most)
{
    return value < most ? (int64_t)value : most;
}

static int64_t greatest_common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The pace is kept in lowest terms, so that 60/min and 1/s read each other's fractions. */
static void derive_gcra(struct rule *rule)
{
    const struct rule_source *source = &rule->source;
    rule->fraction_scale = greatest_common_divisor(source->count, source->period);
    rule->denominator = source->count / rule->fraction_scale;
    __int128 numerator = source->period / rule->fraction_scale;

    __int128 cost = numerator * source->cost;
    rule->cost = at_most(cost / rule->denominator, STEP_MAX);
    rule->cost_fraction = (int64_t)(cost % rule->denominator);
    if (source->cost > source->burst) {
        rule->allowance = -1;
        return;
    }
    __int128 allowance = numerator * (source->burst - source->cost);
    rule->allowance = at_most(allowance / rule->denominator, STEP_MAX - rule->cost - 1);
    rule->allowance_fraction = (int64_t)(allowance % rule->denominator);
}

static void derive(struct rule *rule)
{
    const struct rule_source *source = &rule->source;
    if (source->algorithm == ALGORITHM_GCRA) {
        derive_gcra(rule);
        return;
    }
    if (source->algorithm == ALGORITHM_CONCURRENCY) {
        rule->cost = source->cost > 0;
        rule->period = source->job_expires > LEASE_LENGTH ? source->job_expires : LEASE_LENGTH;
    } else {
        rule->cost = at_most(source->cost, STEP_MAX);
        rule->period = source->period;
    }
    rule->allowance = source->count - rule->cost;
}

struct rule *rule_of(struct rule_cache *cache, const struct charge *charge)
{
    const struct limit *limit = charge->limit;
    struct rule_source source = {
        .count = charge->rate.count,
        .burst = charge->rate.burst,
        .period = charge->rate.period,
        .cost = charge->cost,
        .block_for = limit->block_for,
        .job_expires = limit->job ? limit->job->expires : 0,
        .months = limit->algorithm == ALGORITHM_FIXED_WINDOW ? charge->rate.months : 0,
        .algorithm = (uint16_t)limit->algorithm,
        .action = (uint8_t)charge->action,
        .count_refused = limit->count_refused,
    };
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t hash = (limit->index << 8 | source.action) * golden_ratio;
    hash = (hash + (uint64_t)source.count + ((uint64_t)source.cost << 20)) * golden_ratio;
    hash = (hash + (uint64_t)source.period + ((uint64_t)source.burst << 20)) * golden_ratio;

    struct rule *rule = &cache->rules[(hash >> 48) % COUNT_OF(cache->rules)];
    if (memcmp(&rule->source, &source, sizeof source) != 0) {
        *rule = (struct rule){.source = source};
        derive(rule);
    }
    return rule;
}

/* Runs of months are counted from the January of year 0, so that three make a quarter. */
static int64_t months_end(int64_t now, int months)
{
    struct tm date;
    gmtime_r(&(time_t){now / SECOND}, &date);
    int month = (date.tm_year + 1900) * 12 + date.tm_mon;
    month += months - month % months;
    return timegm(&(struct tm){.tm_year = month / 12 - 1900, .tm_mon = month % 12, .tm_mday = 1}) * SECOND;
}

int64_t rule_window_end(struct rule *rule, int64_t now)
{
    if (now >= rule->window_seen && now < rule->window_end)
        return rule->window_end;
    int64_t origin = rule->period % WEEK == 0 ? FIRST_MONDAY : 0;
    rule->window_seen = now;
    rule->window_end = rule->source.months ? months_end(now, rule->source.months)
                                           : now - (now - origin) % rule->period + rule->period;
    return rule->window_end;
}

void rule_report(struct rule *rule, const struct record *record, bool had_room, int64_t now,
                 struct charge *charge)
{
    struct charge_state *state = &charge->state;
    *state = (struct charge_state){
        .counted = true, .had_room = had_room, .now = now, .blocked_until = record->blocked ? record->at : 0};
    if (rule->source.algorithm == ALGORITHM_GCRA) {
        state->backlog = record->used;
        state->backlog_fraction = record->extra % rule->denominator * rule->fraction_scale;
        return;
    }
    state->used = record->used;
    state->previous = record->extra;
    if (rule->source.algorithm != ALGORITHM_CONCURRENCY)
        state->window_end = rule_window_end(rule, now);
}

bool call_is_admitted(const struct store_call *call)
{
    for (const struct charge *charge = call->charges; charge < call->charges + call->count; charge++)
        if (charge_gates(charge) &&
            (charge->state.counted ? !charge->state.had_room : charge->limit->fail_closed))
            return false;
    return true;
}
