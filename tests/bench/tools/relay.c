/* The floor: joins each client to an upstream connection of its own, and looks at none of the bytes.
 * A small message costs one read and one write; the rest of a large one is spliced.
 * Usage: relay PORT UPSTREAM_PORT */
#include "serve.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/ioctl.h>

enum { PIPE_SIZE = 1 << 20 };

static struct sockaddr_in upstream;
static int partners[MAX_DESCRIPTORS], conduit[2];

static void open_conduit(void)
{
    must(pipe(conduit), "pipe");
    if (fcntl(conduit[1], F_SETPIPE_SZ, PIPE_SIZE) < 0)
        err(1, "F_SETPIPE_SZ");
}

/* Writes block, as both ends of the benchmark always read. */
static bool splice_waiting(int from, int to)
{
    int waiting;
    if (ioctl(from, FIONREAD, &waiting) < 0 || !waiting)
        return true;
    ssize_t left = splice(from, NULL, conduit[1], NULL, (size_t)waiting, SPLICE_F_NONBLOCK);
    for (ssize_t moved; left > 0; left -= moved) {
        if ((moved = splice(conduit[0], NULL, to, NULL, (size_t)left, 0)) <= 0) {
            close(conduit[0]);
            close(conduit[1]);
            open_conduit();
            return false;
        }
    }
    return true;
}

static bool pass(int from, int to)
{
    static char bytes[16 * 1024];
    ssize_t count = recv(from, bytes, sizeof bytes, MSG_DONTWAIT);
    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    return send(to, bytes, (size_t)count, 0) == count &&
           ((size_t)count < sizeof bytes || splice_waiting(from, to));
}

static void on_ready(int descriptor)
{
    int partner = partners[descriptor];
    if (!partner || pass(descriptor, partner))
        return;
    partners[descriptor] = partners[partner] = 0;
    close(descriptor);
    close(partner);
}

static void on_accepted(int client)
{
    int server = open_socket();
    must(connect(server, (struct sockaddr *)&upstream, sizeof upstream), "connect");
    partners[client] = server;
    partners[server] = client;
    watch(EPOLL_CTL_ADD, client, EPOLLIN);
    watch(EPOLL_CTL_ADD, server, EPOLLIN);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: relay PORT UPSTREAM_PORT");
    upstream = loopback(argv[2]);
    open_conduit();
    serve(argv[1], on_accepted, on_ready);
}
