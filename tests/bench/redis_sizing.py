#!/usr/bin/python3
"""Measures Redis's CPU a decision, on one node and on a three-node Cluster, and its memory a key.

    CATRACA=build/release/catraca tests/bench/redis_sizing.py [SECONDS_A_RUN]

It needs what `conf/packaging/install-dependencies bench` installs.
"""

import itertools
import sys
import time

from redis_stage import Stage

from harness.topologies import Cluster, SingleNode

WORKLOADS = {
    "one window": "{a: {key: header.x-user, algorithm: fixed-window, rate: 1000000/hour}}",
    "two GCRA buckets": "{a: {key: header.x-user, rate: 1/min burst 100000},"
                        " b: {key: [header.x-user, method], rate: 1/min burst 100000}}",
}
CONNECTIONS = (1, 16, 256)


def totals(nodes):
    """CPU seconds, scripts run, and bytes in use."""
    states = [node.client.info("everything") for node in nodes]
    return (sum(state["used_cpu_sys"] + state["used_cpu_user"] for state in states),
            sum(state.get("cmdstat_evalsha", {"calls": 0})["calls"] for state in states),
            sum(state["used_memory"] for state in states))


def measure(stage, gateway, nodes, connections, seconds):
    cpu, scripts, _ = totals(nodes)
    end = stage.load(gateway, connections)
    time.sleep(seconds)
    decisions, _ = end()
    cpu_after, scripts_after, _ = totals(nodes)
    assert not gateway.log_lines(" warn "), gateway.log
    return f"{(cpu_after - cpu) / decisions * 1e6:.1f} µs ({decisions / (scripts_after - scripts):.0f})"


def bytes_a_key(nodes):
    keys, full = sum(node.client.dbsize() for node in nodes), totals(nodes)[2]
    for node in nodes:
        node.client.flushall()
    return (full - totals(nodes)[2]) / keys


def main(seconds):
    print("| Redis | Limits |", *(f"{count} in flight |" for count in CONNECTIONS), "Bytes a key |")
    print("|---" * (3 + len(CONNECTIONS)) + "|")
    with Stage() as stage:
        single, cluster = SingleNode(stage.redis), Cluster(stage.redis)
        stores = [("One node", single.url, [single.primary]), ("Cluster", cluster.url, cluster.primaries)]
        for (topology, url, nodes), (workload, limits) in itertools.product(stores, WORKLOADS.items()):
            gateway = stage.gateway(f"store: {{url: '{url}'}}\nlimits: {limits}")
            measure(stage, gateway, nodes, 64, 1)  # creates the keys
            cells = [measure(stage, gateway, nodes, count, seconds) for count in CONNECTIONS]
            gateway.stop()
            print("|", " | ".join([topology, workload, *cells, f"{bytes_a_key(nodes):.0f}"]), "|", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 2)
