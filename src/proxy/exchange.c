/* An exchange's states, its beginning and its end. */
#include "exchange.h"

#include "catraca/base/state.h"
#include "catraca/http/grpc.h"

void exchange_set_request_state(struct exchange *exchange, enum request_state state)
{
    static const state_set transitions[] = {
        [REQUEST_ADMITTING] = STATE(REQUEST_READING) | STATE(REQUEST_FORWARDING) | STATE(REQUEST_FORWARDED) |
                              STATE(REQUEST_DROPPED),
        [REQUEST_READING] = STATE(REQUEST_ADMITTING) | STATE(REQUEST_DROPPED),
        [REQUEST_FORWARDING] = STATE(REQUEST_FORWARDED) | STATE(REQUEST_DROPPED),
        [REQUEST_FORWARDED] = STATE(REQUEST_FORWARDING) /* a tunnel opens */ | STATE(REQUEST_DROPPED),
        [REQUEST_DROPPED] = 0,
    };
    if (state != exchange->request_state)
        STATE_CHANGE(exchange->request_state, state, transitions);
    if (state == REQUEST_FORWARDED || state == REQUEST_DROPPED)
        request_body_free(exchange);
}

void exchange_set_answer_state(struct exchange *exchange, enum answer_state state)
{
    static const state_set transitions[] = {
        [ANSWER_NONE] = STATE(ANSWER_AWAITED) | STATE(ANSWER_CLOSING),
        [ANSWER_AWAITED] = STATE(ANSWER_HEAD_HELD) | STATE(ANSWER_DISCARDING) | STATE(ANSWER_CLOSING),
        [ANSWER_HEAD_HELD] = STATE(ANSWER_STREAMING) | STATE(ANSWER_DISCARDING) | STATE(ANSWER_CLOSING),
        [ANSWER_STREAMING] = STATE(ANSWER_DISCARDING) | STATE(ANSWER_CLOSING),
        [ANSWER_DISCARDING] = STATE(ANSWER_CLOSING),
        [ANSWER_CLOSING] = STATE(ANSWER_CLOSED),
        [ANSWER_CLOSED] = 0,
    };
    STATE_CHANGE(exchange->answer_state, state, transitions);
}

/* The end */

/* The reply's Retry-After, before it was rounded up if that is known; or -1. */
static int64_t retry_delay(const struct decision *decision, const struct http_response *response)
{
    int64_t seconds;
    if (!slice_to_integer(http_headers_get(&response->headers, HTTP_RETRY_AFTER), &seconds) ||
        seconds > INT32_MAX)
        return -1;
    int64_t exact =
        decision && decision->verdict == VERDICT_REFUSED ? decision->standings[decision->deciding].wait : 0;
    return (exact + SECOND - 1) / SECOND == seconds ? exact : seconds * SECOND;
}

static bool speaks_grpc(const struct inbound *inbound)
{
    return inbound->request.version == 20 && grpc_is_call(&inbound->request);
}

/* False when memory is out. A gRPC client gets one HEADERS frame, since it retries no call that had another.
 */
static bool send_refusal(struct exchange *exchange)
{
    struct inbound *inbound = &exchange->inbound;
    struct admission *admission = &exchange->admission;
    struct http_response response = {.headers.arena = &inbound->arena};
    slice body;
    if (!admission_render_refusal(admission, &response, &body))
        return false;
    bool has_body = http_response_has_body(response.status, inbound->request.method);
    if (speaks_grpc(inbound)) {
        int64_t delay = retry_delay(admission->shown, &response);
        if (delay >= 0)
            grpc_add_pushback(&response, delay);
        grpc_make_error(&response, grpc_code_of_status(admission->refusal.status), body);
        has_body = false;
    }
    if (response.headers.failed)
        return false;
    inbound_send_head(inbound, &response, has_body);
    inbound_send_body(inbound, has_body ? body : SLICE(""), true, NULL);
    return true;
}

/* When its upstream fails midway, a gRPC answer ends with a status, since a client takes a reset for INTERNAL
 * and would not call again. False for any other answer. */
static bool send_failure_in_trailers(struct exchange *exchange)
{
    struct inbound *inbound = &exchange->inbound;
    const struct refusal *refusal = &exchange->admission.refusal;
    struct http_headers trailers = {.arena = &inbound->arena};
    bool is_upstreams =
        refusal->reason == REASON_UPSTREAM_FAILED || refusal->reason == REASON_UPSTREAM_TIMEOUT;
    if (!is_upstreams || !speaks_grpc(inbound) || exchange->call.response.body_length != HTTP_LENGTH_UNKNOWN)
        return false;
    grpc_add_status(&trailers, grpc_code_of_status(refusal->status), reasons[refusal->reason].name);
    if (!trailers.failed)
        inbound_send_body(inbound, SLICE(""), true, &trailers);
    return !trailers.failed;
}

/* Tells the client of the admission's refusal, or cuts it off where that cannot be done. */
static void dismiss_client(struct exchange *exchange)
{
    struct inbound *inbound = &exchange->inbound;
    if (!inbound_has_client(inbound))
        return;
    bool is_told = exchange->admission.refusal.status &&
                   (inbound->status ? send_failure_in_trailers(exchange) : send_refusal(exchange));
    if (!is_told)
        inbound_cut(inbound);
}

static void close_when_settled(struct exchange *exchange)
{
    if (ticket_is_settling(&exchange->admission.ticket))
        return;
    exchange_set_answer_state(exchange, ANSWER_CLOSED);
    dismiss_client(exchange);
    inbound_close(&exchange->inbound);
}

void exchange_close_ticket(struct exchange *exchange)
{
    struct ticket *ticket = &exchange->admission.ticket;
    if (ticket->state == TICKET_CLOSED)
        return;
    if (!exchange->call.sent)
        ticket_close(ticket, ENDED_UNSENT);
    else
        ticket_close(ticket, request_is_whole(exchange) ? ENDED_SENT : ENDED_PARTLY_SENT);
}

void exchange_end(struct exchange *exchange)
{
    exchange_set_request_state(exchange, REQUEST_DROPPED);
    exchange_set_answer_state(exchange, ANSWER_CLOSING);
    upstream_call_cancel(&exchange->call);
    timer_stop(&exchange->timer);
    task_cancel(&exchange->late_head);
    exchange_close_ticket(exchange);
    close_when_settled(exchange);
}

static void on_settled(struct ticket *ticket)
{
    struct exchange *exchange = CONTAINER_OF(ticket, struct exchange, admission.ticket);
    if (exchange->answer_state == ANSWER_CLOSING)
        close_when_settled(exchange);
    else
        answer_resume(exchange);
}

/* For a client that has left or is at fault: whether the upstream's answer is read on for the ticket. */
static bool start_discarding(struct exchange *exchange)
{
    enum ticket_want want = ticket_wants(&exchange->admission.ticket);
    if (!exchange->call.sent || want == WANTS_NOTHING)
        return false;
    /* An upstream that waits for the rest of the body must learn that none will come. It may still answer. */
    bool is_cut_short = exchange->answer_state == ANSWER_AWAITED && !request_is_whole(exchange);
    if ((want == WANTS_END || is_cut_short) && !upstream_call_stop(&exchange->call))
        return false;
    exchange_set_request_state(exchange, REQUEST_DROPPED);
    exchange_set_answer_state(exchange, ANSWER_DISCARDING);
    dismiss_client(exchange);
    flow_update(exchange);
    return true;
}

/* A `status` of 0 sends no reply. */
static void on_failed(struct inbound *inbound, int status, enum reason reason)
{
    struct exchange *exchange = exchange_of(inbound);
    if (exchange->answer_state >= ANSWER_CLOSING)
        return;
    if (exchange->answer_state == ANSWER_DISCARDING) { /* the log keeps the first reason */
        exchange_end(exchange);
        return;
    }
    task_cancel(&exchange->early_check);
    admission_abort(&exchange->admission, status, reason);
    if (exchange->admission.state != ADMISSION_GRANTED) {
        exchange_set_request_state(exchange, REQUEST_DROPPED);
        exchange_admit(exchange);
    } else if (status >= 500 || !start_discarding(exchange)) {
        exchange_end(exchange);
    }
}

void exchange_fail(struct exchange *exchange, enum reason reason)
{
    on_failed(&exchange->inbound, reasons[reason].status, reason);
}

static void on_abandoned(struct inbound *inbound, enum reason reason)
{
    on_failed(inbound, 0, reason);
}

static void on_stop(struct inbound *inbound)
{
    on_failed(inbound, 503, REASON_DRAIN_TIMEOUT);
}

static void on_release(struct inbound *inbound)
{
    struct exchange *exchange = exchange_of(inbound);
    struct admission *admission = &exchange->admission;
    int upstream_status = exchange->call.response.status;
    recorder_request(exchange->proxy->recorder,
                     &(struct request_record){
                         .admission = admission,
                         .request_id = inbound->request_id,
                         .address = &inbound->address,
                         .status = inbound->status,
                         .upstream_status = upstream_status,
                         .duration = exchange_now(exchange) - inbound->began,
                         .upstream_latency = upstream_status ? exchange->upstream_latency : -1,
                         .bytes_sent = inbound->bytes_sent,
                     });
    ticket_free(&admission->ticket);
    relay_free(&exchange->request);
    relay_free(&exchange->answer);
    proxy_conf_release(exchange->conf);
}

/* The beginning */

static void check_early(struct task *task)
{
    struct exchange *exchange = CONTAINER_OF(task, struct exchange, early_check);
    if (!exchange->request.complete)
        admission_check_early(&exchange->admission);
    exchange_admit(exchange);
}

/* A body that came with its head is here by the end of this turn, and then one call to the store does. */
static void await_body(struct exchange *exchange)
{
    if (!exchange->request.complete && !exchange->body && admission_can_check_early(&exchange->admission)) {
        exchange->early_check.run = check_early;
        task_defer(exchange->proxy->admission->loop, &exchange->early_check);
    } else {
        exchange_set_request_state(exchange, REQUEST_READING);
        request_body_read(exchange);
    }
}

void exchange_admit(struct exchange *exchange)
{
    switch (admission_run(&exchange->admission)) {
    case ADMISSION_IS_PENDING:
        flow_update(exchange);
        break;
    case ADMISSION_NEEDS_BODY:
        await_body(exchange);
        break;
    case ADMISSION_IS_REFUSED:
        exchange_end(exchange);
        break;
    case ADMISSION_IS_GRANTED:
        exchange->admission.ticket.settled = on_settled;
        request_forward(exchange);
        break;
    }
}

static void on_admission_resumed(struct admission *admission)
{
    exchange_admit(CONTAINER_OF(admission, struct exchange, admission));
}

static bool set_waiting(struct admission *admission, bool waiting)
{
    struct exchange *exchange = CONTAINER_OF(admission, struct exchange, admission);
    if (!inbound_set_waiting(&exchange->inbound, waiting))
        return false;
    flow_update(exchange);
    return true;
}

static void on_start(struct inbound *inbound, int status, enum reason reason)
{
    struct exchange *exchange = exchange_of(inbound);
    struct proxy *proxy = CONTAINER_OF(inbound->service, struct proxy, service);
    exchange->proxy = proxy;
    exchange->conf = proxy->conf;
    exchange->conf->references++;
    exchange->request.complete = inbound->request.body_length == 0;
    timer_init(&exchange->timer, proxy->admission->loop, flow_on_silence);
    admission_init(&exchange->admission, proxy->admission, exchange->conf->config,
                   &(struct admission_request){.arena = &inbound->arena,
                                               .head = &inbound->request,
                                               .address = &inbound->address,
                                               .id = inbound->request_id,
                                               .is_malformed = status != 0});
    exchange->admission.resume = on_admission_resumed;
    exchange->admission.answer_times = &proxy->answer_times;
    exchange->admission.set_waiting = set_waiting;
    if (status)
        on_failed(inbound, status, reason);
    else
        exchange_admit(exchange);
}

static void on_writable(struct inbound *inbound)
{
    flow_update(exchange_of(inbound));
}

const struct service exchange_service = {.size = sizeof(struct exchange),
                                         .start = on_start,
                                         .receive = request_receive,
                                         .fail = on_failed,
                                         .writable = on_writable,
                                         .abandon = on_abandoned,
                                         .stop = on_stop,
                                         .release = on_release};
