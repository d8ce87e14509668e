/* A request's body: held while it is admitted, read whole when a limit turns on it, else streamed. */
#include "exchange.h"

enum {
    /* What one worker may hold of bodies that are read whole. Small ones are always let in, so that large
     * ones cannot shut them out. */
    WHOLE_BODY_BUDGET = 256 * 1024 * 1024,
    SMALL_BODY = 64 * 1024,
};

void exchange_send_continue(struct exchange *exchange)
{
    if (exchange->owes_continue)
        exchange->front->methods->send_interim(exchange->front, &(struct http_response){.status = 100});
    exchange->owes_continue = false;
}

static void keep_reading(struct exchange *exchange)
{
    size_t length = buffer_length(&exchange->upload);
    if (length > SMALL_BODY) {
        exchange->worker->buffered += length - exchange->budgeted;
        exchange->budgeted = length;
    }
    if (length > MCP_MAX_BODY || exchange->request.body_length > MCP_MAX_BODY) {
        exchange_fail(exchange, 413, SLICE("body_too_large"));
    } else if (exchange->upload.failed ||
               (exchange->budgeted && exchange->worker->buffered > WHOLE_BODY_BUDGET)) {
        exchange_fail_for_memory(exchange);
    } else if (!exchange->request_done) {
        exchange_send_continue(exchange);
        exchange_pace(exchange);
    } else {
        exchange->stage = STAGE_ADMITTING;
        exchange->body = exchange->facts.body = buffer_contents(&exchange->upload);
        exchange->facts.wants_body = false;
        exchange_pace(exchange);
        exchange->then(exchange);
    }
}

void exchange_read_body(struct exchange *exchange, exchange_step *then)
{
    exchange->stage = STAGE_READING;
    exchange->then = then;
    keep_reading(exchange);
}

void exchange_receive(struct exchange *exchange, slice piece, bool last)
{
    if (exchange->request_done)
        return;
    exchange->request_done = last;
    exchange->owes_continue = false;
    exchange->bytes_received += (int64_t)piece.length;
    if (exchange->stage < STAGE_FORWARDING && piece.length)
        buffer_add(&exchange->upload, piece);

    if (exchange->stage == STAGE_READING)
        keep_reading(exchange);
    else if (exchange->stage == STAGE_FORWARDING &&
             !upstream_call_send(&exchange->call, piece, last, &exchange->trailers))
        exchange_fail(exchange, 400, SLICE("bad_request"));
    else
        exchange_pace(exchange);
}
