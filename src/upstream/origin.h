/* One server as a worker's pool knows it, with the connections to it. */
#pragma once

#include "catraca/net/stream.h"
#include "catraca/upstream/pool.h"

struct upstream_pool {
    struct loop *loop;
    LIST_HEAD(, origin) origins;
    struct task *relief;
};

/* Each balancer and each connection holds a reference, so idle connections outlive a reload. */
struct origin {
    struct upstream_pool *pool;
    LIST_ENTRY(origin) link;
    size_t references;
    struct stream_target target;
    TAILQ_HEAD(idle_list, connection) idle; /* the newest first */
    struct timer sweep;
    char host[];
};

struct connection {
    struct origin *origin;
    struct stream *stream;
    TAILQ_ENTRY(connection) link;
    int64_t idle_since;
};

/* NULL when memory is out, here and in origin_connect. */
MUST_USE struct origin *origin_retain(struct upstream_pool *pool, const struct endpoint *endpoint);
void origin_release(struct origin *origin);

MUST_USE struct connection *origin_connect(struct origin *origin, int64_t timeout,
                                           const struct stream_handler *handler, void *owner);

/* The newest idle connection, or NULL. For a request that cannot be sent again, ask for one that is
 * `certain`. */
struct connection *origin_take_idle(struct origin *origin, bool certain);

/* Only a connection that is provably between two messages may be kept. */
void connection_keep(struct connection *connection);
void connection_close(struct connection *connection);
