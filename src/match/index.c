/* Each clause is filed under one of its criteria, since it cannot hold unless that one does. */
#include "catraca/match/index.h"

#include "trie.h"

/* Up to this many conditions are quicker to try one by one than to look up by yet another fact. */
enum { FEW = 4 };

/* The clauses that are filed under one fact. */
struct fact_file {
    const struct fact *fact;
    struct table by_value; /* of struct ids */
    struct ids all;
    struct fact_file *next;
};

/* Captures are not known before the clause's own pattern has matched, and a body may not be read yet. */
static bool can_file_by_value(const struct criterion *criterion)
{
    return criterion->kind == CRITERION_VALUES && criterion->fact.kind != FACT_PATH &&
           criterion->fact.kind != FACT_BODY;
}

/* The longest list that filing under these values would join. */
static size_t crowd_by_value(const struct condition_index *index, const struct criterion *criterion)
{
    const struct fact_file *file = table_get(&index->facts_by_text, criterion->fact.text);
    size_t crowd = 0;
    for (size_t i = 0; file && i < criterion->values.capacity; i++) {
        const struct ids *ids = table_get(&file->by_value, criterion->values.entries[i].key);
        if (ids && ids->count > crowd)
            crowd = ids->count;
    }
    return crowd;
}

static bool file_by_value(struct condition_index *index, struct arena *arena,
                          const struct criterion *criterion, uint32_t id)
{
    void **slot = table_slot(&index->facts_by_text, arena, criterion->fact.text);
    if (slot && !*slot && (*slot = arena_take(arena, sizeof(struct fact_file)))) {
        *(struct fact_file *)*slot = (struct fact_file){.fact = &criterion->fact, .next = index->facts};
        index->facts = *slot;
    }
    struct fact_file *file = slot ? *slot : NULL;
    if (!file)
        return false;
    for (size_t i = 0; i < criterion->values.capacity; i++) {
        slice value = criterion->values.entries[i].key;
        if (!value.data)
            continue;
        void **ids = table_slot(&file->by_value, arena, value);
        if (ids && !*ids)
            *ids = arena_array(arena, 1, sizeof(struct ids));
        if (!ids || !*ids || !ids_add(*ids, arena, id))
            return false;
    }
    return ids_add(&file->all, arena, id);
}

/* The lists that filing under these patterns would join; `crowd` becomes the length of the longest. */
static struct ids **lists_by_path(struct condition_index *index, struct arena *arena,
                                  const struct criterion *criterion, size_t *crowd)
{
    if (!index->paths)
        index->paths = arena_array(arena, 1, sizeof *index->paths);
    struct ids **lists = arena_array(arena, criterion->count, sizeof *lists);
    *crowd = 0;
    for (size_t i = 0; lists && i < criterion->count; i++) {
        if (!(lists[i] = trie_place(index->paths, arena, criterion->patterns[i])))
            return NULL;
        if (lists[i]->count > *crowd)
            *crowd = lists[i]->count;
    }
    return lists;
}

static bool file_clause(struct condition_index *index, struct arena *arena, const struct clause *clause,
                        uint32_t id)
{
    struct ids *always = &index->always, **lists = &always;
    size_t list_count = 1, crowd = always->count;
    for (size_t i = 0; i < clause->count; i++) {
        if (clause->criteria[i].kind != CRITERION_PATTERNS)
            continue;
        list_count = clause->criteria[i].count;
        if (!(lists = lists_by_path(index, arena, &clause->criteria[i], &crowd)))
            return false;
    }

    const struct criterion *better = NULL;
    for (size_t i = 0; (better || crowd >= FEW) && i < clause->count; i++) {
        const struct criterion *criterion = &clause->criteria[i];
        size_t its_crowd = can_file_by_value(criterion) ? crowd_by_value(index, criterion) : SIZE_MAX;
        if (its_crowd < crowd) {
            better = criterion;
            crowd = its_crowd;
        }
    }
    if (better)
        return file_by_value(index, arena, better, id);
    for (size_t i = 0; i < list_count; i++)
        if (!ids_add(lists[i], arena, id))
            return false;
    return true;
}

bool condition_index_add(struct condition_index *index, struct arena *arena,
                         const struct condition *condition, uint32_t id)
{
    if (!condition)
        return ids_add(&index->always, arena, id);
    for (size_t i = 0; i < condition->count; i++)
        if (!file_clause(index, arena, &condition->clauses[i], id))
            return false;
    return true;
}

static void search_file(const struct fact_file *file, struct facts *facts, struct ids *found)
{
    /* A fact given twice refuses a request only if a condition gets as far as asking for it. */
    enum facts_fault earlier = facts->fault;
    facts->fault = FACTS_FINE;
    slice value = facts_get(facts, file->fact, NULL);
    const struct ids *ids = facts->fault ? &file->all : table_get(&file->by_value, value);
    facts->fault = earlier;
    if (ids)
        ids_merge(found, ids, facts);
}

struct ids condition_index_search(const struct condition_index *index, struct facts *facts)
{
    struct ids found = index->always;
    if (index->paths)
        trie_search(index->paths, facts, &found);
    for (const struct fact_file *file = index->facts; file; file = file->next)
        search_file(file, facts, &found);
    return found;
}
