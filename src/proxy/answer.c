/* The upstream's answer, on its way to the client. While the ticket is settling, the answer is held: its head
 * for the charges that the head decides, and its last bytes for all the rest. */
#include "catraca/policy/answer.h"
#include "exchange.h"

static struct exchange *exchange_of_call(struct upstream_call *call)
{
    return CONTAINER_OF(call, struct exchange, call);
}

static bool has_body(const struct exchange *exchange)
{
    int status = exchange->call.response.status;
    return status == 101 || http_response_has_body(status, exchange->inbound.request.method);
}

static bool is_stream(const struct http_response *response)
{
    return response->status == 101 || (response->body_length == HTTP_LENGTH_UNKNOWN &&
                                       (answer_is_events(response) || answer_is_grpc(response)));
}

/* Its quota headers show the buckets as they are now. */
static void prepare_head(struct exchange *exchange)
{
    struct http_response *response = &exchange->call.response;
    relay_filter_head(&exchange->answer, response);
    if (ticket_changes_body(&exchange->admission.ticket) && answer_is_events(response))
        response->body_length = HTTP_LENGTH_UNKNOWN;
    admission_add_headers(&exchange->admission, &response->headers);
    exchange->is_head_prepared = true;
}

/* False when memory is out. */
static bool send_head(struct exchange *exchange)
{
    struct http_response *response = &exchange->call.response;
    if (!exchange->is_head_prepared)
        prepare_head(exchange);
    if (response->headers.failed)
        return false;
    exchange_set_answer_state(exchange, ANSWER_STREAMING);
    exchange->inbound.is_stream = is_stream(response);
    if (response->status == 101 && !exchange->answer.complete) {
        exchange->request.complete = false;
        exchange_set_request_state(exchange, REQUEST_FORWARDING);
    }
    inbound_send_head(&exchange->inbound, response, has_body(exchange));
    return true;
}

static void send_piece(struct exchange *exchange, slice piece, bool last)
{
    struct buffer scratch = {0};
    piece = relay_filter(&exchange->answer, piece, last, &scratch);
    if (!has_body(exchange))
        piece = SLICE("");
    if (!scratch.failed && (piece.length || last))
        inbound_send_body(&exchange->inbound, piece, last, &exchange->call.trailers);
    if (scratch.failed)
        exchange_fail(exchange, REASON_UNREADABLE_ANSWER);
    else if (last)
        exchange_end(exchange);
    else
        flow_update(exchange);
    buffer_free(&scratch);
}

/* A head with no body to follow is the answer's last bytes. */
static bool must_hold(const struct exchange *exchange)
{
    return ticket_is_settling(&exchange->admission.ticket) ||
           (!exchange->answer.complete && exchange->answer_state == ANSWER_HEAD_HELD &&
            (!has_body(exchange) || exchange->call.response.body_length == 0));
}

static void pass(struct exchange *exchange, slice piece)
{
    if (exchange->answer_state == ANSWER_DISCARDING) {
        if (ticket_wants_answer(&exchange->admission.ticket))
            flow_update(exchange);
        else
            exchange_end(exchange);
    } else if (must_hold(exchange)) {
        if (piece.length)
            buffer_add(&exchange->answer.held, piece);
        flow_update(exchange);
    } else if (exchange->answer_state == ANSWER_STREAMING || send_head(exchange)) {
        send_piece(exchange, piece, exchange->answer.complete);
    } else {
        exchange_fail(exchange, REASON_OUT_OF_MEMORY);
    }
}

void answer_resume(struct exchange *exchange)
{
    struct buffer held = exchange->answer.held;
    exchange->answer.held = (struct buffer){0};
    if (held.failed)
        exchange_fail(exchange, REASON_OUT_OF_MEMORY);
    else
        pass(exchange, buffer_contents(&held));
    buffer_free(&held);
}

static void on_interim(struct upstream_call *call, struct http_response *response)
{
    struct exchange *exchange = exchange_of_call(call);
    if (response->status == 100)
        inbound_send_continue(&exchange->inbound);
    else
        inbound_send_interim(&exchange->inbound, response);
    flow_update(exchange);
}

static void pass_head(struct task *task)
{
    struct exchange *exchange = CONTAINER_OF(task, struct exchange, late_head);
    if (exchange->answer_state == ANSWER_HEAD_HELD)
        pass(exchange, SLICE(""));
}

/* If a whole document comes in this turn and has to wait for the ticket, its head waits too, and they share a
 * packet. */
static void on_head(struct upstream_call *call)
{
    struct exchange *exchange = exchange_of_call(call);
    exchange->upstream_latency = exchange_now(exchange) - exchange->forwarded_at;
    answer_times_add(&exchange->proxy->answer_times, exchange->admission.route, exchange->upstream_latency);
    if (exchange->answer_state == ANSWER_AWAITED)
        exchange_set_answer_state(exchange, ANSWER_HEAD_HELD);
    ticket_see_head(&exchange->admission.ticket, &call->response);
    if (ticket_has_debts(&exchange->admission.ticket) && exchange->answer_state == ANSWER_HEAD_HELD &&
        !must_hold(exchange) && !is_stream(&call->response) && !answer_is_lines(&call->response)) {
        prepare_head(exchange);
        exchange->late_head.run = pass_head;
        task_defer(exchange->proxy->admission->loop, &exchange->late_head);
    } else {
        pass(exchange, SLICE("")); /* a filter need not wait for the upstream's first bytes */
    }
}

/* Once an answer with no length has begun, only its end waits for the ticket, and not what came with that. */
static bool may_go_ahead(const struct exchange *exchange)
{
    return exchange->answer_state == ANSWER_STREAMING &&
           exchange->call.response.body_length == HTTP_LENGTH_UNKNOWN &&
           !ticket_holds_events(&exchange->admission.ticket);
}

static void on_body(struct upstream_call *call, slice piece, bool last)
{
    struct exchange *exchange = exchange_of_call(call);
    struct ticket *ticket = &exchange->admission.ticket;
    exchange->answer.complete = last;
    if (!(piece = ticket_see_body(ticket, piece.data ? piece : SLICE(""), last)).data) {
        exchange_fail(exchange, REASON_OUT_OF_MEMORY);
        return;
    }
    if (last) {
        ticket_see_trailers(ticket, &call->trailers);
        exchange_set_request_state(exchange, REQUEST_DROPPED);
        exchange_close_ticket(exchange);
    }
    if (ticket_is_settling(ticket) && may_go_ahead(exchange))
        send_piece(exchange, piece, false);
    else
        pass(exchange, piece);
}

static void on_writable(struct upstream_call *call)
{
    struct exchange *exchange = exchange_of_call(call);
    if (exchange->body)
        request_body_send(exchange);
    else
        flow_update(exchange);
}

static void on_failed(struct upstream_call *call, int status, const char *reason)
{
    (void)reason; /* the balancer logs it; a client learns nothing of what is behind the gateway */
    exchange_fail(exchange_of_call(call), status == 502   ? REASON_UPSTREAM_FAILED
                                          : status == 504 ? REASON_UPSTREAM_TIMEOUT
                                                          : REASON_OVERLOADED);
}

static bool make_room(struct upstream_call *call, bool needs_descriptor)
{
    return inbound_make_room(&exchange_of_call(call)->inbound, needs_descriptor);
}

/* The last byte is read as usual if it may have to be held for the ticket. */
static size_t splice_body(struct upstream_call *call, struct stream *source, size_t most)
{
    struct exchange *exchange = exchange_of_call(call);
    const struct ticket *ticket = &exchange->admission.ticket;
    most -= ticket_has_debts(ticket);
    if (!most || exchange->answer_state != ANSWER_STREAMING || exchange->answer.filters ||
        ticket_reads_body(ticket) || ticket_is_settling(ticket))
        return 0;
    return inbound_splice(&exchange->inbound, source, most);
}

const struct upstream_handler answer_handler = {on_interim, on_head,   on_body,    on_writable,
                                                on_failed,  make_room, splice_body};
