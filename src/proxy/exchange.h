/* One request and its answer. request.c relays the one upstream and answer.c relays the other back;
 * exchange.c begins and ends both, and flow.c pauses and times them. docs/architecture.md has the diagram. */
#pragma once

#include "catraca/admission/admission.h"
#include "catraca/proxy/proxy.h"
#include "catraca/upstream/call.h"

/* A conf snapshot with this worker's balancers. A request keeps the one that it began under. */
struct proxy_conf {
    const struct config *config;
    size_t references;
    struct balancer *balancers[]; /* one for each of the config's upstream groups */
};

enum request_state {
    REQUEST_ADMITTING,  /* the start of its body is held */
    REQUEST_READING,    /* admission needs its whole body */
    REQUEST_FORWARDING, /* its body, or its side of a tunnel, goes upstream as it comes */
    REQUEST_FORWARDED,
    REQUEST_DROPPED, /* no more of it goes upstream */
};

enum answer_state {
    ANSWER_NONE,
    ANSWER_AWAITED,
    ANSWER_HEAD_HELD, /* until the ticket has settled; or, if no body follows, until the end */
    ANSWER_STREAMING,
    ANSWER_DISCARDING, /* the client has left, and the ticket still wants it */
    ANSWER_CLOSING,    /* the upstream is let go; a refusal, if one is due, waits for the ticket */
    ANSWER_CLOSED,
};

/* How much of a body is read before its request is granted. While the request waits for its turn it is more,
 * because a client's leaving can be seen only behind all that it has sent. */
enum { ADMISSION_BUFFER = 16 * 1024, WAITING_BUFFER = 1024 * 1024 };

/* One direction's body. */
struct relay {
    struct buffer held;       /* what has come, and may not go on yet */
    struct rewriter *filters; /* or NULL */
    int64_t received;         /* bytes */
    bool complete;            /* the last piece has come */
};

/* Whose silence the timer is measuring. */
enum awaited { AWAIT_NOBODY, AWAIT_UPLOAD, AWAIT_CONTINUE, AWAIT_UPSTREAM, AWAIT_DOWNLOAD, AWAIT_STREAM };

struct exchange {
    struct inbound inbound;
    struct proxy *proxy;
    struct proxy_conf *conf;
    struct admission admission;
    struct upstream_call call;

    enum request_state request_state;
    enum answer_state answer_state;
    bool is_head_prepared; /* the answer's head has been filtered, and has our headers */
    struct relay request, answer;
    struct request_body *body; /* from when admission asks for it until it is forwarded; else NULL */

    enum awaited awaited;
    struct timer timer;
    struct task early_check, late_head;
    int64_t forwarded_at, upstream_latency;
};

static inline struct exchange *exchange_of(struct inbound *inbound)
{
    return CONTAINER_OF(inbound, struct exchange, inbound);
}

static inline int64_t exchange_now(const struct exchange *exchange)
{
    return loop_now(exchange->proxy->admission->loop);
}

/* exchange.c */

extern const struct service exchange_service;

void exchange_set_request_state(struct exchange *exchange, enum request_state state);
void exchange_set_answer_state(struct exchange *exchange, enum answer_state state);

/* Runs the admission, and acts on where it gets to. */
void exchange_admit(struct exchange *exchange);

/* At any stage: answers with the `error` reply, or cuts the answer short if it has begun. */
void exchange_fail(struct exchange *exchange, enum reason reason);

/* Closes the ticket, unless it is closed already. */
void exchange_close_ticket(struct exchange *exchange);

/* Lets go of the upstream, and of the client once the ticket has settled. */
void exchange_end(struct exchange *exchange);

void proxy_conf_release(struct proxy_conf *conf);

/* Made when first asked for, so that a reload costs a worker nothing for each upstream. NULL when memory is
 * out. */
struct balancer *proxy_balancer(struct proxy *proxy, struct proxy_conf *conf,
                                const struct upstream_group *group);

/* request.c */

void request_receive(struct inbound *inbound, slice piece, bool last);
void request_forward(struct exchange *exchange);

/* Whether the upstream has been given all of the body, even if the client has not yet marked its end. */
bool request_is_whole(const struct exchange *exchange);

/* request_body.c */

/* Reads what has come of a body that admission needs, and gives it over once it is whole. */
void request_body_read(struct exchange *exchange);
void request_body_add(struct exchange *exchange, slice piece);

/* Readies the head for the body as it will be sent, and returns its length. */
size_t request_body_prepare(struct exchange *exchange);

/* Sends as much as the upstream takes; call it again when that is writable. */
void request_body_send(struct exchange *exchange);
void request_body_free(struct exchange *exchange);

/* answer.c */

extern const struct upstream_handler answer_handler;

/* Goes on with an answer that was held for the ticket. */
void answer_resume(struct exchange *exchange);

/* relay.c */

void relay_add_filter(struct relay *relay, struct rewriter *filter);

/* Shows the filters the head, and closes those that leave this answer alone. */
void relay_filter_head(struct relay *relay, struct http_response *response);

/* What the filters make of a piece. It may be in `scratch`, which the caller checks and frees. */
slice relay_filter(struct relay *relay, slice piece, bool last, struct buffer *scratch);

void relay_free(struct relay *relay);

/* flow.c */

/* Sets which way bytes may flow, and whose silence is timed. Call it after anything that changes either. */
void flow_update(struct exchange *exchange);
void flow_on_silence(struct timer *timer);
