/* Between our addresses and the kernel's. */
#pragma once

#include "catraca/base/ip.h"

#include <netinet/in.h>
#include <sys/un.h>

struct socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t length;
};

struct socket_address socket_address_of(const struct ip *ip, uint16_t port);

/* A Unix socket's; a path that starts with NUL is abstract. One too long is cut, and so names nothing. */
struct socket_address socket_address_of_path(slice path);

struct ip socket_address_ip(const struct socket_address *address);
