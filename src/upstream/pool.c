#include "origin.h"

#include <openssl/ssl.h>
#include <stdlib.h>

#define MAX_IDLE (60 * SECOND)

/* Below the shortest keep-alive that common servers have (two seconds), so none is closing it just now. */
#define MAX_CERTAIN_IDLE (1500 * MILLISECOND)

struct upstream_pool *upstream_pool_create(struct loop *loop)
{
    struct upstream_pool *pool = calloc(1, sizeof *pool);
    if (pool)
        pool->loop = loop;
    return pool;
}

void upstream_pool_on_shortage(struct upstream_pool *pool, struct task *relief)
{
    pool->relief = relief;
}

static void close_idle(void *argument)
{
    struct connection *connection = argument;
    TAILQ_REMOVE(&connection->origin->idle, connection, link);
    connection_close(connection);
}

/* Closes those that have been idle this long, and comes back for the rest. */
static void sweep(struct origin *origin, int64_t idle_for)
{
    int64_t now = loop_now(origin->pool->loop);
    origin->references++;
    struct connection *oldest = TAILQ_LAST(&origin->idle, idle_list);
    for (struct connection *newer; oldest && now - oldest->idle_since >= idle_for; oldest = newer) {
        newer = TAILQ_PREV(oldest, idle_list, link);
        close_idle(oldest);
    }
    if (oldest)
        timer_set(&origin->sweep, oldest->idle_since + MAX_IDLE - now);
    origin_release(origin);
}

static void on_sweep(struct timer *timer)
{
    sweep(CONTAINER_OF(timer, struct origin, sweep), MAX_IDLE);
}

void upstream_pool_trim(struct upstream_pool *pool, int64_t idle_for)
{
    for (struct origin *origin = LIST_FIRST(&pool->origins), *next; origin; origin = next) {
        next = LIST_NEXT(origin, link);
        sweep(origin, idle_for);
    }
}

void upstream_pool_destroy(struct upstream_pool *pool)
{
    if (pool)
        upstream_pool_trim(pool, 0);
    free(pool);
}

struct origin *origin_retain(struct upstream_pool *pool, const struct endpoint *endpoint)
{
    struct origin *origin;
    LIST_FOREACH (origin, &pool->origins, link) {
        if (origin->target.port == endpoint->port && origin->target.tls == endpoint->tls &&
            strcmp(origin->host, endpoint->host) == 0) {
            origin->references++;
            return origin;
        }
    }
    if (!(origin = calloc(1, sizeof *origin + strlen(endpoint->host) + 1)))
        return NULL;
    slice_put(origin->host, slice_of(endpoint->host));
    origin->pool = pool;
    origin->references = 1;
    origin->target =
        (struct stream_target){.host = origin->host, .port = endpoint->port, .tls = endpoint->tls};
    if (endpoint->tls)
        SSL_CTX_up_ref(endpoint->tls);
    TAILQ_INIT(&origin->idle);
    timer_init(&origin->sweep, pool->loop, on_sweep);
    LIST_INSERT_HEAD(&pool->origins, origin, link);
    return origin;
}

void origin_release(struct origin *origin)
{
    if (--origin->references)
        return;
    LIST_REMOVE(origin, link);
    timer_stop(&origin->sweep);
    SSL_CTX_free(origin->target.tls);
    free(origin);
}

struct connection *origin_connect(struct origin *origin, int64_t timeout,
                                  const struct stream_handler *handler, void *owner)
{
    struct connection *connection = calloc(1, sizeof *connection);
    origin->target.timeout = timeout;
    if (!connection ||
        !(connection->stream = stream_connect(origin->pool->loop, &origin->target, handler, owner))) {
        free(connection);
        return NULL;
    }
    connection->origin = origin;
    origin->references++;
    return connection;
}

struct connection *origin_take_idle(struct origin *origin, bool certain)
{
    struct connection *connection = TAILQ_FIRST(&origin->idle);
    if (!connection)
        return NULL;
    if (stream_is_outdated(connection->stream) ||
        (certain && (loop_now(origin->pool->loop) - connection->idle_since > MAX_CERTAIN_IDLE ||
                     !stream_is_quiet(connection->stream)))) {
        close_idle(connection);
        return NULL;
    }
    TAILQ_REMOVE(&origin->idle, connection, link);
    return connection;
}

static size_t on_idle_input(void *connection, slice bytes)
{
    close_idle(connection);
    return bytes.length;
}

static void on_idle_failure(void *connection, const char *reason)
{
    (void)reason;
    close_idle(connection);
}

void connection_keep(struct connection *connection)
{
    static const struct stream_handler idle_handler = {
        .input = on_idle_input, .ended = close_idle, .failed = on_idle_failure};
    struct origin *origin = connection->origin;
    stream_set_handler(connection->stream, &idle_handler, connection);
    stream_resume(connection->stream);
    connection->idle_since = loop_now(origin->pool->loop);
    if (TAILQ_EMPTY(&origin->idle))
        timer_set(&origin->sweep, MAX_IDLE);
    TAILQ_INSERT_HEAD(&origin->idle, connection, link);
}

void connection_close(struct connection *connection)
{
    stream_close(connection->stream);
    origin_release(connection->origin);
    free(connection);
}
