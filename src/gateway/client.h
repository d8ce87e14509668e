/* A client's connection: its greeting (PROXY header, TLS, which HTTP), and its farewell. In between a
 * protocol has its stream and its timer. */
#pragma once

#include "catraca/net/stream.h"
#include "worker.h"

/* The most of an unwanted request body that is read and dropped, to keep its connection or stream tidy. */
enum { MAX_DISCARD = 256 * 1024 };

struct arrival {
    int fd;
    struct ip peer;
    SSL_CTX *tls; /* borrowed; NULL for plain */
    bool proxy_protocol;
};

struct client;

struct protocol {
    void (*expired)(struct client *client);

    /* Called now and then while the worker drains. */
    void (*drain)(struct client *client);

    /* Whether its requests, if it has any, all wait on a client that is hardly moving. */
    bool (*is_dawdling)(const struct client *client);

    /* Lets go of its exchanges. Its state lasts as long as the client. */
    void (*detach)(struct client *client);
};

struct client {
    struct worker *worker;
    struct stream *stream;
    const struct protocol *protocol; /* NULL before the first request, and during the farewell */
    void *state;                     /* the protocol's */
    void (*free_state)(void *state);
    SSL_CTX *tls; /* until the PROXY header is read */
    struct ip peer;
    bool secure, leaving, at_end, closed;
    int64_t idle_since; /* when it last had no request */
    uint8_t peer_text_length;
    char peer_text[IP_TEXT_SIZE];
    struct timer timer;
    struct task release;
    TAILQ_ENTRY(client) link;
};

/* Takes over the socket, which `worker->load` already counts. */
void client_open(struct worker *worker, const struct arrival *arrival);

void client_drain(struct client *client);
bool client_is_dawdling(const struct client *client);

/* For an expired timer: true, with the timer set again, if waiting output is still being taken. */
bool client_is_still_reading(struct client *client);

/* Closes once the output is written. If the peer `may_send` more, reads on for a while, because closing on
 * unread bytes resets the connection and can destroy the answer. */
void client_finish(struct client *client, bool may_send);

/* At once. Its memory, and the protocol's, last until the end of the turn. */
void client_close(struct client *client);

/* For the stream handler of each protocol, whose owner is the client. */
void client_on_failed(void *client, const char *reason);

/* The protocols. Each fills in the client's `protocol` and `state`, and returns its stream handler; or NULL
 * when memory is out. */
MUST_USE const struct stream_handler *http1_front_open(struct client *client);
MUST_USE const struct stream_handler *http2_front_open(struct client *client);
