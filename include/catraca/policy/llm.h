/* `counts: llm`: the most that a call to a language model may use, from its request, and what it did use,
 * from its answer. Both are read as they stream by. */
#pragma once

#include "catraca/base/json_walk.h"
#include "catraca/config/limit.h"
#include "catraca/policy/body_edit.h"

/* Each token is in exactly one of these. Reasoning is output. */
struct llm_tokens {
    int64_t input, cached, cache_write, output;
};

/* Weighted, and rounded up to whole units. */
int64_t llm_units(const struct llm_tokens *tokens, const struct llm_counting *counting);

/* Requests */

enum { LLM_MAX_EDITS = 8 };

struct llm_prompt {
    int64_t bytes, images; /* the former without the latter */
    int64_t extra;         /* tokens of instructions that the provider adds */
    bool has_unseen;       /* some of it may be of any size: a document, or a stored conversation */
    bool has_provider_tools;

    struct {
        int64_t bytes; /* of its data or link */
        unsigned kinds;
    } part; /* the one being read */

    struct json_sieve sieve;
    const struct json_field *sifted; /* the list that it was made for, or NULL */
    bool had_unseen;                 /* when it was made */
};

struct llm_request {
    /* Set by llm_request_finish. */
    struct body_edits edits; /* that ask a stream to report its usage; none if it does already */
    enum facts_fault fault;  /* for one, it might be a stream and cannot be made to ask */

    /* The rest is the reader's own. */
    struct json_walk walk;
    const struct llm_format *format;
    size_t documents;
    size_t last_offset, options_offset; /* of the token before, and of the present `stream_options` */
    int64_t max_output, choices, prompts;
    bool is_object, leaves_output_open, hides_usage;
    struct llm_prompt prompt;
    bool streams, has_options, has_usage_option, cannot_ask;
    struct body_edit edit_storage[LLM_MAX_EDITS];
};

void llm_request_init(struct llm_request *request, const struct facts *facts);
void llm_request_take(struct llm_request *request, const struct json_token *token);

/* After it has taken this token: a sieve for the messages that follow, or NULL if they must be read. */
const struct json_sieve *llm_request_sieve(struct llm_request *request, const struct json_token *token);

/* `length` and `fault` are those of the whole body, and `malformed` is the JSON reader's verdict. */
void llm_request_finish(struct llm_request *request, size_t length, bool malformed, enum facts_fault fault);

/* The units to reserve for it. */
int64_t llm_request_estimate(const struct llm_request *request, const struct llm_counting *counting);

/* The same for a request's facts; it sets their `wants_body` and `fault`, as asking for a `body` fact does.
 */
int64_t llm_estimate(struct facts *facts, const struct llm_counting *counting);

/* Whether a FACTS_BAD_BODY from that means a body that was read, and whose call has no bound. */
bool llm_is_unbounded(const struct facts *facts);

/* For a request that may be either of two calls: the stricter of each term. NULL when memory is out. */
MUST_USE const struct counts *llm_dearer_counts(const struct counts *a, const struct counts *b,
                                                struct arena *arena);

/* Answers */

struct llm_meter;

enum llm_framing {
    LLM_DOCUMENTS, /* one, an array of them, or one after another */
    LLM_LINES,     /* NDJSON */
    LLM_EVENTS,    /* server-sent */
};

/* It lives in `arena`, and is NULL when memory is out. With `hides_usage`, it takes the event that reports
 * nothing but usage out of an event stream. */
MUST_USE struct llm_meter *llm_meter_create(enum llm_framing framing, bool hides_usage, struct arena *arena);

/* Returns what the client gets of this piece, valid until the next call; SLICE_NONE when memory is out. */
slice llm_meter_read(struct llm_meter *meter, slice piece, bool last);

/* Once the answer has ended, or broken off. False if it has reported no usage. */
MUST_USE bool llm_meter_tokens(struct llm_meter *meter, struct llm_tokens *tokens);
void llm_meter_free(struct llm_meter *meter);
