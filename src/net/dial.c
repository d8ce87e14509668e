#include "dial.h"

#include "socket_address.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

struct dial {
    struct loop *loop;
    void (*done)(void *owner, const struct dial_result *result);
    void *owner;
    struct dial_result result;
    struct host_waiter waiter;
    struct event writable;
    int64_t deadline;
    uint16_t port;
    struct socket_address path;
    struct ip addresses[HOST_MAX_ADDRESSES];
    size_t count, tried;
};

static void finish(struct dial *dial)
{
    if (dial->result.fd < 0 && dial->result.host)
        host_doubt(dial->result.host);
    dial->done(dial->owner, &dial->result);
    free(dial);
}

static void drop_socket(struct dial *dial, int error)
{
    if (dial->result.fd >= 0)
        close(dial->result.fd);
    dial->result.fd = -1;
    dial->result.error = error;
}

static void on_writable(evutil_socket_t fd, short what, void *argument);

static bool begin_connect(struct dial *dial, const struct socket_address *address)
{
    int fd = dial->result.fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, &address->any, address->length) != 0 && errno != EINPROGRESS))
        return false;
    if (dial->port)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    /* An address that is silent must leave time for those after it. */
    int64_t left = dial->deadline - loop_now(dial->loop), others = (int64_t)(dial->count - dial->tried);
    int64_t share = left > 0 ? left / (others > 2 ? 3 : others + 1) : 0;
    struct timeval wait = {share / SECOND, share % SECOND};
    event_assign(&dial->writable, loop_base(dial->loop), fd, EV_WRITE, on_writable, dial);
    return event_add(&dial->writable, others ? &wait : NULL) == 0;
}

static void try_next(struct dial *dial)
{
    while (dial->tried < dial->count) {
        dial->result.address = dial->addresses[dial->tried++];
        struct socket_address address =
            dial->port ? socket_address_of(&dial->result.address, dial->port) : dial->path;
        if (begin_connect(dial, &address))
            return;
        drop_socket(dial, errno);
    }
    finish(dial);
}

static void on_writable(evutil_socket_t fd, short what, void *argument)
{
    struct dial *dial = argument;
    int error = ETIMEDOUT;
    if (what & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (!error) {
        finish(dial);
        return;
    }
    drop_socket(dial, error);
    try_next(dial);
}

static void on_resolved(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, waiter.task);
    dial->count = dial->port ? host_addresses(dial->result.host, dial->addresses) : 1;
    try_next(dial);
}

struct dial *dial_start(struct loop *loop, const struct stream_target *target,
                        void (*done)(void *owner, const struct dial_result *result), void *owner)
{
    struct host *host = target->port ? resolver_host(loop, target->host) : NULL;
    struct dial *dial = host || !target->port ? malloc(sizeof *dial) : NULL;
    if (!dial)
        return NULL;
    *dial = (struct dial){
        .loop = loop,
        .done = done,
        .owner = owner,
        .result = {.fd = -1, .host = host},
        .waiter.task.run = on_resolved,
        .deadline = loop_now(loop) + target->timeout,
        .port = target->port,
        .path = socket_address_of_path(slice_of(target->host)),
    };
    if (host)
        host_await(host, &dial->waiter);
    else
        task_defer(loop, &dial->waiter.task);
    return dial;
}

void dial_cancel(struct dial *dial)
{
    if (dial->result.fd >= 0)
        event_del(&dial->writable);
    drop_socket(dial, 0);
    if (dial->result.host) {
        host_doubt(dial->result.host);
        host_cancel(&dial->waiter);
    }
    task_cancel(&dial->waiter.task);
    free(dial);
}
