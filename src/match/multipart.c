/* multipart/form-data (RFC 7578), as browsers and HTTP libraries write it. Parsers differ on everything
 * looser, so that is refused. */
#include "parameters.h"

enum { MAX_BOUNDARY = 70 };

/* Takes what precedes `delimiter`, and the delimiter. SLICE_NONE if there is none. */
static slice take_until(slice *rest, slice delimiter)
{
    const char *found = memmem(rest->data, rest->length, delimiter.data, delimiter.length);
    if (!found)
        return SLICE_NONE;
    slice taken = slice_between(rest->data, found);
    *rest = slice_skip(*rest, taken.length + delimiter.length);
    return taken;
}

/* Whether this header of a part could change what its bytes mean. */
static bool recodes_part(struct search *search, slice name, slice value)
{
    if (slice_equal_nocase(name, SLICE("content-transfer-encoding")))
        return !http_list_has(SLICE("binary,8bit,7bit"), value);
    return slice_equal_nocase(name, SLICE("content-type")) && !search_reads_charset(search, value);
}

static bool read_part(struct search *search, slice part)
{
    slice disposition = SLICE_NONE, line;
    bool recoded = false;
    while ((line = take_until(&part, SLICE("\r\n"))).length) {
        slice name = slice_cut(&line, ':');
        if (!line.data || !http_is_token(name) || !http_is_field_value(line))
            return false;
        recoded |= recodes_part(search, name, slice_trim(line));
        if (!slice_equal_nocase(name, SLICE("content-disposition")))
            continue;
        if (disposition.data)
            return false;
        disposition = line;
    }
    slice name = search_header_parameter(search, disposition, SLICE("name"));
    if (!line.data || !name.data)
        return false;
    if (!slice_equal(search_spell_name(search, name), search->name))
        return true;
    search_note(search, part);
    return !recoded;
}

static bool read_parts(struct search *search, slice body, slice boundary)
{
    char storage[2 + MAX_BOUNDARY] = "--";
    slice delimiter = slice_between(storage, slice_put(storage + 2, boundary));
    slice preamble = take_until(&body, delimiter);
    if (!preamble.data || (preamble.length && preamble.data[preamble.length - 1] != '\n'))
        return false;
    while (!search->fault && !slice_starts_with(body, SLICE("--"))) {
        slice part = take_until(&body, delimiter);
        if (part.length < 4 || !slice_starts_with(part, SLICE("\r\n")) ||
            !slice_equal(slice_skip(part, part.length - 2), SLICE("\r\n")) ||
            !read_part(search, (slice){part.data + 2, part.length - 4}))
            return false;
    }
    return search->fault || !take_until(&body, delimiter).data;
}

void search_multipart(struct search *search, slice body, slice content_type)
{
    slice boundary = search_header_parameter(search, content_type, SLICE("boundary"));
    if (!boundary.length || boundary.length > MAX_BOUNDARY || !read_parts(search, body, boundary))
        search->fault = FACTS_BAD_BODY;
}
