/* The operations that walk every record: export and prune. */
#include "registry_script.h"

#include <stdlib.h>

typedef bool page_visitor(void *context, json_t *page, char *problem);

static bool walk(struct registry *registry, page_visitor *visit, void *context, char *problem)
{
    json_t *cursor = json_string("");
    bool fine = true;
    do {
        json_t *page = registry_call_and_wait(registry, "list", json_pack("[s,o]", "", cursor), problem);
        fine = page && visit(context, page, problem);
        cursor = json_incref(json_array_get(page, PAGE_NEXT));
        json_decref(page);
    } while (fine && json_is_string(cursor));
    json_decref(cursor);
    return fine;
}

struct collection {
    json_t *lines; /* by creation time and id; a scan may give a record twice */
    json_t *epoch;
    json_int_t fewest; /* the least that the registry held meanwhile */
};

static bool collect(void *context, json_t *page, char *problem)
{
    struct collection *collection = context;
    json_t *epoch = json_array_get(page, REPLY_EPOCH);
    json_int_t count = json_integer_value(json_array_get(page, PAGE_COUNT));
    if (!json_is_string(epoch))
        return problem_say(problem, "there is no registry: no token was created yet, or Redis lost its data");
    if (collection->epoch && !json_equal(epoch, collection->epoch))
        return problem_say(problem, "Redis lost the registry during the export");
    if (!collection->epoch || count < collection->fewest)
        collection->fewest = count;
    if (!collection->epoch)
        collection->epoch = json_incref(epoch);
    for (size_t i = PAGE_RECORDS; i < json_array_size(page); i++) {
        json_t *stored = json_array_get(page, i), *record = record_decode(slice_of_json(stored));
        if (!record)
            return problem_say(problem, "a token's record is damaged");
        char key[TIMESTAMP_SIZE + CALLER_ID_LENGTH];
        snprintf(key, sizeof key, "%s%s", record_text(record, "created").data,
                 record_text(record, "id").data);
        json_decref(record);
        if (json_object_set(collection->lines, key, stored) != 0)
            return problem_say(problem, "out of memory");
    }
    return true;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool write_lines(json_t *lines, FILE *out, char *problem)
{
    const char **keys = calloc(json_object_size(lines) + 1, sizeof *keys), *key;
    if (!keys)
        return problem_say(problem, "out of memory");
    size_t count = 0;
    json_t *stored;
    json_object_foreach (lines, key, stored)
        keys[count++] = key;
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        fprintf(out, "{\"version\":%d,%s\n", REGISTRY_VERSION,
                strchr(record_text(lines, keys[i]).data, '{') + 1);
    free(keys);
    return true;
}

bool registry_export(struct registry *registry, FILE *out, char problem[static PROBLEM_SIZE])
{
    struct collection collection = {.lines = json_object()};
    bool fine = walk(registry, collect, &collection, problem);
    /* A scan that goes on at another node, after a failover, may skip records. */
    if (fine && (json_int_t)json_object_size(collection.lines) < collection.fewest)
        fine = problem_say(problem, "the export missed some tokens, as it may during a failover; try again");
    fine = fine && write_lines(collection.lines, out, problem);
    json_decref(collection.lines);
    json_decref(collection.epoch);
    return fine;
}

struct pruning {
    struct registry *registry;
    size_t *pruned;
};

static bool prune_page(void *context, json_t *page, char *problem)
{
    struct pruning *pruning = context;
    json_t *arguments = json_pack("[s]", "new");
    for (size_t i = PAGE_RECORDS; i < json_array_size(page); i++) {
        json_t *stored = json_array_get(page, i), *record = record_decode(slice_of_json(stored));
        struct swap swap = {
            .id = record_text(record, "id").data, .expected = json_string_value(stored), .text = ""};
        if (record && record_end(record) <= clock_wall())
            arguments = swap_append(arguments, &swap);
        json_decref(record);
    }
    json_t *reply = registry_call_and_wait(pruning->registry, "write", arguments, problem);
    *pruning->pruned += (size_t)json_integer_value(json_array_get(reply, REPLY_FIRST));
    bool fine =
        reply && (reply_says(reply, "ok") || problem_say(problem, "a token changed meanwhile; try again"));
    json_decref(reply);
    return fine;
}

bool registry_prune(struct registry *registry, size_t *pruned, char problem[static PROBLEM_SIZE])
{
    *pruned = 0;
    return walk(registry, prune_page, &(struct pruning){registry, pruned}, problem);
}
