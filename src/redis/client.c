/* A call's life: it waits for its shard, is sent, and is answered, given up on, or bounced.
 * Only a reply that proves that the call has not run bounces it, so nothing runs twice. */
#include "catraca/redis/client.h"

#include "prelude.h"
#include "slot_map.h"

#include "catraca/base/block.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    MAX_QUEUED_BYTES = 32 << 20,
    POOLED_BYTES =
        1 << 20, /* past this, a call takes only its own size, so that a burst of small ones fits */
    PROMPT_BOUNCES = 3,
};

/* How long a call that keeps bouncing, as while its slot migrates, rests between tries. */
static const int64_t bounce_rest = 2 * MILLISECOND;

struct call {
    struct redis *redis;
    redis_callback *callback; /* NULL once given up on; the link still owes it a reply */
    void *context;
    TAILQ_ENTRY(call) link;
    struct link_request request, asking;
    struct shard *sent_to; /* NULL while it waits */
    struct shard *host;    /* where ASK sent it, or NULL */
    const struct redis_script *script;
    bool send_source;
    unsigned slot, bounces;
    int64_t deadline, run_by, rest_until; /* by the patience clock */
    int64_t sent_at;                      /* by clock_steady */
    size_t size, word_count;
    size_t keys_length, length; /* of `words`: a script's window goes after its keys */
    char words[];
};

TAILQ_HEAD(calls, call);

/* Keeps one slot's calls in order. After a bounce it is held until those in flight are back. */
struct lane {
    uint32_t waiting, in_flight;
    bool held;
    uint32_t blocked_in_pass;
};

struct redis {
    struct slot_map map;
    struct lane *lanes;
    struct calls calls; /* not yet answered, oldest first */
    size_t queued_bytes;
    struct task review;
    struct timer next_review;
    int64_t review_by; /* the latest that next_review can be, by the patience clock */
    uint32_t pass;
    bool closing, reported_away;
    redis_watcher *watcher;
    void *watcher_context;
    SLIST_HEAD(, redis_script) scripts;
};

static void free_call(struct call *call)
{
    call->redis->queued_bytes -= call->size;
    if (call->size == BLOCK_SIZE)
        block_give(call);
    else
        free(call);
}

static void set_host(struct call *call, struct shard *host)
{
    if (call->host)
        call->host->guests--;
    call->host = host;
    if (host)
        host->guests++;
}

static void finish(struct call *call, const redisReply *reply)
{
    struct redis *redis = call->redis;
    struct lane *lane = &redis->lanes[call->slot];
    redis_callback *callback = call->callback;
    TAILQ_REMOVE(&redis->calls, call, link);
    if (call->sent_to)
        lane->in_flight--;
    else
        lane->waiting--;
    if (lane->waiting)
        task_defer(redis->map.loop, &redis->review);
    if (TAILQ_EMPTY(&redis->calls))
        timer_clear(&redis->next_review);
    set_host(call, NULL);
    call->callback = NULL;
    callback(call->context, reply);
}

/* The log hears of it after the shard's next probe, unless that finds an outage. */
static void lose(struct call *call, struct shard *shard, const char *reason)
{
    if (shard && shard->state != SHARD_AWAY)
        shard->losses = reason;
    finish(call, NULL);
}

static int64_t time_to_run(const struct call *call)
{
    return call->run_by - call->redis->map.patience.now;
}

static void send_call(struct call *call, struct shard *shard)
{
    const struct patience *patience = &call->redis->map.patience;
    struct lane *lane = &call->redis->lanes[call->slot];
    lane->waiting--;
    lane->in_flight++;
    if (call->host)
        link_send(&shard->link, &call->asking, &SLICE("ASKING"), 1);
    struct buffer *output = link_begin(&shard->link, &call->request);
    call->sent_to = shard;
    call->sent_at = patience->read_at;
    protocol_add_count(output, call->word_count);
    if (call->script) {
        int64_t there = call->sent_at + shard->clock_offset;
        prelude_add_opening(output, call->script, call->send_source);
        buffer_add(output, (slice){call->words, call->keys_length});
        prelude_add_window(output, there - patience->timeout, there + time_to_run(call));
    }
    buffer_add(output, slice_between(call->words + call->keys_length, call->words + call->length));
}

static void bounce(struct call *call)
{
    struct redis *redis = call->redis;
    struct lane *lane = &redis->lanes[call->slot];
    lane->in_flight--;
    lane->waiting++;
    lane->held = true;
    call->sent_to = NULL;
    if (++call->bounces > PROMPT_BOUNCES)
        call->rest_until = redis->map.patience.now + bounce_rest;
    task_defer(redis->map.loop, &redis->review);
}

/* Learns what a reply other than an answer teaches, and says whether the call may be sent again. */
static bool learn(struct call *call, enum reply_kind kind, const redisReply *reply)
{
    struct slot_map *map = &call->redis->map;
    struct shard *shard = call->sent_to;
    struct node_address target;
    int64_t time;
    if (kind == REPLY_NO_SCRIPT) {
        call->send_source = true;
    } else if (kind == REPLY_LATE) {
        if (prelude_late_time(reply, &time))
            shard_observe_clock(shard, time, call->sent_at);
    } else if (kind == REPLY_NO_WRITES && map->only_reads) {
        return false;
    } else if (kind == REPLY_UNFIT || kind == REPLY_NO_WRITES || map->url->topology != REDIS_CLUSTER) {
        shard_mark_unfit(shard, reply);
        return false;
    } else {
        bool asks = kind == REPLY_ASK && reply_redirection(reply, &shard->address, &target);
        set_host(call, asks ? slot_map_shard(map, &target) : NULL);
        if (kind == REPLY_MOVED || kind == REPLY_UNSERVED)
            slot_map_redirect(map, shard, call->slot, reply);
    }
    return true;
}

static void on_reply(struct link_request *request, const redisReply *reply)
{
    struct call *call = CONTAINER_OF(request, struct call, request);
    enum reply_kind kind = reply ? reply_kind(reply) : REPLY_ANSWER;
    if (call->callback) {
        if (kind != REPLY_ANSWER && learn(call, kind, reply)) {
            bounce(call);
            return;
        }
        if (reply)
            finish(call, kind == REPLY_ANSWER ? reply : NULL);
        else
            lose(call, call->sent_to, "a connection was lost");
    }
    free_call(call);
}

static void ignore_reply(struct link_request *request, const redisReply *reply)
{
    (void)request;
    (void)reply;
}

static void give_up(struct call *call, struct shard *shard)
{
    bool sent = call->sent_to;
    lose(call, shard, call->bounces > PROMPT_BOUNCES ? "a slot took too long to move" : "it was too slow");
    if (!sent)
        free_call(call);
}

/* Returns when the call next needs a look. */
static int64_t review_call(struct call *call)
{
    struct redis *redis = call->redis;
    struct slot_map *map = &redis->map;
    struct lane *lane = &redis->lanes[call->slot];
    struct shard *shard = call->sent_to ? call->sent_to : call->host ? call->host : map->owners[call->slot];
    bool away = shard ? shard->state == SHARD_AWAY : map->searched;
    if (call->sent_to ? map->patience.now >= call->deadline : away || time_to_run(call) <= 0) {
        give_up(call, shard);
        return INT64_MAX;
    }
    if (call->sent_to)
        return call->deadline;
    bool resting = map->patience.now < call->rest_until;
    lane->held &= lane->in_flight > 0;
    if (resting || lane->held || lane->blocked_in_pass == redis->pass || !shard || shard->state != SHARD_UP)
        lane->blocked_in_pass = redis->pass;
    else
        send_call(call, shard);
    return resting ? call->rest_until : call->deadline;
}

static void review_no_later_than(struct redis *redis, int64_t time)
{
    redis->review_by = time;
    patience_wait(&redis->map.patience, &redis->next_review, time);
}

/* Sends the waiting calls that can go, and ends those that cannot wait. Calls made meanwhile get the next
 * pass. */
static void review(struct task *task)
{
    struct redis *redis = CONTAINER_OF(task, struct redis, review);
    if (redis->watcher && redis->reported_away != redis->map.outage.away) {
        redis->reported_away = redis->map.outage.away;
        redis->watcher(redis->watcher_context, redis->reported_away);
    }
    patience_now(&redis->map.patience);
    redis->pass++;
    redis->review_by = INT64_MAX;
    const struct call *last = TAILQ_LAST(&redis->calls, calls);
    for (struct call *call = TAILQ_FIRST(&redis->calls), *next; call; call = next) {
        next = call == last ? NULL : TAILQ_NEXT(call, link);
        int64_t due = review_call(call);
        redis->review_by = MIN(redis->review_by, due);
    }
    if (!TAILQ_EMPTY(&redis->calls))
        review_no_later_than(redis, redis->review_by);
}

static void on_review_due(struct timer *timer)
{
    review(&CONTAINER_OF(timer, struct redis, next_review)->review);
}

static struct call *create_call(struct redis *redis, unsigned slot, size_t words_size)
{
    size_t size = sizeof(struct call) + words_size;
    if (redis->queued_bytes < POOLED_BYTES)
        size = MAX(size, BLOCK_SIZE);
    if (redis->closing)
        return NULL;
    if (redis->queued_bytes && redis->queued_bytes + size > MAX_QUEUED_BYTES) {
        if (redis->map.owners[slot])
            redis->map.owners[slot]->losses = "too many were waiting";
        return NULL;
    }
    struct call *call = size == BLOCK_SIZE ? block_take() : malloc(size);
    if (!call)
        return NULL;
    *call = (struct call){.redis = redis,
                          .request.answered = on_reply,
                          .asking.answered = ignore_reply,
                          .slot = slot,
                          .size = size};
    redis->queued_bytes += size;
    return call;
}

static void submit(struct call *call, int64_t wait, redis_callback *callback, void *context)
{
    struct redis *redis = call->redis;
    struct lane *lane = &redis->lanes[call->slot];
    struct shard *owner = redis->map.owners[call->slot];
    call->callback = callback;
    call->context = context;
    call->deadline = patience_now(&redis->map.patience) + wait;
    call->run_by = call->deadline - wait / 16; /* leaves the reply time to travel */
    if (TAILQ_EMPTY(&redis->calls) || call->deadline < redis->review_by)
        review_no_later_than(redis, call->deadline);
    TAILQ_INSERT_TAIL(&redis->calls, call, link);
    if (lane->waiting++ == 0 && owner && owner->state == SHARD_UP)
        send_call(call, owner);
    else
        task_defer(redis->map.loop, &redis->review);
}

bool redis_command(struct redis *redis, unsigned slot, const slice *words, size_t word_count,
                   redis_callback *callback, void *context)
{
    struct call *call = create_call(redis, slot, protocol_words_size(words, word_count));
    if (!call)
        return false;
    call->word_count = word_count;
    call->length = (size_t)(protocol_put_words(call->words, words, word_count) - call->words);
    submit(call, redis->map.patience.timeout, callback, context);
    return true;
}

bool redis_eval(struct redis *redis, const struct redis_eval *eval, redis_callback *callback, void *context)
{
    char digits[DECIMAL_SIZE];
    slice key_count = slice_from_integer((int64_t)eval->key_count, digits);
    size_t size = protocol_words_size(&key_count, 1) + protocol_words_size(eval->keys, eval->key_count) +
                  protocol_words_size(eval->arguments, eval->argument_count);
    struct call *call = create_call(redis, eval->slot, size);
    if (!call)
        return false;
    char *end =
        protocol_put_words(protocol_put_words(call->words, &key_count, 1), eval->keys, eval->key_count);
    call->keys_length = (size_t)(end - call->words);
    call->length = (size_t)(protocol_put_words(end, eval->arguments, eval->argument_count) - call->words);
    call->word_count = SCRIPT_OPENING_WORDS + 1 + eval->key_count + 1 + eval->argument_count;
    call->script = eval->script;
    submit(call, eval->wait ? eval->wait : redis->map.patience.timeout, callback, context);
    return true;
}

const struct redis_script *redis_script(struct redis *redis, slice source)
{
    struct redis_script *script = prelude_wrap(source);
    if (script)
        SLIST_INSERT_HEAD(&redis->scripts, script, link);
    return script;
}

void redis_only_reads(struct redis *redis)
{
    redis->map.only_reads = true;
}

unsigned redis_slot(const struct redis *redis, slice key)
{
    return slot_map_slot(&redis->map, key);
}

bool redis_is_away(const struct redis *redis, unsigned slot)
{
    return slot_map_is_away(&redis->map, slot);
}

void redis_watch(struct redis *redis, redis_watcher *watcher, void *context)
{
    redis->watcher = watcher;
    redis->watcher_context = context;
}

struct redis *redis_create(struct loop *loop, const struct redis_url *url, slice prefix, int64_t timeout)
{
    struct redis *redis = calloc(1, sizeof *redis);
    if (!redis || !slot_map_open(&redis->map, loop, url, prefix, timeout, &redis->review)) {
        free(redis);
        return NULL;
    }
    TAILQ_INIT(&redis->calls);
    redis->review.run = review;
    timer_init(&redis->next_review, loop, on_review_due);
    redis->lanes = calloc(redis->map.slot_count, sizeof *redis->lanes);
    if (redis->lanes)
        return redis;
    redis_destroy(redis);
    return NULL;
}

void redis_destroy(struct redis *redis)
{
    if (!redis)
        return;
    redis->closing = true;
    for (struct call *call = TAILQ_FIRST(&redis->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        give_up(call, NULL);
    }
    slot_map_close(&redis->map);
    task_cancel(&redis->review);
    timer_stop(&redis->next_review);
    for (struct redis_script *script; (script = SLIST_FIRST(&redis->scripts));) {
        SLIST_REMOVE_HEAD(&redis->scripts, link);
        free(script);
    }
    free(redis->lanes);
    free(redis);
}
