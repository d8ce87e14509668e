#include "cors.h"

static const slice request_method = SLICE_INIT("Access-Control-Request-Method");

bool request_is_preflight(const struct http_request *request)
{
    return (request->headers.present & HTTP_FIELD(HTTP_ORIGIN)) &&
           slice_equal(request->method, SLICE("OPTIONS")) && request->body_length == 0 &&
           http_headers_find(&request->headers, request_method).length;
}

slice cors_allowed_origin(const struct config *config, const struct http_request *request)
{
    slice origin = http_headers_get(&request->headers, HTTP_ORIGIN), allowed = SLICE_NONE;
    if (!origin.length || (request->headers.repeated & HTTP_FIELD(HTTP_ORIGIN)))
        return SLICE_NONE;
    for (size_t i = 0; i < config->cors_origin_count; i++) {
        if (slice_equal_nocase(config->cors_origins[i], origin))
            return origin;
        if (slice_equal(config->cors_origins[i], SLICE("*")))
            allowed = SLICE("*");
    }
    return allowed;
}

/* Keeps a list on one line, for the clients that read only the first. */
static void add_to_list(struct http_headers *headers, slice name, slice items)
{
    for (uint32_t i = 0; i < headers->count; i++) {
        struct http_header *header = &headers->items[i];
        if (!slice_equal_nocase(header->name, name))
            continue;
        if (http_list_has(header->value, items))
            return;
        slice joined = arena_join(headers->arena, (slice[]){header->value, SLICE(", "), items}, 3);
        if (joined.data)
            header->value = joined;
        else
            headers->failed = true;
        return;
    }
    http_headers_add(headers, name, items);
}

void cors_expose(struct http_headers *headers, slice names)
{
    add_to_list(headers, SLICE("Access-Control-Expose-Headers"), names);
}

void cors_answer_preflight(const struct http_request *request, struct http_response *response)
{
    slice names = http_headers_find(&request->headers, SLICE("Access-Control-Request-Headers"));
    response->status = 204;
    http_headers_add(&response->headers, SLICE("Access-Control-Allow-Methods"),
                     http_headers_find(&request->headers, request_method));
    if (names.length)
        http_headers_add(&response->headers, SLICE("Access-Control-Allow-Headers"), names);
    http_headers_add(&response->headers, SLICE("Access-Control-Max-Age"), SLICE("0"));
}

void reply_add_cors_headers(const struct config *config, const struct http_request *request, bool own,
                            struct http_headers *headers)
{
    static const slice allow_origin = SLICE_INIT("Access-Control-Allow-Origin");
    slice allowed = cors_allowed_origin(config, request);
    if (!allowed.data)
        return;
    cors_expose(headers, SLICE("Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, "
                               "X-RateLimit-Remaining, X-RateLimit-Reset, X-Request-Id"));
    add_to_list(headers, SLICE("Vary"), SLICE("Origin"));
    if (!own || http_headers_find(headers, allow_origin).data)
        return;
    http_headers_add(headers, allow_origin, allowed);
    if (!slice_equal(allowed, SLICE("*")))
        http_headers_add(headers, SLICE("Access-Control-Allow-Credentials"), SLICE("true"));
}
