/* `lookup: known`. It answers like the slower lookups, so that guessing is limited in the same way. */
#include "source.h"

#include <stdlib.h>

static int compare_digest(const void *digest, const void *known)
{
    return memcmp(digest, &((const struct known_caller *)known)->digest, DIGEST_SIZE);
}

static void work(struct source *source)
{
    for (struct caller_query *query; (query = source_take(source, false));) {
        const struct caller_kind *kind = query->kind;
        const struct known_caller *known =
            kind->known_count
                ? bsearch(&query->digest, kind->known, kind->known_count, sizeof *known, compare_digest)
                : NULL;
        struct verdict *verdict =
            known ? verdict_valid(&known->digest, known->attributes, known->attribute_count)
                  : verdict_invalid();
        if (verdict)
            verdict->fresh_until = NEVER;
        source_answer(query, verdict);
    }
}

const struct source_type known_source = {
    .size = sizeof(struct source),
    .authority_size = sizeof(struct authority),
    .work = work,
};
