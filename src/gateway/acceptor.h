/* Accepts connections, on the first worker's thread, and gives each to the worker that has the fewest.
 * When there is no room it leaves them in the kernel's queue, and has the workers make some. */
#pragma once

#include "worker.h"

struct acceptor;

/* Before the first worker runs. The list of workers must outlive it. NULL, with errno set, on failure. */
MUST_USE struct acceptor *acceptor_create(const struct gateway_plan *plan, struct worker *const *workers);

/* Takes up the TLS and PROXY settings of the addresses that it listens on, and `max_connections`. */
void acceptor_configure(struct acceptor *acceptor, const struct config *config);

/* Accepts those that are already waiting, and would be reset if the socket closed under them. */
void acceptor_empty_queues(struct acceptor *acceptor);

/* Accepts NULL. */
void acceptor_destroy(struct acceptor *acceptor);
