/* Finds, among many numbered conditions, the few that may hold for a request.
 * An index lives in the arena that it is built in, and borrows the conditions. */
#pragma once

#include "catraca/match/condition.h"

/* Ascending, with no repeats. */
struct ids {
    uint32_t *items;
    size_t count;
};

/* A zeroed one is empty and ready. */
struct condition_index {
    struct ids always;
    struct trie *paths;
    struct fact_file *facts;
    struct table facts_by_text;
};

/* `id` is larger than any before it. A NULL condition always holds. False when memory is out. */
MUST_USE bool condition_index_add(struct condition_index *index, struct arena *arena,
                                  const struct condition *condition, uint32_t id);

/* Every condition that holds or would set the facts' fault, and perhaps a few more: condition_holds has the
 * last word. The list lives as long as the index and the facts' arena both do. */
struct ids condition_index_search(const struct condition_index *index, struct facts *facts);
