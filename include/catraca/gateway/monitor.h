/* What operators see of traffic: metrics, the busiest keys, and the access log.
 * Each worker writes to its own probe; the monitor, on the main thread, reads them all. */
#pragma once

#include "catraca/policy/decision.h"
#include "catraca/store/store.h"

struct monitor;
struct probe;

/* Logs why it fails. */
MUST_USE struct monitor *monitor_create(const struct config *config);

/* On a reload, before any worker sees the snapshot. It reopens the access log. On false, which it logs,
 * nothing has changed. */
MUST_USE bool monitor_configure(struct monitor *monitor, const struct config *config);

/* After its probes. It writes out what the access log still holds, within a bound. */
void monitor_destroy(struct monitor *monitor);

/* Both on the main thread, while the worker's loop is not running. The store outlives the probe. */
MUST_USE struct probe *probe_create(struct monitor *monitor, struct loop *loop, const struct store *store);
void probe_destroy(struct probe *probe);

/* The rest on the worker's thread. Requests under an older snapshot may go on after probe_configure. */
void probe_configure(struct probe *probe, const struct config *config);

/* A client connection opened (1) or closed (-1). */
void probe_connection(struct probe *probe, int change);

/* Each decision that counts for or against a request, once it is judged. */
void probe_decision(struct probe *probe, const struct config *config, const struct decision *decision);

struct request_record {
    struct facts *facts;             /* NULL for a request that could not be parsed */
    const struct decision *decision; /* the last one judged, or NULL */
    slice request_id;
    const struct ip *address;
    int status;          /* sent to the client; 0 when it left first */
    int upstream_status; /* 0 without an answer */
    slice reason;        /* why the gateway answered for itself or cut the answer short, or SLICE_NONE */
    int64_t duration;
    int64_t upstream_latency; /* until the answer's head; negative when the request was not forwarded */
    int64_t bytes_sent;       /* of the body */
};

/* Each request, when it ends. */
void probe_request(struct probe *probe, const struct request_record *record);
