#!/usr/bin/python3
"""Times each Redis fault under full load, with the default store.timeout, failing open and closed at once.

    CATRACA=build/release/catraca tests/bench/redis_faults.py [FAULT]...

It needs what `conf/packaging/install-dependencies bench` installs, and a quiet machine. It fails if an answer
takes more than the timeout plus 50 ms, or counting more than 2 s to resume.
"""

import statistics
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

from redis_stage import Stage

from harness import free_port, wait_until
from harness.dns import NameServer
from harness.topologies import Cluster, SentinelGroup, command, is_primary
from harness.traffic import User, start_gateway

TIMEOUT = 0.25

# Each fault sets its scene, and yields the store and the gateways' environment. It yields again once it has
# broken Redis, and returns once Redis is back.


def killed(stage):
    redis = stage.redis()
    yield redis, {}
    yield redis.kill()
    redis.start()


def paused(stage):
    redis = stage.redis()
    yield redis, {}
    yield redis.pause()
    redis.resume()


def demoted(stage):
    redis = stage.redis()
    yield redis, {}
    yield redis.client.replicaof("127.0.0.1", free_port())
    redis.client.replicaof("NO", "ONE")


def out_of_memory(stage):
    redis = stage.redis()
    yield redis, {}
    yield redis.client.config_set("maxmemory", 1)
    redis.client.config_set("maxmemory", 0)


def loading(stage):
    redis = stage.redis()
    yield redis, {}
    redis.client.save()
    redis.kill()
    yield redis.start("--key-load-delay", 2000, "--loading-process-events-interval-bytes", 1024, wait=False)
    redis.client.config_set("key-load-delay", 0)
    wait_until(lambda: not redis.client.info("persistence")["loading"])


def scripts_flushed(stage):
    redis = stage.redis()
    yield redis, {}
    yield redis.client.script_flush()


def connections_cut(stage):
    redis = stage.redis()
    yield redis, {}
    yield redis.client.client_kill_filter(_type="normal")


def name_moved(stage):
    redis, dns = stage.redis(), stage.enter_context(NameServer(stage.directory, ttl=300))
    stage.redis("--bind", "127.0.0.2", port=redis.port)
    dns.names["redis.test"] = ["127.0.0.1"]
    yield SimpleNamespace(url=f"redis://redis.test:{redis.port}"), dns.env
    yield redis.pause()
    dns.names["redis.test"] = ["127.0.0.2"]


def sentinel_failover(stage):
    group = SentinelGroup(stage.redis)
    yield group, {}
    yield group.primary.pause()
    group.notice_failure()


def cluster_failover(stage):
    cluster = Cluster(stage.redis, replicas=1)
    yield cluster, {}
    yield cluster.primaries[0].pause()
    wait_until(lambda: is_primary(cluster.replicas[0]))
    wait_until(lambda: all("cluster_state:ok" in command(node, "INFO") for node in cluster.nodes[1:]))


FAULTS = {fault.__name__: fault for fault in (
    killed, paused, demoted, out_of_memory, loading, scripts_flushed, connections_cut, name_moved,
    sentinel_failover, cluster_failover)}


def measure(stage, steps):
    """Seconds: the longest answer, the median once the outage is known, and the wait for counting."""
    store, env = next(steps)
    gateways = [start_gateway(stage.gateway, store, closed, TIMEOUT, env) for closed in (False, True)]
    ends = [stage.load(gateway, 64) for gateway in gateways]
    users = [User(gateway, f"watcher{number}") for gateway in gateways for number in range(4)]
    for user in users:
        user.start()
    time.sleep(0.5)
    next(steps)
    time.sleep(2 * TIMEOUT)
    known = time.monotonic()
    time.sleep(0.3)
    typical = statistics.median(answer.end - answer.start for user in users for answer in user.since(known))
    with suppress(StopIteration):
        next(steps)
    back = time.monotonic()
    resumed = max(wait_until(lambda: [answer.end for answer in user.since(back) if answer.count])[0]
                  for user in users)
    for user in users:
        user.stopping.set()
        user.join()
    return max(end()[1] for end in ends), typical, resumed - back


def main(names):
    print("| Fault | Longest answer | Median, outage known | Counting resumes after |\n|---|---|---|---|")
    held = True
    for name in names:
        with Stage() as stage:
            longest, typical, resumed = measure(stage, FAULTS[name](stage))
        print("|", name, *(f"| {wait * 1e3:.1f} ms" for wait in (longest, typical, resumed)), "|", flush=True)
        held &= longest <= TIMEOUT + 0.05 and resumed <= 2
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or FAULTS))
