#include "ids.h"

bool ids_add(struct ids *ids, struct arena *arena, uint32_t id)
{
    if (ids->count && ids->items[ids->count - 1] == id)
        return true;
    bool full = (ids->count & (ids->count - 1)) == 0; /* the capacity is the next power of two */
    if (full) {
        uint32_t *items = arena_take(arena, (ids->count ? ids->count * 2 : 1) * sizeof *items);
        if (!items)
            return false;
        if (ids->count)
            memcpy(items, ids->items, ids->count * sizeof *items);
        ids->items = items;
    }
    ids->items[ids->count++] = id;
    return true;
}

void ids_merge(struct ids *found, const struct ids *more, struct facts *facts)
{
    if (!more->count)
        return;
    if (!found->count) {
        *found = *more;
        return;
    }
    struct ids both = {.items = arena_take(facts->arena, (found->count + more->count) * sizeof *both.items)};
    if (!both.items) {
        facts->fault = FACTS_NO_MEMORY;
        return;
    }
    for (size_t i = 0, j = 0; i < found->count || j < more->count;) {
        uint32_t a = i < found->count ? found->items[i] : UINT32_MAX;
        uint32_t b = j < more->count ? more->items[j] : UINT32_MAX;
        both.items[both.count++] = a < b ? a : b;
        i += a <= b;
        j += b <= a;
    }
    *found = both;
}
