/* One request's end of a client connection, as its exchange sees it, whatever the protocol.
 * After the `last` piece or `cut`, the two have parted: neither calls the other again. */
#pragma once

#include "catraca/http/message.h"

struct front;

/* None of these calls back into the exchange, and none keeps what it is given. */
struct front_methods {
    void (*send_interim)(struct front *front, struct http_response *response);

    /* The front chooses the framing. Pieces follow either way, but only empty ones without `has_body`.
     * After a 101, both bodies are raw bytes. */
    void (*send_head)(struct front *front, struct http_response *response, bool has_body);
    void (*send_body)(struct front *front, slice piece, bool last, const struct http_headers *trailers);

    /* Ends the answer so that it cannot be taken for a whole one. */
    void (*cut)(struct front *front);

    /* Asks for more of the request's body, or for a pause. A bounded amount may still come. */
    void (*set_reading)(struct front *front, bool reading);

    /* Whether output is piling up. If so, exchange_pace follows when it has gone. */
    bool (*is_congested)(const struct front *front);

    /* How long the client has taken none of it. */
    int64_t (*send_silence)(const struct front *front);
};

struct front {
    const struct front_methods *methods;
    struct client *client;
    struct exchange *exchange; /* or NULL */
};
