/* The ends of an address range. */
#pragma once

#include "catraca/base/ip.h"

/* The address with all that follows its first `bits` set to ones, or to zeros. */
static inline struct ip address_fill(struct ip ip, unsigned bits, bool ones)
{
    for (unsigned i = bits / 8; i < sizeof ip.bytes; i++) {
        unsigned rest = i == bits / 8 ? 0xffU >> bits % 8 : 0xffU;
        ip.bytes[i] = (uint8_t)(ones ? ip.bytes[i] | rest : ip.bytes[i] & ~rest);
    }
    return ip;
}
