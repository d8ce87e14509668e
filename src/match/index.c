/* Each clause is filed under one of its criteria, since it cannot hold unless that one does. */
#include "catraca/match/index.h"

#include "address.h"
#include "trie.h"

/* The clauses that are filed under one fact, or under the address ranges of one length. */
struct fact_file {
    const struct fact *fact; /* NULL for ranges */
    unsigned bits;
    struct table by_value; /* of struct ids */
    struct ids all;
    struct fact_file *next;
};

/* The lists that a clause would join, were it filed under one of its criteria. */
struct filing {
    struct ids **lists;
    size_t count;
    size_t crowd; /* the most clauses that a request would meet there */
};

static bool join(struct filing *filing, struct ids *list)
{
    filing->lists[filing->count++] = list;
    if (list && list->count > filing->crowd)
        filing->crowd = list->count;
    return list != NULL;
}

static bool join_file(struct filing *filing, struct condition_index *index, struct arena *arena, slice name,
                      struct fact_file wanted, slice value)
{
    void **slot = name.data && value.data ? table_slot(&index->files_by_name, arena, name) : NULL;
    if (slot && !*slot && (*slot = arena_take(arena, sizeof wanted))) {
        wanted.next = index->files;
        index->files = memcpy(*slot, &wanted, sizeof wanted);
    }
    struct fact_file *file = slot ? *slot : NULL;
    void **list = file ? table_slot(&file->by_value, arena, value) : NULL;
    if (!list)
        return false;
    if (!*list)
        *list = arena_array(arena, 1, sizeof(struct ids));
    filing->lists[filing->count++] = &file->all;
    return join(filing, *list);
}

static slice bytes_of(const struct ip *ip)
{
    return (slice){(const char *)ip->bytes, sizeof ip->bytes};
}

static bool join_range(struct filing *filing, struct condition_index *index, struct arena *arena,
                       const struct ip_range *range)
{
    struct ip first = address_fill(range->base, range->bits, false);
    return join_file(filing, index, arena, (slice){(const char *)&range->bits, sizeof range->bits},
                     (struct fact_file){.bits = range->bits}, arena_copy(arena, bytes_of(&first)));
}

/* False when memory is out. */
static bool plan_filing(struct filing *filing, struct condition_index *index, struct arena *arena,
                        const struct criterion *criterion)
{
    size_t most = criterion->kind == CRITERION_VALUES ? criterion->values.count : criterion->count;
    *filing = (struct filing){.lists = arena_array(arena, 2 * most, sizeof *filing->lists)};
    bool sound = filing->lists != NULL;
    if (criterion->kind == CRITERION_PATTERNS && !index->paths)
        index->paths = arena_array(arena, 1, sizeof *index->paths);
    for (size_t i = 0; sound && criterion->kind == CRITERION_PATTERNS && i < most; i++)
        sound = join(filing, trie_place(index->paths, arena, criterion->patterns[i]));
    for (size_t i = 0; sound && criterion->kind == CRITERION_RANGES && i < most; i++)
        sound = join_range(filing, index, arena, &criterion->ranges[i]);
    for (size_t i = 0; sound && i < criterion->values.capacity; i++) {
        slice value = criterion->values.entries[i].key;
        sound = !value.data || join_file(filing, index, arena, criterion->fact.text,
                                         (struct fact_file){.fact = &criterion->fact}, value);
    }
    return sound;
}

/* A capture is not known before the clause's own pattern has matched. Until a body is read, all that is filed
 * under it is a candidate, which is quick only if nothing else keeps the first from asking for the body. */
static bool can_file_by_value(const struct criterion *criterion, const struct clause *clause, bool has_path)
{
    if (criterion->kind != CRITERION_VALUES)
        return criterion->kind == CRITERION_RANGES;
    return criterion->fact.kind == FACT_PATH ? !has_path
                                             : criterion->fact.kind != FACT_BODY || clause->count == 1;
}

static bool file_clause(struct condition_index *index, struct arena *arena, const struct clause *clause,
                        uint32_t id)
{
    struct filing best = {(struct ids *[]){&index->always}, 1, index->always.count}, other;
    bool has_path = false;
    for (size_t i = 0; i < clause->count && !has_path; i++) {
        has_path = clause->criteria[i].kind == CRITERION_PATTERNS;
        if (has_path && !plan_filing(&best, index, arena, &clause->criteria[i]))
            return false;
    }
    bool crowded = best.crowd >= INDEX_FEW;
    for (size_t i = 0; crowded && i < clause->count; i++) {
        if (!can_file_by_value(&clause->criteria[i], clause, has_path))
            continue;
        if (!plan_filing(&other, index, arena, &clause->criteria[i]))
            return false;
        if (other.crowd < best.crowd)
            best = other;
    }
    for (size_t i = 0; i < best.count; i++)
        if (!ids_add(best.lists[i], arena, id))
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

static const struct ids *search_file(const struct fact_file *file, struct facts *facts,
                                     const struct pattern *own)
{
    if (!file->fact) {
        struct ip first = address_fill(facts->address, file->bits, false);
        return table_get(&file->by_value, bytes_of(&first));
    }
    /* A request is refused, or its body read, only if a condition gets as far as asking for the fact. */
    enum facts_fault fault = facts->fault;
    bool wants_body = facts->wants_body;
    facts->fault = FACTS_FINE;
    facts->wants_body = false;
    slice value = facts_get(facts, file->fact, own);
    bool unsettled = facts->fault || facts->wants_body;
    facts->fault = fault;
    facts->wants_body = wants_body;
    return unsettled ? &file->all : table_get(&file->by_value, value);
}

struct ids condition_index_search(const struct condition_index *index, struct facts *facts,
                                  const struct pattern *own)
{
    struct ids found = index->always;
    if (index->paths)
        trie_search(index->paths, facts, &found);
    for (const struct fact_file *file = index->files; file; file = file->next) {
        const struct ids *ids = file->all.count ? search_file(file, facts, own) : NULL;
        if (ids)
            ids_merge(&found, ids, facts);
    }
    return found;
}
