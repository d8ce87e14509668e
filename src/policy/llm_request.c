/* Bounds what a call to a model may use, and makes a stream report what it did use. */
#include "llm_formats.h"

#include <math.h>

/* In tokens. */
enum {
    UPLOAD_TOKENS = 2000,      /* for a body that is not JSON, to a path that is not known */
    UNSTATED_OUTPUT = 1000,    /* when the request states no maximum */
    UNREPORTED_OUTPUT = 128000 /* the same, when the reservation will be all that is charged */
};

static const struct llm_format *format_of(const struct facts *facts)
{
    /* `completions`, `completions.json` or `gemini-2.5-pro:generatecontent` */
    slice last = facts->segment_count ? facts->segments[facts->segment_count - 1] : SLICE("");
    const char *colon = memrchr(last.data, ':', last.length);
    last = slice_skip(last, colon ? (size_t)(colon + 1 - last.data) : 0);
    slice endpoint = slice_cut(&last, '.');
    const struct llm_format *format = llm_formats;
    while (format->endpoints.data && !http_list_has(format->endpoints, endpoint))
        format++;
    return format;
}

/* Google's APIs leave fields out of an answer, or change its encoding, on request. And a target that can be
 * read in two ways may lead to another API than it seems to. */
static bool may_mask_usage(struct facts facts)
{
    static const struct fact masks[] = {
        {.kind = FACT_QUERY, .name = SLICE_INIT("fields")},
        {.kind = FACT_QUERY, .name = SLICE_INIT("$fields")},
        {.kind = FACT_QUERY, .name = SLICE_INIT("alt")},
        {.kind = FACT_QUERY, .name = SLICE_INIT("$alt")},
        {.kind = FACT_HEADER, .name = SLICE_INIT("x-goog-fieldmask")},
    };
    facts.choices = NULL;
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        slice value = facts_get(&facts, &masks[i], NULL);
        if (value.data && !http_list_has(SLICE("sse,json"), value))
            return true;
    }
    return facts.fault || facts.choices || facts.odd_path;
}

void llm_request_init(struct llm_request *request, const struct facts *facts)
{
    const struct llm_format *format = format_of(facts);
    *request = (struct llm_request){
        .format = format, .walk.fields = {&format->request}, .hides_usage = may_mask_usage(*facts)};
    request->edits.items = request->edit_storage;
}

/* A count of at least 1, which lax servers take from a string too; else 0. */
static int64_t count_in(const struct json_token *token)
{
    double number;
    slice text = json_span_is_string(token->text) ? (slice){token->text.data + 1, token->text.length - 2}
                                                  : token->text;
    if (!json_span_number(text, &number) || number < 1)
        return 0;
    return number < (double)RATE_MAX_COUNT ? (int64_t)ceil(number) : RATE_MAX_COUNT;
}

/* Lax servers take `1` or `"yes"` for true. */
static bool may_be_true(const struct json_token *token)
{
    return !slice_equal(token->text, SLICE("false")) && !slice_equal(token->text, SLICE("null")) &&
           !slice_equal(token->text, SLICE("0"));
}

static void add_edit(struct llm_request *request, size_t offset, size_t length, slice text)
{
    if (request->edits.count == LLM_MAX_EDITS)
        request->cannot_ask = true;
    else
        request->edit_storage[request->edits.count++] = (struct body_edit){offset, length, text};
}

#define ASK "\"include_usage\":true"

/* Decoders differ on which of two members wins, so every `stream_options` is made to ask. */
static void take_options(struct llm_request *request, const struct json_token *token)
{
    if (token->kind == JSON_TOKEN_NAME) {
        request->has_options |= json_span_equals(token->text, SLICE("stream_options"));
    } else if (token->kind == JSON_TOKEN_OBJECT) {
        request->has_usage_option = false;
        request->options_offset = token->offset;
    } else if (token->kind == JSON_TOKEN_ARRAY) {
        request->cannot_ask = true;
    } else if (token->kind != JSON_TOKEN_CLOSE) {
        add_edit(request, token->offset, token->length, SLICE("{" ASK "}"));
    } else if (!request->has_usage_option) {
        bool is_empty = request->last_offset == request->options_offset;
        add_edit(request, token->offset, 0, is_empty ? SLICE(ASK) : SLICE("," ASK));
    }
}

static void take_usage_option(struct llm_request *request, const struct json_token *token)
{
    if (token->kind == JSON_TOKEN_NAME)
        request->has_usage_option |= json_span_equals(token->text, SLICE("include_usage"));
    else if (token->kind != JSON_TOKEN_WORD && token->kind != JSON_TOKEN_STRING)
        request->cannot_ask = true;
    else if (!slice_equal(token->text, SLICE("true")))
        add_edit(request, token->offset, token->length, SLICE("true"));
}

static int64_t greater(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static void take_value(struct llm_request *request, int role, const struct json_token *token)
{
    if (role == LLM_MAX_OUTPUT) {
        request->max_output = greater(request->max_output, count_in(token));
        /* SDKs send null for a member that is not used; beside another maximum, that opens nothing. */
        request->leaves_output_open |= !count_in(token) && !slice_equal(token->text, SLICE("null"));
    } else if (role == LLM_CHOICES) {
        request->choices = greater(request->choices, count_in(token));
    } else if (role == LLM_PROMPTS) { /* a list of numbers is one prompt, of token ids */
        request->prompts += token->depth == 2 && token->kind != JSON_TOKEN_WORD;
    } else if (role == LLM_BACKGROUND) {
        request->hides_usage |= may_be_true(token);
    } else if (role == LLM_STREAM) {
        request->streams |= may_be_true(token);
    }
}

void llm_request_take(struct llm_request *request, const struct json_token *token)
{
    const struct json_field *field = json_walk_take(&request->walk, token);
    int role = field ? field->role : 0;
    if (role == LLM_STREAM_OPTIONS)
        take_options(request, token);
    else if (role == LLM_INCLUDE_USAGE)
        take_usage_option(request, token);
    else if (role >= LLM_IMAGE)
        llm_prompt_take(&request->prompt, field, token);
    else if (!field && token->kind == JSON_TOKEN_NAME && token->depth == request->walk.reach)
        request->prompt.has_provider_tools |= request->walk.fields[token->depth - 1]->role == LLM_NAMED_TOOLS;
    else if (role && token->kind != JSON_TOKEN_NAME && token->kind != JSON_TOKEN_CLOSE)
        take_value(request, role, token);
    if (!token->depth && token->kind != JSON_TOKEN_CLOSE && !request->documents++)
        request->is_object = token->kind == JSON_TOKEN_OBJECT;
    request->last_offset = token->offset;
}

/* A part that is more than text is searched once for each list around it, which the walk's depth bounds. */
const struct json_sieve *llm_request_sieve(struct llm_request *request, const struct json_token *token)
{
    bool opens = token->kind == JSON_TOKEN_ARRAY;
    if ((!opens && token->kind != JSON_TOKEN_CLOSE) || request->walk.reach != token->depth + opens)
        return NULL;
    return llm_prompt_sieve(&request->prompt, &request->walk);
}

void llm_request_finish(struct llm_request *request, size_t length, bool malformed, enum facts_fault fault)
{
    bool is_one_object = request->is_object && request->documents == 1 && !malformed;
    bool is_known_api = request->format->endpoints.data;
    if (request->is_object)
        request->prompt.bytes += (int64_t)length;
    else if (length)
        request->prompt.extra += UPLOAD_TOKENS;
    /* A server may read what we cannot, such as UTF-16 or names with no quotes. */
    request->prompt.has_unseen |= length && !is_one_object && is_known_api;
    if (request->streams && !request->has_options)
        add_edit(request, request->last_offset, 0, SLICE(",\"stream_options\":{" ASK "}"));
    if (!request->streams)
        request->edits.count = 0;
    bool may_not_ask = length && (!is_one_object || (request->streams && request->cannot_ask));
    request->fault = !fault && request->format->must_ask_for_usage && may_not_ask ? FACTS_BAD_BODY : fault;
}

int64_t llm_units(const struct llm_tokens *tokens, const struct llm_counting *counting)
{
    __int128 sum = (__int128)tokens->input * counting->input + (__int128)tokens->cached * counting->cached +
                   (__int128)tokens->cache_write * counting->cache_write +
                   (__int128)tokens->output * counting->output;
    sum = (sum + LLM_WEIGHT_ONE - 1) / LLM_WEIGHT_ONE;
    return sum < RATE_MAX_COUNT ? (int64_t)sum : RATE_MAX_COUNT;
}

int64_t llm_request_estimate(const struct llm_request *request, const struct llm_counting *counting)
{
    int64_t output = request->max_output;
    if (!output || request->leaves_output_open)
        output = greater(output, request->hides_usage ? UNREPORTED_OUTPUT : UNSTATED_OUTPUT);
    if (__builtin_mul_overflow(output, greater(request->choices, 1), &output) ||
        __builtin_mul_overflow(output, greater(request->prompts, 1), &output))
        output = RATE_MAX_COUNT;

    /* The prompt may turn out to be any kind of input, so it is priced as the dearest. */
    struct llm_counting dearest = *counting;
    dearest.input = greater(counting->input, greater(counting->cached, counting->cache_write));
    struct llm_tokens most = {
        .input = llm_prompt_tokens(&request->prompt, request->format, counting),
        .output = request->format->has_no_output ? 0 : output,
    };
    return llm_units(&most, &dearest);
}

int64_t llm_estimate(struct facts *facts, const struct llm_counting *counting)
{
    facts->wants_body |= !facts->body && facts->request->body_length != 0;
    if (!facts->llm || !facts->request->body_length)
        return 0;
    if (facts->llm->fault)
        facts->fault = facts->llm->fault;
    else if (facts->llm->prompt.has_provider_tools && counting->provider_tools < 0)
        facts->fault = FACTS_BAD_BODY;
    return llm_request_estimate(facts->llm, counting);
}

bool llm_is_unbounded(const struct facts *facts)
{
    return facts->llm && !facts->llm->fault && facts->llm->prompt.has_provider_tools;
}

const struct counts *llm_dearer_counts(const struct counts *a, const struct counts *b, struct arena *arena)
{
    struct counts *dearer = arena_take(arena, sizeof *dearer);
    if (!dearer)
        return NULL;
    *dearer = *a;
    dearer->llm.input = greater(a->llm.input, b->llm.input);
    dearer->llm.cached = greater(a->llm.cached, b->llm.cached);
    dearer->llm.cache_write = greater(a->llm.cache_write, b->llm.cache_write);
    dearer->llm.output = greater(a->llm.output, b->llm.output);
    dearer->llm.context_window = greater(a->llm.context_window, b->llm.context_window);
    dearer->llm.image_tokens =
        a->llm.image_tokens && b->llm.image_tokens ? greater(a->llm.image_tokens, b->llm.image_tokens) : 0;
    bool refuses_tools = a->llm.provider_tools < 0 || b->llm.provider_tools < 0;
    dearer->llm.provider_tools = refuses_tools ? -1 : greater(a->llm.provider_tools, b->llm.provider_tools);
    if (b->llm.bytes_per_token < a->llm.bytes_per_token)
        dearer->llm.bytes_per_token = b->llm.bytes_per_token;
    dearer->llm.asks_for_usage |= b->llm.asks_for_usage;
    return dearer;
}
