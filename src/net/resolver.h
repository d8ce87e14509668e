/* Names to addresses, without blocking: the hosts file, then DNS, each answer kept until its records expire.
 * A loop has one resolver, which owns every `host` until the loop ends. */
#pragma once

#include "catraca/base/ip.h"
#include "catraca/net/loop.h"

enum { HOST_MAX_ADDRESSES = 32 };

struct resolver;
struct host;

struct host_waiter {
    struct task task; /* deferred when the wait ends */
    LIST_ENTRY(host_waiter) link;
    bool waiting;
};

void resolver_destroy(struct resolver *resolver);

/* `name` may be an address. NULL when memory is out. */
MUST_USE struct host *resolver_host(struct loop *loop, const char *name);

/* Runs the waiter's task once the addresses are fresh, or are as good as they will get. */
void host_await(struct host *host, struct host_waiter *waiter);
void host_cancel(struct host_waiter *waiter);

/* IPv4 first; each call starts one further along. Returns how many. */
size_t host_addresses(struct host *host, struct ip addresses[static HOST_MAX_ADDRESSES]);

/* By the latest answer; true if that was empty, as there is then nowhere better to go.
 * Asks again, in the background, if it has expired. */
bool host_has_address(struct host *host, const struct ip *address);

/* No address answered: the name may have moved before its records expired. */
void host_doubt(struct host *host);
