/* SHA-256, for naming credentials and buckets, and a keyed hash for tables that strangers fill. */
#pragma once

#include "catraca/base/slice.h"

enum { DIGEST_SIZE = 32 };

struct digest {
    uint8_t bytes[DIGEST_SIZE];
};

struct digest digest_of(slice bytes);

/* SipHash under a key drawn when the process starts: nobody outside can aim at a table's slot. */
uint64_t digest_keyed_hash(slice bytes);
