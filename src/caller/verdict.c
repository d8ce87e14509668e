#include "verdict.h"

#include <stdlib.h>

static struct verdict *verdict_create(size_t size)
{
    struct verdict *verdict = calloc(1, size);
    if (verdict) {
        verdict->references = 1;
        verdict->expires = NEVER;
        verdict->size = (uint32_t)size;
    }
    return verdict;
}

static slice keep(char **storage, slice text)
{
    slice copy = {*storage, text.length};
    *storage = slice_put(*storage, text);
    return copy;
}

struct verdict *verdict_valid(const struct digest *named_by, const struct attribute *attributes, size_t count)
{
    size_t size = sizeof(struct verdict) + count * sizeof *attributes;
    for (size_t i = 0; i < count; i++)
        size += attributes[i].name.length + attributes[i].value.length;
    struct verdict *verdict = verdict_create(size);
    if (!verdict)
        return NULL;
    verdict->valid = true;
    verdict->attribute_count = (uint32_t)count;
    credential_id(named_by, verdict->id);
    char *text = (char *)(verdict->attributes + count);
    for (size_t i = 0; i < count; i++) {
        verdict->attributes[i].name = keep(&text, attributes[i].name);
        verdict->attributes[i].value = keep(&text, attributes[i].value);
    }
    return verdict;
}

struct verdict *verdict_invalid(void)
{
    return verdict_create(sizeof(struct verdict));
}

struct verdict *verdict_retain(struct verdict *verdict)
{
    verdict->references++;
    return verdict;
}

void verdict_release(struct verdict *verdict)
{
    if (verdict && --verdict->references == 0)
        free(verdict);
}

bool verdict_has_expired(const struct verdict *verdict)
{
    int64_t expires = verdict->expires;
    return expires != NEVER && clock_wall() >= expires;
}

int64_t verdict_confirmed_at(const struct verdict *verdict)
{
    /* In this order: an authority lets go of a verdict before it confirms the rest. */
    int64_t confirmed_at = verdict->key.authority->confirmed_at;
    bool followed = verdict->followed;
    int64_t checked_at = verdict->checked_at;
    return followed && confirmed_at > checked_at ? confirmed_at : checked_at;
}

bool verdict_is_fresh(const struct verdict *verdict, int64_t now, int64_t stale_for)
{
    if (verdict_has_expired(verdict))
        return false;
    if (now < verdict->fresh_until)
        return true;
    int64_t age = now - verdict_confirmed_at(verdict);
    return verdict->followed &&
           (age < INVALID_GRACE || (verdict->valid && age < VALID_GRACE && age < stale_for));
}

bool verdict_identify(const struct verdict *verdict, struct arena *arena, struct identity *identity)
{
    const char *original = (const char *)verdict + offsetof(struct verdict, id);
    size_t size = verdict->size - offsetof(struct verdict, id);
    char *copy = arena_take(arena, size);
    if (!copy)
        return false;
    memcpy(copy, original, size);
    struct attribute *attributes = (void *)(copy + ((const char *)verdict->attributes - original));
    for (size_t i = 0; i < verdict->attribute_count; i++) {
        attributes[i].name.data = copy + (attributes[i].name.data - original);
        attributes[i].value.data = copy + (attributes[i].value.data - original);
    }
    identity->id = (slice){copy, CALLER_ID_LENGTH};
    identity->attributes = attributes;
    identity->attribute_count = verdict->attribute_count;
    identity->verified = true;
    return true;
}
