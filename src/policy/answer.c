#include "catraca/policy/answer.h"

#include "catraca/base/clock.h"
#include "catraca/base/log.h"

bool answer_succeeded(const struct http_response *response)
{
    return response->status / 100 == 2;
}

bool answer_is_events(const struct http_response *response)
{
    return slice_equal_nocase(http_headers_media_type(&response->headers), SLICE("text/event-stream"));
}

bool answer_is_lines(const struct http_response *response)
{
    return slice_equal_nocase(http_headers_media_type(&response->headers), SLICE("application/x-ndjson"));
}

bool media_type_is_json(slice type)
{
    slice suffix = type;
    slice_cut(&suffix, '+');
    return slice_equal_nocase(type, SLICE("application/json")) || slice_equal_nocase(suffix, SLICE("json"));
}

bool answer_is_grpc(const struct http_response *response)
{
    return slice_starts_with_nocase(http_headers_media_type(&response->headers), SLICE("application/grpc"));
}

bool answer_is_json(const struct http_response *response)
{
    return media_type_is_json(http_headers_media_type(&response->headers));
}

bool answer_is_readable(const struct http_response *response)
{
    static struct log_gate gate;
    if (!http_content_is_encoded(&response->headers))
        return true;
    if (log_gate_pass(&gate, MINUTE))
        log_warn(
            "the upstream ignored `Accept-Encoding: identity` and answered in %.*s, so its answer passes "
            "unread: no units or job are taken from it, and nothing is added to it",
            SLICE_ARGS(http_headers_get(&response->headers, HTTP_CONTENT_ENCODING)));
    return false;
}

void answer_drop_validators(struct http_response *response)
{
    static const char *const names[] = {"ETag",           "Last-Modified", "Accept-Ranges", "Content-MD5",
                                        "Content-Digest", "Repr-Digest",   "Digest"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        http_headers_remove_named(&response->headers, slice_of(names[i]));
}
