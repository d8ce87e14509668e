#include "parameters.h"

#include "spelling.h"

slice search_spell_name(struct search *search, slice name)
{
    name = name.data ? spelling_of_name(search->arena, name) : name;
    if (name.data)
        return name;
    search->fault = FACTS_NO_MEMORY;
    return SLICE("");
}

void search_note(struct search *search, slice value)
{
    if (!value.data)
        search->fault = FACTS_NO_MEMORY;
    else if (search->found)
        search->fault = FACTS_AMBIGUOUS;
    else
        search->value = value;
    search->found = true;
}

void search_urlencoded(struct search *search, slice text)
{
    while (text.data && !search->fault) {
        slice value = slice_cut(&text, '&'), name = slice_cut(&value, '=');
        if (name.length < search->name.length)
            continue;
        name = search_spell_name(search, spelling_replace(search->arena, name, '+', ' '));
        if (slice_equal(name, search->name))
            search_note(search, value.data ? spelling_replace(search->arena, value, '+', ' ') : SLICE(""));
    }
}

/* Takes the value that opens `rest`, quoted or not, and the `;` after it. SLICE_NONE if it is malformed. */
static slice take_parameter_value(slice *rest)
{
    *rest = slice_trim(*rest);
    if (!slice_starts_with(*rest, SLICE("\"")))
        return slice_trim(slice_cut(rest, ';'));
    *rest = slice_skip(*rest, 1);
    slice value = slice_cut(rest, '"');
    bool escapes_quote = value.length && value.data[value.length - 1] == '\\';
    return rest->data && !escapes_quote && !slice_trim(slice_cut(rest, ';')).length ? value : SLICE_NONE;
}

slice search_header_parameter(struct search *search, slice header, slice name)
{
    slice found = SLICE_NONE;
    slice_cut(&header, ';');
    while (slice_trim(header).length) {
        slice its_name = slice_trim(slice_cut(&header, '=')), value = take_parameter_value(&header);
        slice extension = its_name; /* RFC 2231's `name*`, which some parsers prefer and others ignore */
        bool wanted = slice_equal_nocase(slice_cut(&extension, '*'), name);
        if (!value.data || !http_is_token(its_name) ||
            (wanted && (found.data || extension.data || memchr(value.data, '\\', value.length)))) {
            search->fault = FACTS_BAD_BODY;
            return SLICE_NONE;
        }
        if (wanted)
            found = value;
    }
    return found;
}

bool search_reads_charset(struct search *search, slice content_type)
{
    slice charset = search_header_parameter(search, content_type, SLICE("charset"));
    return !charset.data || http_list_has(SLICE("utf-8,utf8,us-ascii,iso-8859-1"), charset);
}
