#include "acceptor.h"

#include "catraca/base/log.h"
#include "catraca/net/listener.h"
#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ACCEPTS_A_TURN = 32, /* so that a storm of connections does not starve requests */
    LAST_ACCEPTS = 4096, /* a socket that another process shares may never run dry */
};

#define FULL_PAUSE (10 * MILLISECOND)

struct door {
    struct acceptor *acceptor;
    struct listen_address address; /* holds a reference to its TLS context */
    struct event readable;
};

struct acceptor {
    struct worker *const *workers;
    size_t worker_count;
    size_t max_connections, default_max_connections;
    struct timer pause;
    struct log_gate warning;
    size_t door_count;
    struct door doors[];
};

struct handover {
    struct worker *worker;
    struct arrival arrival;
};

static void on_handover(void *argument)
{
    struct handover *handover = argument;
    client_open(handover->worker, &handover->arrival);
    SSL_CTX_free(handover->arrival.tls);
    free(handover);
}

static bool hand_over(struct worker *worker, const struct arrival *arrival)
{
    struct handover *handover = malloc(sizeof *handover);
    if (!handover)
        return false;
    *handover = (struct handover){worker, *arrival};
    if (arrival->tls)
        SSL_CTX_up_ref(arrival->tls);
    worker->load++;
    if (loop_post(worker->loop, on_handover, handover))
        return true;
    worker->load--;
    SSL_CTX_free(arrival->tls);
    free(handover);
    return false;
}

/* NULL when there are as many connections as there may be. */
static struct worker *choose_worker(const struct acceptor *acceptor)
{
    struct worker *best = NULL;
    size_t total = 0, least = SIZE_MAX;
    for (size_t i = 0; i < acceptor->worker_count; i++) {
        size_t load = acceptor->workers[i]->load;
        total += load;
        if (load < least) {
            least = load;
            best = acceptor->workers[i];
        }
    }
    return total < acceptor->max_connections ? best : NULL;
}

/* Returns 0, or an errno. */
static int accept_for(struct door *door, struct worker *worker)
{
    struct arrival arrival = {.tls = door->address.tls, .proxy_protocol = door->address.proxy_protocol};
    arrival.fd = listener_accept(event_get_fd(&door->readable), &arrival.peer);
    if (arrival.fd < 0)
        return errno;
    struct worker *here = door->acceptor->workers[0];
    if (worker == here || !hand_over(worker, &arrival)) {
        here->load++;
        client_open(here, &arrival);
    }
    return 0;
}

static void shed(void *worker)
{
    worker_shed(worker);
}

static void make_room(struct acceptor *acceptor, const char *reason)
{
    if (log_gate_pass(&acceptor->warning, MINUTE))
        log_warn("new connections must wait (%s); closing idle ones", reason);
    for (size_t i = 0; i < acceptor->door_count; i++)
        event_del(&acceptor->doors[i].readable);
    for (size_t i = 0; i < acceptor->worker_count; i++)
        if (!loop_post(acceptor->workers[i]->loop, shed, acceptor->workers[i]))
            continue; /* it is asked again after the pause */
    timer_set(&acceptor->pause, FULL_PAUSE);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct door *door = argument;
    for (int i = 0; i < ACCEPTS_A_TURN; i++) {
        struct worker *worker = choose_worker(door->acceptor);
        if (!worker && i == 0)
            make_room(door->acceptor, "max_connections is reached");
        int error = worker ? accept_for(door, worker) : EAGAIN;
        if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM)
            make_room(door->acceptor, strerror(error));
        if (error)
            return;
    }
}

static void open_doors(struct timer *pause)
{
    struct acceptor *acceptor = CONTAINER_OF(pause, struct acceptor, pause);
    for (size_t i = 0; i < acceptor->door_count; i++)
        if (event_add(&acceptor->doors[i].readable, NULL) != 0)
            timer_set(pause, FULL_PAUSE);
}

void acceptor_empty_queues(struct acceptor *acceptor)
{
    for (size_t i = 0; i < acceptor->door_count; i++) {
        struct worker *worker;
        for (int n = 0; n < LAST_ACCEPTS && (worker = choose_worker(acceptor)); n++)
            if (accept_for(&acceptor->doors[i], worker) == EAGAIN)
                break;
    }
}

static void set_address(struct door *door, const struct listen_address *address)
{
    if (address->tls)
        SSL_CTX_up_ref(address->tls);
    SSL_CTX_free(door->address.tls);
    door->address = *address;
    door->address.text = SLICE_NONE;
}

void acceptor_configure(struct acceptor *acceptor, const struct config *config)
{
    acceptor->max_connections =
        config->max_connections ? config->max_connections : acceptor->default_max_connections;
    for (size_t i = 0; i < acceptor->door_count; i++) {
        /* Its own place first: several addresses may all ask for port 0. */
        for (size_t step = 0; step < config->listen_count; step++) {
            const struct listen_address *address = &config->listen[(i + step) % config->listen_count];
            if (listen_address_equal(address, &acceptor->doors[i].address)) {
                set_address(&acceptor->doors[i], address);
                break;
            }
        }
    }
}

struct acceptor *acceptor_create(const struct gateway_plan *plan, struct worker *const *workers)
{
    const struct config *config = plan->config;
    struct acceptor *acceptor = calloc(1, sizeof *acceptor + config->listen_count * sizeof(struct door));
    if (!acceptor)
        return NULL;
    acceptor->workers = workers;
    acceptor->worker_count = plan->workers;
    acceptor->default_max_connections = plan->max_connections;
    timer_init(&acceptor->pause, workers[0]->loop, open_doors);
    for (size_t i = 0; i < config->listen_count; i++) {
        int fd = fcntl(plan->sockets[i], F_DUPFD_CLOEXEC, 0);
        if (fd < 0) {
            acceptor_destroy(acceptor);
            return NULL;
        }
        struct door *door = &acceptor->doors[acceptor->door_count++];
        door->acceptor = acceptor;
        set_address(door, &config->listen[i]);
        event_assign(&door->readable, loop_base(workers[0]->loop), fd, EV_READ | EV_PERSIST, on_readable,
                     door);
    }
    acceptor_configure(acceptor, config);
    open_doors(&acceptor->pause);
    return acceptor;
}

void acceptor_destroy(struct acceptor *acceptor)
{
    if (!acceptor)
        return;
    for (struct door *door = acceptor->doors; door < acceptor->doors + acceptor->door_count; door++) {
        event_del(&door->readable);
        close(event_get_fd(&door->readable));
        SSL_CTX_free(door->address.tls);
    }
    timer_stop(&acceptor->pause);
    free(acceptor);
}
