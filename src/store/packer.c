#include "packer.h"

#include "catraca/base/hex.h"

#include <endian.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    NAME_BYTES = 12, /* of a bucket's name, in its key; a default key then takes Redis 32 bytes */
    NAME_LENGTH = NAME_BYTES / 3 * 4,
    TAG_LENGTH = sizeof "{abcd}" - 1,
    RULE_SIZE = 92,
    TAG_SIZE = 2,
    NUMBER_SIZE = 7,
    RECORD_SIZE = TAG_SIZE + 3 * NUMBER_SIZE,
    TOTAL_SIZE = 3 * NUMBER_SIZE, /* after the record of a charge with a ledger */
    HAD_ROOM = 1,
    BLOCKED = 2,
    KEY_INDEX_SIZE = 1024,
};

#define LEDGER_SUFFIX ":r"

/* The first bytes of a plan, which run.lua describes. Three say which steps the script must make. */
enum { HAS_SLIDING, HAS_SLOTS, HAS_LEDGERS, CHARGE_COUNT, PLAN_HEAD_SIZE };

enum rule_kind { KIND_GCRA, KIND_WINDOW, KIND_CALENDAR_WINDOW, KIND_SLOTS, KIND_WITH_LEDGER };

_Static_assert(CHARGE_TAKE == 0 && CHARGE_CHECK == 1 && CHARGE_FORCE == 2 && CHARGE_READ == 3 &&
                   CHARGE_RESET == 4 && CHARGE_UNBLOCK == 5 && CHARGE_RELEASE == 6 && CHARGE_ASSIGN == 7 &&
                   CHARGE_RESERVE == 8 && CHARGE_SETTLE == 9 && CHARGE_REFUND == 10 && CHARGE_RENEW == 11 &&
                   DELIVERY_RESENT == 1 && DELIVERY_WITH_RECEIPT == 2,
               "the Lua has these numbers");

struct packer {
    struct rule_cache *rule_cache;
    bool tagged;
    size_t stem_length, key_length; /* the stem is `PREFIX:v1:` */

    /* The run being packed. */
    uint64_t run;
    int64_t now;
    uint8_t key_count, rule_count;
    char *rules_end;
    slice keys[2 * SCRIPT_MOST_CHARGES];
    bool has_ledger[SCRIPT_MOST_CHARGES];     /* by key */
    uint8_t last_charge[SCRIPT_MOST_CHARGES]; /* by key */
    const struct bucket *buckets[SCRIPT_MOST_CHARGES];
    uint8_t key_index[KEY_INDEX_SIZE]; /* a hash table of key numbers, which start at 1 */
    uint8_t plan[PLAN_HEAD_SIZE + 7 * SCRIPT_MOST_CHARGES];
    struct slot_name holders[SCRIPT_MOST_CHARGES][2]; /* by charge: its slot and its job */
    char rules[RULE_SIZE * SCRIPT_MOST_CHARGES];
    char key_text[]; /* each key's place starts with the stem, and ends with room for LEDGER_SUFFIX */
};

slice packer_script(void)
{
    static const unsigned char source[] = {
#include "counters.lua.inc"
/* Each part uses those before it. */
#include "slots.lua.inc"

#include "ledger.lua.inc"

#include "run.lua.inc"
    };
    return (slice){(const char *)source, sizeof source};
}

static char *key_place(struct packer *packer, size_t index)
{
    return packer->key_text + index * (packer->key_length + sizeof LEDGER_SUFFIX);
}

struct packer *packer_create(slice prefix, bool tagged, struct rule_cache *rules)
{
    slice version = SLICE(":v1:");
    size_t stem_length = prefix.length + version.length;
    size_t key_length = stem_length + (tagged ? TAG_LENGTH : 0) + NAME_LENGTH;
    struct packer *packer =
        calloc(1, sizeof *packer + SCRIPT_MOST_CHARGES * (key_length + sizeof LEDGER_SUFFIX));
    if (!packer)
        return NULL;
    packer->rule_cache = rules;
    packer->tagged = tagged;
    packer->stem_length = stem_length;
    packer->key_length = key_length;
    for (size_t i = 0; i < SCRIPT_MOST_CHARGES; i++)
        slice_put(slice_put(key_place(packer, i), prefix), version);
    return packer;
}

static slice write_key(struct packer *packer, size_t index, const struct bucket *bucket)
{
    char *at = key_place(packer, index) + packer->stem_length;
    if (packer->tagged) {
        *at++ = '{';
        at = hex_put(at, (uint8_t[]){bucket->group >> 8, bucket->group & 0xff}, 2, HEX_LOWER);
        *at++ = '}';
    }
    EVP_EncodeBlock((unsigned char *)at, bucket->name, NAME_BYTES);
    return (slice){key_place(packer, index), packer->key_length};
}

slice packer_key(struct packer *packer, const struct bucket *bucket)
{
    return write_key(packer, 0, bucket);
}

static uint8_t number_key(struct packer *packer, const struct bucket *bucket)
{
    size_t place = (bucket->name[0] | (size_t)bucket->name[1] << 8) % KEY_INDEX_SIZE;
    for (; packer->key_index[place]; place = (place + 1) % KEY_INDEX_SIZE)
        if (memcmp(packer->buckets[packer->key_index[place] - 1]->name, bucket->name, NAME_BYTES) == 0)
            return packer->key_index[place];
    packer->keys[packer->key_count] = write_key(packer, packer->key_count, bucket);
    packer->has_ledger[packer->key_count] = false;
    packer->last_charge[packer->key_count] = 0;
    packer->buckets[packer->key_count] = bucket;
    return packer->key_index[place] = ++packer->key_count;
}

static char *put_numbers(char *at, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        memcpy(&bits, &(double){(double)numbers[i]}, sizeof bits);
        at = mempcpy(at, &(uint64_t){htole64(bits)}, sizeof bits);
    }
    return at;
}

static enum rule_kind kind_of(const struct rule_source *source)
{
    if (source->algorithm == ALGORITHM_CONCURRENCY)
        return KIND_SLOTS;
    if (source->algorithm == ALGORITHM_GCRA)
        return KIND_GCRA;
    return source->months || source->zone ? KIND_CALENDAR_WINDOW : KIND_WINDOW;
}

/* In the order that run.lua reads. For slots, the period is how long a job holds one. */
static char *put_rule(char *at, struct rule *rule, int64_t now)
{
    const struct rule_source *source = &rule->source;
    enum rule_kind kind = kind_of(source);
    bool is_window = kind == KIND_WINDOW || kind == KIND_CALENDAR_WINDOW;
    struct window window = is_window ? rule_window(rule, now) : (struct window){0, source->job_expires};
    at = put_numbers(at, &window.start, 1);
    at = mempcpy(at, (uint8_t[]){source->action, source->on_refusal}, 2);
    int64_t numbers[] = {
        rule->cost,           rule->allowance,     window.end - window.start, rule->lingers,
        source->block_for,    rule->cost_fraction, rule->allowance_fraction,  rule->denominator,
        source->refund_window};
    at = put_numbers(at, numbers, COUNT_OF(numbers));
    at = mempcpy(
        at, (uint8_t[]){source->delivery, (uint8_t)(kind + (source->has_ledger ? KIND_WITH_LEDGER : 0))}, 2);
    bool has_short_cut = kind != KIND_SLOTS && !source->has_ledger && source->action == CHARGE_TAKE &&
                         rule->cost > 0 && !rule->cost_fraction;
    return put_numbers(at, &(int64_t){has_short_cut ? rule->allowance : 0}, 1);
}

static uint8_t number_rule(struct packer *packer, struct rule *rule)
{
    if (rule->script_run == packer->run)
        return rule->script_index;
    enum algorithm algorithm = rule->source.algorithm;
    packer->rules_end = put_rule(packer->rules_end, rule, packer->now);
    packer->plan[HAS_SLIDING] |= algorithm == ALGORITHM_SLIDING_WINDOW;
    packer->plan[HAS_SLOTS] |= algorithm == ALGORITHM_CONCURRENCY;
    packer->plan[HAS_LEDGERS] |= rule->source.has_ledger;
    rule->script_run = packer->run;
    return rule->script_index = ++packer->rule_count;
}

/* Redis took nothing for a refund to the fallback, so it is asked only to read. */
static struct rule *rule_in_redis(struct packer *packer, const struct charge *charge)
{
    if (charge->action != CHARGE_REFUND || !charge->local)
        return rule_of(packer->rule_cache, charge);
    return rule_of(packer->rule_cache,
                   &(struct charge){.limit = charge->limit, .rate = charge->rate, .action = CHARGE_READ});
}

/* A ledger's key is its bucket's with a suffix, so the two share their text. Returns the count of all keys.
 */
static size_t add_ledger_keys(struct packer *packer)
{
    size_t count = packer->key_count;
    for (size_t i = 0; packer->plan[HAS_LEDGERS] && i < packer->key_count; i++) {
        if (packer->has_ledger[i]) {
            char *key = key_place(packer, i);
            packer->keys[count++] =
                slice_between(key, slice_put(key + packer->key_length, SLICE(LEDGER_SUFFIX)));
        }
    }
    return count;
}

struct script_input packer_pack(struct packer *packer, const struct call_list *calls, int64_t now)
{
    packer->run++;
    packer->now = now;
    packer->key_count = packer->rule_count = 0;
    packer->rules_end = packer->rules;
    memset(packer->key_index, 0, sizeof packer->key_index);
    memset(packer->plan, 0, PLAN_HEAD_SIZE);

    const struct store_call *call;
    STAILQ_FOREACH (call, calls, link)
        packer->plan[CHARGE_COUNT] += call->count;
    uint8_t *spans = packer->plan + PLAN_HEAD_SIZE, *plan = spans + (size_t)3 * packer->plan[CHARGE_COUNT];
    uint8_t number = 0;
    size_t holder_count = 0;
    STAILQ_FOREACH (call, calls, link) {
        uint8_t first = number + 1, last_gate = number;
        size_t cursor = 0;
        for (const struct charge *charge; (charge = call_next(call, &cursor));) {
            struct rule *rule = rule_in_redis(packer, charge);
            uint8_t key = number_key(packer, &charge->bucket);
            plan =
                mempcpy(plan, (uint8_t[]){number_rule(packer, rule), key, packer->last_charge[key - 1]}, 3);
            packer->last_charge[key - 1] = ++number;
            packer->has_ledger[key - 1] |= rule->source.has_ledger;
            last_gate += charge_gates(charge);
            if (charge_is_of_slots(charge) || rule->source.has_ledger) {
                packer->holders[number - 1][0] = charge->slot;
                packer->holders[number - 1][1] = charge->job;
                holder_count = number;
            }
        }
        for (size_t i = 0; i < call->count; i++)
            spans = mempcpy(spans, (uint8_t[]){first, last_gate, number}, 3);
    }
    plan = mempcpy(plan, packer->last_charge, packer->key_count);
    return (struct script_input){packer->keys,
                                 add_ledger_keys(packer),
                                 {slice_between(packer->rules, packer->rules_end),
                                  slice_between((const char *)packer->plan, (const char *)plan),
                                  {(const char *)packer->holders, holder_count * sizeof *packer->holders}}};
}

static int64_t number_at(const char *at)
{
    uint64_t number = 0;
    memcpy(&number, at, NUMBER_SIZE);
    return (int64_t)MIN(le64toh(number), UINT64_C(1) << 53);
}

static struct record record_at(const char *numbers, bool blocked)
{
    return (struct record){number_at(numbers), number_at(numbers + NUMBER_SIZE),
                           number_at(numbers + 2 * NUMBER_SIZE), blocked};
}

enum script_outcome packer_unpack(struct packer *packer, const struct call_list *calls, slice reply,
                                  int64_t *now)
{
    size_t expected = NUMBER_SIZE;
    const struct store_call *call;
    STAILQ_FOREACH (call, calls, link)
        for (const struct charge *charge = call->charges; charge < call->charges + call->count; charge++)
            expected += RECORD_SIZE + (rule_in_redis(packer, charge)->source.has_ledger ? TOTAL_SIZE : 0);
    if (reply.length != expected && reply.length != NUMBER_SIZE)
        return SCRIPT_BAD_REPLY;
    *now = number_at(reply.data + reply.length - NUMBER_SIZE);
    if (reply.length == NUMBER_SIZE)
        return SCRIPT_WRONG_TIME;

    const char *at = reply.data;
    STAILQ_FOREACH (call, calls, link) {
        size_t cursor = 0;
        for (struct charge *charge; (charge = call_next(call, &cursor));) {
            struct rule *rule = rule_in_redis(packer, charge);
            struct record record = record_at(at + TAG_SIZE, *at & BLOCKED), reserved = {0};
            bool had_room = *at & HAD_ROOM;
            at += RECORD_SIZE;
            if (rule->source.has_ledger) {
                reserved = record_at(at, false);
                at += TOTAL_SIZE;
            }
            rule_report(rule, &record, &reserved, had_room, *now, charge);
        }
    }
    return SCRIPT_RAN;
}
