#include "socket_address.h"

struct socket_address socket_address_of(const struct ip *ip, uint16_t port)
{
    struct socket_address address = {0};
    if (ip_is_v4(ip)) {
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&address.v4.sin_addr, ip->bytes + 12, 4);
        address.length = sizeof address.v4;
    } else {
        address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&address.v6.sin6_addr, ip->bytes, 16);
        address.length = sizeof address.v6;
    }
    return address;
}

struct socket_address socket_address_of_path(slice path)
{
    struct socket_address address = {.local = {.sun_family = AF_UNIX}};
    if (path.length > sizeof address.local.sun_path)
        path.length = sizeof address.local.sun_path;
    slice_put(address.local.sun_path, path);
    address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + path.length);
    return address;
}

struct ip socket_address_ip(const struct socket_address *address)
{
    if (address->any.sa_family == AF_INET)
        return ip_from_v4(&address->v4.sin_addr);
    struct ip ip;
    memcpy(ip.bytes, &address->v6.sin6_addr, 16);
    return ip;
}
