#include "catraca/gateway/gateway.h"

#include "acceptor.h"
#include "catraca/base/block.h"
#include "catraca/base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* Something that every worker must do before the main thread hears of it. */
struct errand {
    size_t left;
    gateway_callback *done;
    void *context;
};

struct seat {
    struct gateway *gateway;
    struct worker *worker;
    pthread_t thread;
};

struct gateway {
    struct loop *loop;
    struct caller_directory *directory;
    struct acceptor *acceptor; /* the first worker's, while that runs */
    const struct config *next; /* during a reload */
    struct errand reload, drain;
    size_t count, running;
    struct worker **workers;
    struct seat seats[];
};

/* A loop's queue is full only until that loop next turns. */
static void post(struct loop *loop, void (*run)(void *argument), void *argument)
{
    while (!loop_post(loop, run, argument))
        usleep(1000);
}

static void count_off(void *argument)
{
    struct errand *errand = argument;
    if (--errand->left == 0 && errand->done)
        errand->done(errand->context);
}

static void *run_worker(void *argument)
{
    struct seat *seat = argument;
    loop_run_until(seat->worker->loop, &seat->worker->done);
    block_release_spares();
    post(seat->gateway->loop, count_off, &seat->gateway->drain);
    return NULL;
}

static void reload_worker(void *argument)
{
    struct seat *seat = argument;
    struct gateway *gateway = seat->gateway;
    worker_configure(seat->worker, gateway->next);
    if (seat == gateway->seats)
        acceptor_configure(gateway->acceptor, gateway->next);
    post(gateway->loop, count_off, &gateway->reload);
}

void gateway_reload(struct gateway *gateway, const struct config *config, gateway_callback *done,
                    void *context)
{
    gateway->next = config;
    gateway->reload = (struct errand){gateway->count, done, context};
    for (size_t i = 0; i < gateway->count; i++)
        post(gateway->workers[i]->loop, reload_worker, &gateway->seats[i]);
}

static void drain_worker(void *worker)
{
    worker_drain(worker);
}

/* On the first worker, so that the others hear of the drain after the last connection that it gives them. */
static void stop_accepting(void *argument)
{
    struct gateway *gateway = argument;
    acceptor_empty_queues(gateway->acceptor);
    acceptor_destroy(gateway->acceptor);
    gateway->acceptor = NULL;
    for (size_t i = 1; i < gateway->count; i++)
        post(gateway->workers[i]->loop, drain_worker, gateway->workers[i]);
    worker_drain(gateway->workers[0]);
}

void gateway_drain(struct gateway *gateway, gateway_callback *done, void *context)
{
    gateway->drain = (struct errand){gateway->count, done, context};
    post(gateway->workers[0]->loop, stop_accepting, gateway);
}

/* The first worker starts last, so that nothing is accepted unless all of them run. Returns an errno, or 0.
 */
static int start_threads(struct gateway *gateway)
{
    for (; gateway->running < gateway->count; gateway->running++) {
        struct seat *seat = &gateway->seats[gateway->count - 1 - gateway->running];
        int error = pthread_create(&seat->thread, NULL, run_worker, seat);
        for (size_t i = 1; error && i <= gateway->running; i++)
            post(seat[i].worker->loop, drain_worker, seat[i].worker);
        if (error)
            return error;
        pthread_setname_np(seat->thread, "catraca-worker");
    }
    return 0;
}

static bool create_parts(struct gateway *gateway, const struct gateway_plan *plan)
{
    gateway->loop = plan->loop;
    if (!(gateway->directory = caller_directory_create()) ||
        !(gateway->workers = calloc(plan->workers, sizeof(struct worker *))))
        return false;
    for (; gateway->count < plan->workers; gateway->count++) {
        struct worker *worker = worker_create(plan, gateway->directory);
        if (!worker)
            return false;
        gateway->workers[gateway->count] = worker;
        gateway->seats[gateway->count] = (struct seat){.gateway = gateway, .worker = worker};
    }
    return (gateway->acceptor = acceptor_create(plan, gateway->workers));
}

struct gateway *gateway_start(const struct gateway_plan *plan)
{
    struct gateway *gateway = calloc(1, sizeof *gateway + plan->workers * sizeof(struct seat));
    if (gateway && create_parts(gateway, plan) && (errno = start_threads(gateway)) == 0)
        return gateway;
    log_error("cannot start %zu workers: %s", plan->workers, strerror(errno));
    gateway_destroy(gateway);
    return NULL;
}

void gateway_destroy(struct gateway *gateway)
{
    if (!gateway)
        return;
    for (size_t i = gateway->count - gateway->running; i < gateway->count; i++)
        pthread_join(gateway->seats[i].thread, NULL);
    loop_run_posts(gateway->loop); /* they name the gateway */
    acceptor_destroy(gateway->acceptor);
    for (size_t i = 0; i < gateway->count; i++)
        worker_destroy(gateway->workers[i]);
    if (gateway->directory)
        caller_directory_destroy(gateway->directory);
    free(gateway->workers);
    free(gateway);
}
