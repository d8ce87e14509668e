#include "catraca/net/proxy_protocol.h"

enum { V1_MAX_LINE = 107, V2_FIXED_PART = 16 };
enum { V2_LOCAL = 0x20, V2_PROXY = 0x21, V2_TCP4 = 0x11, V2_TCP6 = 0x21 };

/* The high half is the address family, up to Unix, and the low half the transport, up to datagrams. */
static bool is_defined_family(uint8_t family)
{
    return family >> 4 <= 3 && (family & 0xf) <= 2;
}

static bool take_address(slice *line, bool v6, struct ip *ip)
{
    slice text = slice_cut(line, ' ');
    return ip_parse(text, ip) && (memchr(text.data, ':', text.length) != NULL) == v6;
}

static bool take_port(slice *line)
{
    int64_t port;
    return slice_to_integer(slice_cut(line, ' '), &port) && port <= UINT16_MAX;
}

static enum proxy_progress parse_v1(slice input, size_t *length, struct ip *source)
{
    slice rest = slice_first(input, input.length < V1_MAX_LINE ? input.length : V1_MAX_LINE);
    slice line = slice_cut(&rest, '\n');
    if (!rest.data)
        return line.length == V1_MAX_LINE ? PROXY_MALFORMED : PROXY_MORE;
    *length = line.length + 1;
    if (line.data[--line.length] != '\r')
        return PROXY_MALFORMED;
    slice_cut(&line, ' ');
    slice family = slice_cut(&line, ' ');
    if (slice_equal(family, SLICE("UNKNOWN")))
        return PROXY_DONE;
    bool v6 = slice_equal(family, SLICE("TCP6"));
    struct ip from, to;
    if ((!v6 && !slice_equal(family, SLICE("TCP4"))) || !take_address(&line, v6, &from) ||
        !take_address(&line, v6, &to))
        return PROXY_MALFORMED;
    for (int ports = 0; ports < 2; ports++)
        if (!take_port(&line))
            return PROXY_MALFORMED;
    if (line.data)
        return PROXY_MALFORMED;
    *source = from;
    return PROXY_DONE;
}

static enum proxy_progress parse_v2(slice input, size_t *length, struct ip *source)
{
    if (input.length < V2_FIXED_PART)
        return PROXY_MORE;
    const uint8_t *bytes = (const uint8_t *)input.data;
    uint8_t command = bytes[12], family = command == V2_PROXY ? bytes[13] : 0;
    size_t rest = (size_t)bytes[14] << 8 | bytes[15], needed = family == V2_TCP4   ? 12
                                                               : family == V2_TCP6 ? 36
                                                                                   : 0;
    *length = V2_FIXED_PART + rest;
    if ((command != V2_LOCAL && command != V2_PROXY) || !is_defined_family(family) || rest < needed ||
        *length > PROXY_MAX_HEADER)
        return PROXY_MALFORMED;
    if (input.length < *length)
        return PROXY_MORE;
    if (family == V2_TCP4)
        *source = ip_from_v4(bytes + V2_FIXED_PART);
    else if (family == V2_TCP6)
        memcpy(source->bytes, bytes + V2_FIXED_PART, sizeof source->bytes);
    return PROXY_DONE;
}

enum proxy_progress proxy_parse(slice input, size_t *length, struct ip *source)
{
    const slice v1 = SLICE("PROXY "), v2 = SLICE("\r\n\r\n\0\r\nQUIT\n");
    if (slice_starts_with(input, v1))
        return parse_v1(input, length, source);
    if (slice_starts_with(input, v2))
        return parse_v2(input, length, source);
    return slice_starts_with(v1, input) || slice_starts_with(v2, input) ? PROXY_MORE : PROXY_MALFORMED;
}
