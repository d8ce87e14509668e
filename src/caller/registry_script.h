/* Where the registry is in Redis, and the calls to registry.lua that its operations are made of. */
#pragma once

#include "record.h"

#include "catraca/base/buffer.h"
#include "catraca/caller/registry.h"
#include "catraca/redis/client.h"

enum { REGISTRY_CHANGES_KEPT = 1024 }; /* as in registry.lua */

/* A client, and the keys that it works on. */
struct registry_link {
    struct redis *redis;
    const struct config *config; /* retained, for the client's URL */
    struct arena arena;
    slice keys[2]; /* the tokens and the owners */
    unsigned slot;
};

/* The link starts zeroed. registry_link_close follows either way. */
MUST_USE bool registry_link_open(struct registry_link *link, struct loop *loop, const struct config *config,
                                 int64_t timeout);
void registry_link_close(struct registry_link *link);

struct registry {
    struct loop *loop;
    const struct config *config; /* retained, for its kinds */
    struct registry_link link;
    const struct redis_script *script;
    bool closing;
    LIST_HEAD(, operation) deferred; /* results that wait for the loop */
};

/* `reply` is the script's, as a JSON array that lasts for the call; or NULL, and `problem` says why. */
typedef void script_callback(void *context, json_t *reply, const char *problem);

/* `arguments` is a JSON array of strings and integers, and is taken over. As redis_command otherwise. */
MUST_USE bool registry_call(struct registry *registry, const char *operation, json_t *arguments,
                            script_callback *callback, void *context);

bool reply_says(const json_t *reply, const char *outcome);

/* One step of `write`: stores `text` under `id`, provided that `expected` is there. Either may be "". */
struct swap {
    const char *id, *expected, *text;
    int64_t cap; /* on the user's live tokens, or 0 */
    int64_t end; /* as record_end */
};

/* Returns `arguments`, longer; or frees them and returns NULL, which it also accepts. */
MUST_USE json_t *swap_append(json_t *arguments, const struct swap *swap);

/* The same for any items, which it takes over. */
MUST_USE json_t *arguments_extend(json_t *arguments, json_t *items);

/* The items of every reply, and those of a reply to `list`. */
enum { REPLY_OUTCOME, REPLY_EPOCH, REPLY_FIRST };
enum { PAGE_COUNT = REPLY_FIRST, PAGE_NEXT, PAGE_RECORDS };

/* registry_call for commands: runs the loop until the reply is there. A new reference, or NULL. */
MUST_USE json_t *registry_call_and_wait(struct registry *registry, const char *operation, json_t *arguments,
                                        char *problem);
