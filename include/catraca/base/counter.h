/* Metric counters. One thread writes each, with no locked instruction; any thread may read it. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct counter {
    _Atomic int64_t value;
};

static inline int64_t counter_read(const struct counter *counter)
{
    return atomic_load_explicit(&counter->value, memory_order_relaxed);
}

static inline void counter_add(struct counter *counter, int64_t amount)
{
    atomic_store_explicit(&counter->value, counter_read(counter) + amount, memory_order_relaxed);
}

enum { HISTOGRAM_BUCKETS = 28 };

/* Bucket N counts the values above 2^(N-1) and up to 2^N; the last takes all larger ones. */
struct histogram {
    struct counter buckets[HISTOGRAM_BUCKETS];
    struct counter sum;
};

static inline void histogram_add(struct histogram *histogram, int64_t value)
{
    int bucket = value <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)value - 1);
    counter_add(&histogram->buckets[bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1], 1);
    counter_add(&histogram->sum, value);
}
