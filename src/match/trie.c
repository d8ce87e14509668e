#include "trie.h"

static struct trie *child_for(struct trie *trie, struct arena *arena, const struct pattern_segment *segment)
{
    if (segment->variable_count) {
        if (!trie->variable)
            trie->variable = arena_array(arena, 1, sizeof *trie);
        return trie->variable;
    }
    void **child = table_slot(&trie->literals, arena, segment->prefix);
    if (child && !*child)
        *child = arena_array(arena, 1, sizeof *trie);
    return child ? *child : NULL;
}

struct ids *trie_place(struct trie *trie, struct arena *arena, const struct pattern *pattern)
{
    for (size_t i = 0; trie && i < pattern->segment_count; i++)
        trie = child_for(trie, arena, &pattern->segments[i]);
    if (!trie)
        return NULL;
    return pattern->open_ended ? &trie->open_ended : &trie->ending;
}

static void search_from(const struct trie *trie, size_t depth, struct facts *facts, struct ids *found)
{
    for (; trie; trie = table_get(&trie->literals, facts->segments[depth++])) {
        ids_merge(found, &trie->open_ended, facts);
        if (depth == facts->segment_count) {
            ids_merge(found, &trie->ending, facts);
            return;
        }
        if (trie->variable)
            search_from(trie->variable, depth + 1, facts, found);
    }
}

void trie_search(const struct trie *trie, struct facts *facts, struct ids *found)
{
    search_from(trie, 0, facts, found);
}
