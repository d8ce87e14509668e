#include "daemon.h"

#include "catraca/admin/admin.h"
#include "catraca/base/block.h"
#include "catraca/base/log.h"
#include "catraca/cli/commands.h"
#include "catraca/gateway/gateway.h"
#include "catraca/net/listener.h"
#include "machine.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

static const int handled_signals[] = {SIGHUP, SIGTERM, SIGINT};

struct daemon {
    const struct config_source *source;
    const struct config *first; /* what it started with: the settings that need a restart */
    const struct config *next;  /* while the workers take it up */
    struct loop *loop;
    struct event signals[COUNT_OF(handled_signals)];
    struct listener **listeners, *admin_listener;
    struct store_memory *memory;
    struct monitor *monitor;
    struct gateway *gateway;
    struct admin *admin;
    bool reload_wanted, draining, done;
};

/* Reloading */

static bool listens_alike(const struct config *a, const struct config *b)
{
    for (size_t i = 0; a->listen_count == b->listen_count && i < a->listen_count; i++) {
        size_t match = 0;
        while (match < b->listen_count && !listen_address_equal(&a->listen[i], &b->listen[match]))
            match++;
        if (match == b->listen_count)
            return false;
    }
    return a->listen_count == b->listen_count;
}

static slice store_url(const struct config *config)
{
    return config->store.url ? config->store.url->text : SLICE_NONE;
}

static bool store_certificates_alike(const struct config *a, const struct config *b)
{
    if (!a->store.url || !b->store.url || !a->store.url->tls || !b->store.url->tls)
        return true;
    const X509 *ours = SSL_CTX_get0_certificate(a->store.url->tls);
    const X509 *theirs = SSL_CTX_get0_certificate(b->store.url->tls);
    return ours && theirs ? X509_cmp(ours, theirs) == 0 : ours == theirs;
}

static void name_what_needs_a_restart(const struct config *running, const struct config *wanted)
{
    const struct {
        const char *name;
        bool same;
    } settings[] = {
        {"listen", listens_alike(running, wanted)},
        {"workers", running->workers == wanted->workers},
        {"admin.listen", listen_address_equal(running->admin.listen, wanted->admin.listen)},
        {"store.url", slice_equal(store_url(running), store_url(wanted))},
        {"store.tls", store_certificates_alike(running, wanted)},
        {"store.prefix", slice_equal(running->store.prefix, wanted->store.prefix)},
        {"store.timeout", running->store.timeout == wanted->store.timeout},
        {"store.fallback", running->store.fallback_local == wanted->store.fallback_local},
        {"store.max_keys", running->store.max_keys == wanted->store.max_keys},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (!settings[i].same)
            log_warn("the change to %s needs a restart; the rest of the file applies now", settings[i].name);
}

static const struct config *load_again(const struct daemon *daemon)
{
    struct buffer errors = {0};
    const struct config *config = config_load(daemon->source, &errors);
    for (slice rest = buffer_contents(&errors); rest.length;) {
        slice line = slice_cut(&rest, '\n');
        log_line(config ? "warn" : "error", "%.*s", SLICE_ARGS(line));
    }
    buffer_free(&errors);
    if (config && !monitor_configure(daemon->monitor, config)) {
        config_release(config);
        return NULL;
    }
    return config;
}

static void on_reloaded(void *argument);

static void reload(struct daemon *daemon)
{
    daemon->reload_wanted = daemon->next;
    if (daemon->next || daemon->draining)
        return;
    if (!(daemon->next = load_again(daemon))) {
        log_error("reload failed; the running conf stays");
        return;
    }
    name_what_needs_a_restart(daemon->first, daemon->next);
    if (daemon->admin)
        admin_configure(daemon->admin, daemon->next);
    gateway_reload(daemon->gateway, daemon->next, on_reloaded, daemon);
}

static void on_reloaded(void *argument)
{
    struct daemon *daemon = argument;
    config_release(daemon->next);
    daemon->next = NULL;
    log_info("reloaded");
    if (daemon->reload_wanted)
        reload(daemon);
}

/* Draining */

static void close_listeners(struct daemon *daemon)
{
    for (size_t i = 0; daemon->listeners && i < daemon->first->listen_count; i++)
        listener_close(daemon->listeners[i]);
    free(daemon->listeners);
    daemon->listeners = NULL;
}

static void on_drained(void *argument)
{
    struct daemon *daemon = argument;
    daemon->done = true;
}

static void drain(struct daemon *daemon)
{
    if (daemon->draining)
        return;
    daemon->draining = true;
    close_listeners(daemon);
    gateway_drain(daemon->gateway, on_drained, daemon);
    if (daemon->admin)
        admin_drain(daemon->admin, listener_was_taken(daemon->admin_listener));
    sd_notify(0, "STOPPING=1");
    log_info("draining");
}

static void on_signal(evutil_socket_t number, short what, void *daemon)
{
    (void)what;
    if (number == SIGINT)
        signal(SIGINT, SIG_DFL); /* a second Ctrl-C does not wait */
    (number == SIGHUP ? reload : drain)(daemon);
}

/* Starting and stopping */

static bool open_listeners(struct daemon *daemon, int *sockets)
{
    const struct config *config = daemon->first;
    for (size_t i = 0; i < config->listen_count; i++) {
        if (!(daemon->listeners[i] = listener_open(daemon->loop, &config->listen[i])))
            return false;
        sockets[i] = listener_socket(daemon->listeners[i]);
    }
    if (!config->admin.listen)
        return true;
    return (daemon->admin_listener = listener_open(daemon->loop, config->admin.listen)) &&
           (daemon->admin = admin_create(daemon->loop, listener_socket(daemon->admin_listener), config,
                                         daemon->monitor, daemon->memory));
}

static bool start(struct daemon *daemon)
{
    const struct config *config = daemon->first;
    size_t workers = config->workers ? config->workers : machine_cpus();
    size_t max_connections = machine_max_connections(workers);
    int *sockets = calloc(config->listen_count, sizeof *sockets);
    daemon->listeners = calloc(config->listen_count, sizeof(struct listener *));
    daemon->memory = store_memory_create(&config->store);
    if (!sockets || !daemon->listeners || !daemon->memory) {
        log_error("out of memory");
        free(sockets);
        return false;
    }
    if ((daemon->monitor = monitor_create(config)) && open_listeners(daemon, sockets))
        daemon->gateway = gateway_start(&(struct gateway_plan){
            daemon->loop, config, sockets, workers, max_connections, daemon->monitor, daemon->memory});
    free(sockets);
    if (!daemon->gateway)
        return false;

    for (size_t i = 0; i < config->listen_count; i++)
        log_info("listening on %s%s", listener_address(daemon->listeners[i]),
                 config->listen[i].tls ? " with TLS" : "");
    if (daemon->admin)
        log_info("the admin listener is on %s", listener_address(daemon->admin_listener));
    sd_notify(0, "READY=1");
    slice store = config->store.url ? config->store.url->display : SLICE("this process's memory");
    log_info("ready, with %zu worker%s, counting in %.*s", workers, workers == 1 ? "" : "s",
             SLICE_ARGS(store));
    return true;
}

static void stop(struct daemon *daemon)
{
    if (daemon->admin)
        admin_destroy(daemon->admin);
    listener_close(daemon->admin_listener);
    close_listeners(daemon);
    gateway_destroy(daemon->gateway);
    monitor_destroy(daemon->monitor);
    if (daemon->memory)
        store_memory_destroy(daemon->memory);
    loop_run_posts(daemon->loop);
    config_release(daemon->first);
}

int daemon_run(const struct config_source *source)
{
    struct daemon daemon = {.source = source, .loop = loop_create()};
    if (!daemon.loop)
        return command_fail(EXIT_FAILURE, "cannot create an event loop");

    /* First of all, so that a signal during start-up waits its turn. */
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        evsignal_assign(&daemon.signals[i], loop_base(daemon.loop), handled_signals[i], on_signal, &daemon);
        evsignal_add(&daemon.signals[i], NULL);
    }
    daemon.first = command_load_config(source);
    if (daemon.first && start(&daemon))
        loop_run_until(daemon.loop, &daemon.done);
    if (daemon.first)
        stop(&daemon);

    /* With the threads gone, this keeps a late signal from spoiling the exit status. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    loop_destroy(daemon.loop);
    block_release_spares();
    return daemon.done ? EXIT_SUCCESS : EXIT_FAILURE;
}
