#include "monitor_probe.h"

#include "catraca/base/log.h"

#include <stdlib.h>

/* Lines go to the log's thread in batches, because waking it costs more than a request does. */
enum { HANDOVER_SIZE = 128 * 1024 };
#define HANDOVER_DELAY (20 * MILLISECOND)

struct monitor *monitor_create(const struct config *config)
{
    struct monitor *monitor = calloc(1, sizeof *monitor);
    if (!monitor) {
        log_error("out of memory");
        return NULL;
    }
    monitor->measuring = config->admin.listen != NULL;
    if (monitor_configure(monitor, config))
        return monitor;
    free(monitor);
    return NULL;
}

bool monitor_configure(struct monitor *monitor, const struct config *config)
{
    const char *target = config->access_log.data;
    if (target && !monitor->log) {
        monitor->log = access_log_open(target);
        if (!monitor->log)
            return false;
    } else if (target && !access_log_reopen(monitor->log, target)) {
        return false;
    }
    config_retain(config);
    if (monitor->config)
        config_release(monitor->config);
    monitor->config = config;
    return true;
}

void monitor_destroy(struct monitor *monitor)
{
    if (!monitor)
        return;
    access_log_close(monitor->log);
    config_release(monitor->config);
    free(monitor);
}

static void hand_over_lines(struct probe *probe)
{
    if (!probe->line_count)
        return;
    access_log_submit(probe->monitor->log, probe->lines.failed ? SLICE_NONE : buffer_contents(&probe->lines),
                      probe->line_count);
    probe->line_count = 0;
    probe->lines.end = 0;
    probe->lines.failed = false;
}

static void on_handover_due(struct timer *timer)
{
    hand_over_lines(CONTAINER_OF(timer, struct probe, handover));
}

struct probe *probe_create(struct monitor *monitor, struct loop *loop, const struct store *store)
{
    struct probe *probe = calloc(1, sizeof *probe);
    if (!probe)
        return NULL;
    probe->monitor = monitor;
    probe->loop = loop;
    probe->store = store;
    probe->measuring = monitor->measuring;
    pthread_mutex_init(&probe->lock, NULL);
    timer_init(&probe->handover, loop, on_handover_due);
    LIST_INSERT_HEAD(&monitor->probes, probe, link);
    monitor->probe_count++;

    probe->top_keys[RANKING_BUSIEST] = top_keys_create();
    probe->top_keys[RANKING_MOST_REFUSED] = top_keys_create();
    if (probe->top_keys[RANKING_BUSIEST] && probe->top_keys[RANKING_MOST_REFUSED])
        probe_configure(probe, monitor->config);
    if (probe->config)
        return probe;
    probe_destroy(probe);
    return NULL;
}

void probe_destroy(struct probe *probe)
{
    if (!probe)
        return;
    hand_over_lines(probe);
    timer_stop(&probe->handover);
    LIST_REMOVE(probe, link);
    probe->monitor->probe_count--;
    for (int i = 0; i < RANKING_COUNT; i++)
        top_keys_destroy(probe->top_keys[i]);
    if (probe->config)
        config_release(probe->config);
    pthread_mutex_destroy(&probe->lock);
    buffer_free(&probe->lines);
    free(probe->outcomes);
    free(probe);
}

struct outcome_counters *probe_outcomes(const struct probe *probe, const struct config *config,
                                        const struct limit *limit)
{
    if (config != probe->config)
        limit = config_find_limit(probe->config, limit->name);
    return limit ? &probe->outcomes[limit->index] : NULL;
}

void probe_configure(struct probe *probe, const struct config *config)
{
    probe->logging = config->access_log.data != NULL;
    /* A key remembers its rate, which this snapshot may have changed. */
    for (int i = 0; i < RANKING_COUNT; i++)
        top_keys_clear(probe->top_keys[i]);
    struct outcome_counters *outcomes = calloc(config->limit_count + 1, sizeof *outcomes);
    if (!outcomes)
        return; /* the limits that it knows go on being counted, by name */
    for (size_t i = 0; probe->config && i < config->limit_count; i++) {
        const struct outcome_counters *kept = probe_outcomes(probe, config, &config->limits[i]);
        for (int outcome = 0; kept && outcome < OUTCOME_COUNT; outcome++)
            counter_add(&outcomes[i].counts[outcome], counter_read(&kept->counts[outcome]));
    }
    const struct config *old_config = probe->config;
    pthread_mutex_lock(&probe->lock);
    free(probe->outcomes);
    probe->outcomes = outcomes;
    probe->config = config_retain(config);
    pthread_mutex_unlock(&probe->lock);
    if (old_config)
        config_release(old_config);
}

void probe_connection(struct probe *probe, int change)
{
    counter_add(change > 0 ? &probe->connections_opened : &probe->connections_closed, 1);
}

static enum outcome outcome_of(const struct decision *decision, size_t index)
{
    const struct charge *charge = &decision->charges[index];
    if (!charge->state.counted)
        return charge->limit->fail_closed && !charge->limit->shadow ? OUTCOME_UNAVAILABLE : OUTCOME_UNCOUNTED;
    if (decision->standings[index].refused)
        return charge->limit->shadow ? OUTCOME_WOULD_REFUSE : OUTCOME_REFUSED;
    return decision->verdict == VERDICT_ALLOWED ? OUTCOME_ALLOWED : OUTCOME_REFUSED_ELSEWHERE;
}

void probe_decision(struct probe *probe, const struct config *config, const struct decision *decision)
{
    if (!probe->measuring || decision->preflight)
        return;
    int64_t now = loop_now(probe->loop);
    for (size_t i = 0; i < decision->count; i++) {
        const struct charge *charge = &decision->charges[i];
        enum outcome outcome = outcome_of(decision, i);
        struct outcome_counters *counters = probe_outcomes(probe, config, charge->limit);
        if (counters)
            counter_add(&counters->counts[outcome], 1);
        top_keys_add(probe->top_keys[RANKING_BUSIEST], charge, &decision->standings[i], now);
        if (outcome == OUTCOME_REFUSED || outcome == OUTCOME_WOULD_REFUSE)
            top_keys_add(probe->top_keys[RANKING_MOST_REFUSED], charge, &decision->standings[i], now);
    }
}

static void log_request(struct probe *probe, const struct request_record *record)
{
    access_log_format(&probe->lines, record, clock_wall());
    if (probe->line_count++ == 0)
        timer_set(&probe->handover, HANDOVER_DELAY);
    if (buffer_length(&probe->lines) >= HANDOVER_SIZE)
        hand_over_lines(probe);
}

static void measure_request(struct probe *probe, const struct request_record *record)
{
    counter_add(&probe->statuses[record->status % STATUS_COUNT], 1);
    histogram_add(&probe->duration, record->duration);
    if (record->upstream_status) {
        counter_add(&probe->upstream_statuses[record->upstream_status % STATUS_COUNT], 1);
        histogram_add(&probe->upstream_latency, record->upstream_latency);
    }
}

void probe_request(struct probe *probe, const struct request_record *record)
{
    if (probe->measuring)
        measure_request(probe, record);
    if (probe->logging)
        log_request(probe, record);
}
