/* Concurrency: slots and their names. Nobody knows when a slot will be freed, so `retry_after` says. */
#include "algorithm.h"
#include "bucket.h"

#include <sodium.h>

struct measure concurrency_measure(const struct charge *charge)
{
    int64_t used = charge->state.used;
    int64_t guess = charge->limit->retry_after ? charge->limit->retry_after : SECOND;
    return (struct measure){
        .used = used,
        .full_in = used ? guess : 0,
        .wait = charge->cost && used >= charge->rate.count ? guess : 0,
    };
}

/* Each thread counts up from its own random 128 bits. */
struct slot_name slot_name_of_request(void)
{
    static _Thread_local uint64_t next[2];
    if (!next[1])
        randombytes_buf(next, sizeof next);
    next[0]++;
    struct slot_name name;
    memcpy(name.bytes, next, sizeof name.bytes);
    return name;
}

struct slot_name slot_name_of_job(slice id)
{
    static const struct fact capture = {FACT_PATH, SLICE_INIT("id"), SLICE_INIT("path.id")};
    struct arena scratch = {0};
    slice normal = fact_normalize(&capture, id, &scratch);
    struct digest digest = digest_of(normal.data ? normal : id);
    arena_free(&scratch);
    struct slot_name name;
    memcpy(name.bytes, digest.bytes, sizeof name.bytes);
    return name;
}
