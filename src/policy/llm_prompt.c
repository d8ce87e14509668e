/* Bounds the tokens of a prompt: its text by its bytes, and the rest by what the providers document. */
#include "llm_formats.h"

/* In tokens. */
enum {
    ANY_IMAGE_TOKENS = 50000,    /* OpenAI's dearest is 48,169, in the tiles of gpt-4o-mini */
    TOOL_TOKENS = 800,           /* for the instructions that a provider adds about tools */
    BUILT_IN_TOOL_TOKENS = 10000 /* for the definition of one */
};

/* What the members of a part have said of it, as bits of a set. */
enum { IMAGE = 1, TEXT = 2, DOCUMENT = 4, OTHER = 8, LINKED = 16 };

/* Whether a string starts with one of these words. An escape makes it start with none, which is safe. */
static bool starts_with_any(const struct json_token *token, slice words)
{
    while (token->kind == JSON_TOKEN_STRING && words.data)
        if (slice_starts_with_nocase(slice_skip(token->text, 1), slice_cut(&words, ' ')))
            return true;
    return false;
}

static unsigned kind_of(const struct json_token *token)
{
    if (starts_with_any(token, SLICE("image input_image computer_screenshot")))
        return IMAGE;
    if (starts_with_any(token, SLICE("text")))
        return TEXT;
    return starts_with_any(token, SLICE("document")) ? DOCUMENT : OTHER;
}

static void add_image(struct llm_prompt *prompt, int64_t bytes)
{
    prompt->bytes -= bytes;
    prompt->images++;
}

/* Some servers take a document or a video where an image belongs. */
static void take_image(struct llm_prompt *prompt, const struct json_token *token)
{
    if (token->kind != JSON_TOKEN_STRING)
        return;
    prompt->has_unseen |=
        starts_with_any(token, SLICE("data:")) && !starts_with_any(token, SLICE("data:image"));
    add_image(prompt, (int64_t)token->length);
}

/* A part whose members disagree is unseen, since decoders differ on which of two wins. */
static void end_part(struct llm_prompt *prompt)
{
    unsigned kinds = prompt->part.kinds;
    if (prompt->part.bytes && (kinds & ~LINKED) == IMAGE)
        add_image(prompt, prompt->part.bytes);
    else if (prompt->part.bytes && (kinds & ~DOCUMENT) != TEXT)
        prompt->has_unseen = true;
    prompt->part.bytes = prompt->part.kinds = 0;
}

/* A type that is not known may be a new tool of the provider's. `clear_` starts those edits of a context
 * that run no model. */
static void take_tool_type(struct llm_prompt *prompt, const struct json_token *token)
{
    if (starts_with_any(token, SLICE("apply_patch bash_ browser_toolset computer local memory_ shell "
                                     "text_editor_ wait_")))
        prompt->extra += BUILT_IN_TOOL_TOKENS;
    else if (!starts_with_any(token, SLICE("function custom namespace clear_")))
        prompt->has_provider_tools = true;
}

static void take_value(struct llm_prompt *prompt, int role, const struct json_token *token)
{
    if (role == LLM_IMAGE) {
        take_image(prompt, token);
    } else if (role == LLM_PART_TYPE) {
        prompt->part.kinds |= kind_of(token);
    } else if (role == LLM_PART_DATA || role == LLM_PART_LINK) {
        prompt->part.bytes += (int64_t)token->length;
        prompt->part.kinds |= role == LLM_PART_LINK ? LINKED : 0;
    } else if (role == LLM_TOOL_TYPE) {
        take_tool_type(prompt, token);
    } else if (role == LLM_BUILT_IN_TOOL) {
        prompt->extra += BUILT_IN_TOOL_TOKENS;
    } else {
        prompt->has_unseen |= role == LLM_UNSEEN;
        prompt->has_provider_tools |= role == LLM_PROVIDER_TOOL;
    }
}

void llm_prompt_take(struct llm_prompt *prompt, const struct json_field *field,
                     const struct json_token *token)
{
    if (token->kind == JSON_TOKEN_NAME)
        return;
    if (field->role == LLM_PART) {
        end_part(prompt); /* at its start too, for the part around it */
    } else if (field->role == LLM_TOOLS || field->role == LLM_NAMED_TOOLS) {
        prompt->extra += token->depth == 1 && json_token_opens(token) ? TOOL_TOKENS : 0;
    } else if (token->kind != JSON_TOKEN_CLOSE && !(token->kind == JSON_TOKEN_ARRAY && field->is_list) &&
               !slice_equal(token->text, SLICE("null"))) {
        take_value(prompt, field->role, token);
    }
}

/* Whether only its members can matter. */
static bool is_list_of_parts(const struct json_field *field)
{
    return field && field->is_list && field->members && (!field->role || field->role == LLM_PART);
}

/* A shape may hold itself, or one that is around it. */
struct nesting {
    const struct json_field *members;
    const struct nesting *outer;
};

/* A part's type matters only beside its data or link, and only the first thing that is unseen matters. */
static void add_names(struct llm_prompt *prompt, const struct nesting *shape)
{
    for (const struct nesting *outer = shape->outer; outer; outer = outer->outer)
        if (outer->members == shape->members)
            return;
    for (const struct json_field *field = shape->members; field->name.data; field++) {
        if (is_list_of_parts(field)) {
            json_sieve_add(&prompt->sieve, field->name, JSON_ENTERED);
            add_names(prompt, &(struct nesting){field->members, shape});
        } else if (field->role != LLM_PART_TYPE && !(field->role == LLM_UNSEEN && prompt->has_unseen)) {
            json_sieve_add(&prompt->sieve, field->name, JSON_WANTED);
        }
    }
}

const struct json_sieve *llm_prompt_sieve(struct llm_prompt *prompt, const struct json_walk *walk)
{
    if (walk->reach < 2 || prompt->part.bytes || prompt->part.kinds)
        return NULL;
    for (size_t depth = 1; depth <= walk->reach; depth++)
        if (!is_list_of_parts(walk->fields[depth]))
            return NULL;
    const struct json_field *list = walk->fields[1];
    if (prompt->sifted != list || prompt->had_unseen != prompt->has_unseen) {
        prompt->sieve = (struct json_sieve){0};
        prompt->sifted = list;
        prompt->had_unseen = prompt->has_unseen;
        add_names(prompt, &(struct nesting){list->members, NULL});
    }
    return &prompt->sieve;
}

int64_t llm_prompt_tokens(const struct llm_prompt *prompt, const struct llm_format *format,
                          const struct llm_counting *counting)
{
    int64_t window = counting->context_window;
    int64_t text = prompt->bytes * LLM_WEIGHT_ONE / counting->bytes_per_token + prompt->extra;
    int64_t image = counting->image_tokens ? counting->image_tokens : format->image_tokens;
    int64_t all = text + prompt->images * (image ? image : ANY_IMAGE_TOKENS);
    /* Text alone may be a list of prompts, each with a window of its own. */
    if (prompt->has_unseen || (prompt->images && all > window))
        all = window;
    return all + (prompt->has_provider_tools && counting->provider_tools > 0 ? counting->provider_tools : 0);
}
