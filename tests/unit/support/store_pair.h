/* Both stores on one supplied clock: the memory store, and the script in a real redis-server.
 * Every call goes to both, and the test fails unless they leave the same states. */
#pragma once

#include "store/memory.h"
#include "store/packer.h"

#include <hiredis/hiredis.h>

/* Monday 1 January 2052, in a leap year: so far ahead that Redis's own clock expires nothing. */
#define PAIR_EPOCH (INT64_C(2587680000) * SECOND)

extern int64_t pair_now;
extern redisContext *pair_redis;
extern char pair_socket[];
extern pid_t pair_server;

int64_t pair_clock(void);

/* For a cmocka group, and for each of its tests. pair_reset empties both stores and sets PAIR_EPOCH. */
int pair_start(void **state);
int pair_stop(void **state);
int pair_reset(void **state);

/* One batch. */
void pair_run(struct store_call *calls, size_t count);

/* The batch in Redis alone. The caller frees the reply. */
redisReply *pair_eval(struct store_call *calls, size_t count);

/* Runs a command, and returns its reply if that is a number. */
int64_t pair_command(const char *format, ...);

/* The bucket's key in Redis, under the prefix `test`, until the next call. */
const char *pair_key(const struct charge *charge);

/* Has both stores drop what has expired by pair_now. Fails if a key has no expiry. */
void pair_expire(void);

struct limit limit_numbered(size_t index, enum algorithm algorithm);

/* A TAKE of one unit from the limit's bucket number `key`, with a slot name that no other charge has. */
struct charge charge_for(const struct limit *limit, struct rate rate, uint64_t key);
