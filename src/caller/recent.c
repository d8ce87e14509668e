#include "recent.h"

/* A verdict is in one of this many slots. The digest picks them with no keyed hash: aiming at a slot takes
 * valid credentials, and only sends its holder to the directory. */
enum { PROBES = 4 };

enum { CACHE_LINE = 64, USUAL_VERDICT_SIZE = 6 * CACHE_LINE };

static size_t slot_of(const struct verdict_key *key, size_t probe)
{
    uint32_t start;
    memcpy(&start, key->digest.bytes, sizeof start);
    return (start + probe) % RECENT_SLOTS;
}

struct verdict *recent_find(const struct recent *recent, const struct verdict_key *key)
{
    for (size_t probe = 0; probe < PROBES; probe++) {
        struct verdict *verdict = recent->slots[slot_of(key, probe)];
        if (!verdict)
            continue;
        /* With many callers it is out of the CPU's cache, and the request is about to copy it. */
        for (size_t offset = CACHE_LINE; offset < USUAL_VERDICT_SIZE; offset += CACHE_LINE)
            __builtin_prefetch((const char *)verdict + offset);
        if (verdict_is_for(verdict, key) && !verdict->retired)
            return verdict;
    }
    return NULL;
}

static bool vacate_if_retired(struct verdict **slot)
{
    if (*slot && (*slot)->retired) {
        verdict_release(*slot);
        *slot = NULL;
    }
    return !*slot;
}

void recent_keep(struct recent *recent, struct verdict *verdict)
{
    /* Sweeping as we go keeps retired verdicts from outliving the directory's bound for long. */
    for (size_t i = 0; i < 16; i++)
        vacate_if_retired(&recent->slots[recent->swept++ % RECENT_SLOTS]);
    struct verdict **slot = NULL;
    for (size_t probe = 0; probe < PROBES; probe++)
        if (vacate_if_retired(slot = &recent->slots[slot_of(&verdict->key, probe)]))
            break;
    verdict_release(*slot);
    *slot = verdict_retain(verdict);
}

void recent_clear(struct recent *recent)
{
    for (size_t i = 0; i < RECENT_SLOTS; i++)
        verdict_release(recent->slots[i]);
}
