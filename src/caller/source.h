/* One worker's way to an authority, and the line of queries that wait for it. Credentials that this node
 * found valid lately go first; the rest take turns by address, so that a flood delays only its sender.
 * Each `lookup` of the conf is a source_type, in a file of its own. */
#pragma once

#include "directory.h"

/* A query that stood in line this long gets no lookup. */
#define SOURCE_PATIENCE (3 * SECOND)

enum { SOURCE_LANES = 64 };

STAILQ_HEAD(query_list, caller_query);

/* What a worker lends to its sources. */
struct source_host {
    struct loop *loop;
    struct upstream_pool *pool;
    struct caller_directory *directory;
    struct query_list waiting; /* for their flight to land */
    struct task deliver;       /* answers those whose flight has */
};

/* A lookup embeds it at the start of its own state. */
struct source {
    const struct source_type *type;
    struct source_host *host;
    struct authority *authority;
    const struct config *config; /* the newest snapshot that uses it, retained */
    const struct caller_kind *kind;
    bool current;   /* the conf in force uses it */
    size_t pending; /* queries that it has yet to answer */
    LIST_ENTRY(source) link;

    struct query_list familiar, lanes[SOURCE_LANES];
    uint64_t busy_lanes;
    unsigned next_lane;
    struct task work;
    struct timer wake, patience;
    bool impatient;
};

struct source_type {
    size_t size, authority_size;
    bool keeps_stale;    /* an old verdict may serve when it cannot answer */
    int64_t retry_after; /* and then does for this long, with no lookup */

    /* Takes queries from the line. Called from the loop, when there are new ones. */
    void (*work)(struct source *source);

    /* Each may be NULL. `stop` answers the queries that the source took, and follows a failed `start` too. */
    bool (*start)(struct source *source);
    void (*stop)(struct source *source);
    void (*clear)(struct authority *authority);
};

extern const struct source_type known_source, registry_source, jwt_source, introspection_source;

/* What tells the kind's authority from others. Kinds that look in one registry share it. */
struct digest source_identity(const struct config *config, const struct caller_kind *kind);

MUST_USE struct source *source_create(struct source_host *host, const struct config *config,
                                      const struct caller_kind *kind);
void source_destroy(struct source *source);

/* The query leads its flight. One whose store has stalled gets no lookup. */
void source_ask(struct source *source, struct caller_query *query);

/* The next in line, or NULL. It must be answered, or put back. */
struct caller_query *source_take(struct source *source, bool familiar_only);
void source_put_back(struct source *source, struct caller_query *query);

/* Takes over the verdict; NULL when the lookup cannot answer. */
void source_answer(struct caller_query *query, struct verdict *verdict);

/* Has `work` called again after `delay`. */
void source_wake(struct source *source, int64_t delay);
