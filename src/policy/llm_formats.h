/* The shapes of the requests and answers of each API that `counts: llm` knows. */
#pragma once

#include "catraca/policy/llm.h"

/* What a field of a request means. */
enum llm_request_role {
    LLM_MAX_OUTPUT = 1,
    LLM_CHOICES,    /* how many outputs are made for each prompt */
    LLM_PROMPTS,    /* a list of them */
    LLM_BACKGROUND, /* the answer comes before the work is done, and has no usage */
    LLM_STREAM,
    LLM_STREAM_OPTIONS,
    LLM_INCLUDE_USAGE,

    /* The rest are the prompt's, for llm_prompt.c. */
    LLM_IMAGE,     /* a string: its data, or a link to it */
    LLM_UNSEEN,    /* the request does not show its size: a document, a recording, or something stored */
    LLM_PART,      /* an object that may be either of those, or text, as the next three tell */
    LLM_PART_TYPE, /* a word such as `image`, or a media type */
    LLM_PART_DATA,
    LLM_PART_LINK,
    LLM_TOOLS,         /* the provider adds instructions for these to the prompt */
    LLM_NAMED_TOOLS,   /* the same, and a member that the format does not list is an LLM_PROVIDER_TOOL */
    LLM_TOOL_TYPE,     /* a word that tells who runs a tool */
    LLM_BUILT_IN_TOOL, /* the client runs it, but the provider supplies its definition */
    LLM_PROVIDER_TOOL, /* the provider may run the model any number of times for it */
};

/* What a field of an answer means. */
enum llm_answer_role {
    LLM_INPUT = 1,
    LLM_TOOL_INPUT, /* not in LLM_INPUT */
    LLM_CACHED,
    LLM_CACHE_WRITE,
    LLM_OUTPUT,
    LLM_REASONING, /* not in LLM_OUTPUT */
    LLM_TOTAL,
    LLM_FIGURES,

    LLM_STEP = LLM_FIGURES,        /* plus one of the above: that figure, for one step of the work */
    LLM_CONTENT = 2 * LLM_FIGURES, /* an element here means that the event is more than usage */
};

struct llm_format {
    slice endpoints; /* the last words of its paths, in lower case */
    struct json_field request, answer;
    slice keyword;        /* the name of each figure of an answer has this in it */
    int64_t image_tokens; /* the most for one image; 0 if any model may be behind this API */
    bool has_no_output;
    bool must_ask_for_usage; /* in a stream */
    bool repeats_usage;      /* an event of a stream that has a total has every figure */
    bool cache_is_apart;     /* LLM_INPUT leaves out what was read from, or written to, the cache */
};

enum { LLM_MAX_FORMATS = 16 };

/* The last one is for any other path. */
extern const struct llm_format llm_formats[];
extern const size_t llm_format_count;

/* llm_prompt.c: takes a token of a field that has one of the prompt's roles. */
void llm_prompt_take(struct llm_prompt *prompt, const struct json_field *field,
                     const struct json_token *token);

/* For a walk that is among messages or their parts: a sieve that wants all that is more than text. Else NULL.
 */
const struct json_sieve *llm_prompt_sieve(struct llm_prompt *prompt, const struct json_walk *walk);

/* The most tokens that the prompt may be charged. */
int64_t llm_prompt_tokens(const struct llm_prompt *prompt, const struct llm_format *format,
                          const struct llm_counting *counting);
