/* A template, a line break, and a value for `{name}` and `{query.q}`. No value breaks out of where it lands.
 */
#include "fuzz.h"

#include "catraca/base/json_span.h"
#include "catraca/match/template.h"

static bool has_any(slice text, const char *characters)
{
    for (; *characters; characters++)
        if (text.length && memchr(text.data, *characters, text.length))
            return true;
    return false;
}

static bool is_sound(slice rendered, slice text, enum template_context context)
{
    switch (context) {
    case TEMPLATE_JSON:
        return json_span_parse(rendered).length == rendered.length;
    case TEMPLATE_HEADER:
        return http_is_field_value(rendered) || !http_is_field_value(text);
    case TEMPLATE_LABEL:
        return http_is_field_value(rendered) && !has_any(rendered, "\"\\");
    case TEMPLATE_MARKUP:
        return !has_any(rendered, "<>\"'") || has_any(text, "<>\"'");
    default:
        return true;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    slice value = {(const char *)data, size}, text = slice_cut(&value, '\n');
    struct facts facts = {.arena = &arena, .request = &(struct http_request){0}};
    facts.query = arena_join(&arena, (slice[]){SLICE("q="), value}, 2);
    struct template_values values = {.name = value, .limit = INT64_MAX, .reset = -1, .status = 429};
    for (enum template_context context = TEMPLATE_TEXT; context <= TEMPLATE_JSON; context++) {
        struct template template = {0};
        slice unknown;
        if (template_add(&template, &arena, text, context, &unknown))
            require(is_sound(template_render(&template, &facts, &values, &arena), text, context));
        else
            require(unknown.length > 0);
    }
    arena_free(&arena);
    return 0;
}
