/* The API behind every contestant: the same 200 for each request, whose body it skips by Content-Length.
 * A connection that opens with `?` is told how many requests have been answered, and closed.
 * Usage: origin PORT ANSWER_BYTES */
#include "serve.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MAX_HEAD = 4096 };

struct client {
    size_t body_left; /* of the request that is arriving */
    size_t unsent;    /* bytes of answers */
    size_t held;      /* bytes of an unfinished head, in `heads` */
    bool blocked;
};

static struct client clients[MAX_DESCRIPTORS];
static char heads[MAX_DESCRIPTORS][MAX_HEAD];
static char *answer;
static size_t answer_length, answered;

static size_t body_length(char *head, char *end)
{
    static const char name[] = "\ncontent-length:";
    if (*head == 'G')
        return 0;
    *end = '\0';
    const char *field = strcasestr(head, name);
    return field ? strtoul(field + strlen(name), NULL, 10) : 0;
}

/* Returns where the bytes that it cannot use yet begin. */
static char *take_requests(struct client *client, char *at, char *end)
{
    while (at < end) {
        if (!client->body_left) {
            char *blank = memmem(at, (size_t)(end - at), "\r\n\r\n", 4);
            if (!blank)
                break;
            client->body_left = body_length(at, blank);
            at = blank + 4;
        }
        size_t skipped = client->body_left < (size_t)(end - at) ? client->body_left : (size_t)(end - at);
        at += skipped;
        client->body_left -= skipped;
        if (!client->body_left) {
            client->unsent += answer_length;
            answered++;
        }
    }
    return at;
}

static bool receive(int descriptor, struct client *client)
{
    static char input[256 * 1024];
    memcpy(input, heads[descriptor], client->held);
    ssize_t count = recv(descriptor, input + client->held, sizeof input - client->held, MSG_DONTWAIT);
    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    if (input[0] == '?' && !client->body_left) {
        dprintf(descriptor, "%zu", answered);
        return false;
    }
    char *end = input + client->held + count, *rest = take_requests(client, input, end);
    client->held = (size_t)(end - rest);
    if (client->held > MAX_HEAD)
        return false;
    memcpy(heads[descriptor], rest, client->held);
    return true;
}

static bool send_answers(int descriptor, struct client *client)
{
    while (client->unsent) {
        size_t left = (client->unsent - 1) % answer_length + 1;
        ssize_t count = send(descriptor, answer + answer_length - left, left, MSG_DONTWAIT);
        if (count < 0 && errno != EAGAIN)
            return false;
        if (count < 0)
            break;
        client->unsent -= (size_t)count;
    }
    if (client->blocked != (client->unsent > 0)) {
        client->blocked = !client->blocked;
        watch(EPOLL_CTL_MOD, descriptor, client->blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
    }
    return true;
}

static void on_ready(int descriptor)
{
    if (!receive(descriptor, &clients[descriptor]) || !send_answers(descriptor, &clients[descriptor]))
        close(descriptor);
}

static void on_accepted(int descriptor)
{
    clients[descriptor] = (struct client){0};
    watch(EPOLL_CTL_ADD, descriptor, EPOLLIN);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: origin PORT ANSWER_BYTES");
    int size = (int)strtol(argv[2], NULL, 10);
    int length = asprintf(&answer,
                          "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Thu, 01 Jan 2026 12:00:00 GMT\r\n"
                          "Cache-Control: private\r\nContent-Type: application/json\r\n"
                          "Content-Length: %d\r\n\r\n{\"data\":\"%*s\"}",
                          size, size - (int)strlen("{\"data\":\"\"}"), "");
    if (length < 0)
        err(1, "asprintf");
    answer_length = (size_t)length;
    serve(argv[1], on_accepted, on_ready);
}
