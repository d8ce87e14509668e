"""Failover and resharding of a Redis Cluster, under load, with one gateway failing open and one closed."""

import pytest

from harness import in_parallel, wait_until
from harness.traffic import SHORT, Traffic, User, start_gateway
from harness.topologies import Cluster, command, error_count, is_primary, wait_for_copy

pytestmark = pytest.mark.once


def redirections(node):
    return error_count(node, "ASK") + error_count(node, "TRYAGAIN")


def only_slot(cluster):
    """The one slot that has keys, its node, and another node."""
    (source,) = [node for node in cluster.primaries if node.client.dbsize()]
    (slot,) = cluster.slots_in_use(source)
    return slot, source, next(node for node in cluster.primaries if node is not source)


def test_resharding_under_load_loses_and_repeats_nothing(gateway, redis_servers):
    cluster = Cluster(redis_servers)
    newcomer = cluster.add_node()
    with Traffic(gateway, cluster, users=4) as traffic:
        traffic.wait_counted()
        for source in cluster.primaries:
            for slot in cluster.slots_in_use(source):
                before = redirections(source)
                cluster.begin_move(slot, source, newcomer)
                wait_until(lambda: redirections(source) > before)
                cluster.move_keys(slot, source, newcomer)
                cluster.end_move(slot, source, newcomer)
                traffic.wait_counted()
        traffic.expect_no_outage()
    assert traffic.uncounted == 0
    assert any(error_count(node, "MOVED") for node in cluster.primaries)
    assert not any(node.client.dbsize() for node in cluster.primaries)


def test_a_slot_that_is_half_moved(gateway, redis_servers):
    cluster = Cluster(redis_servers)
    conf = f"""
        store: {{url: '{cluster.url}', timeout: 10s, fail_closed: true}}
        limits:
          all: {{key: header.x-user, rate: 4/hour}}
          exports: {{when: {{path: /exports}}, key: header.x-user, rate: 9/hour}}
    """
    gw, ana = gateway(conf), {"X-User": "ana"}
    assert gw.get("/", ana).status == 200
    slot, source, target = only_slot(cluster)
    cluster.begin_move(slot, source, target)
    cluster.move_keys(slot, source, target)
    assert gw.get("/", ana).status == 200
    assert error_count(source, "ASK")

    def finish():
        wait_until(lambda: error_count(target, "TRYAGAIN") > 5)
        cluster.end_move(slot, source, target)

    # One of its two keys does not exist yet, so neither node will run it before the move ends.
    assert in_parallel(2, lambda n: finish() if n else gw.get("/exports", ana).status)[0] == 200
    assert gw.statuses(2, headers=ana) == [200, 429]


def test_a_move_that_never_ends_holds_up_only_its_slot(gateway, redis_servers):
    cluster = Cluster(redis_servers)
    gw = start_gateway(gateway, cluster, timeout=SHORT)
    ana, bia = User(gw, "ana"), User(gw, "bia")
    assert ana.ask().count == 1
    slot, source, target = only_slot(cluster)
    cluster.begin_move(slot, source, target)
    assert (ana.ask(1).status, bia.ask().count) == (503, 1)
    gw.wait_log(" warn .* a slot took too long to move")
    cluster.move_keys(slot, source, target)
    cluster.end_move(slot, source, target)
    assert ana.ask(2).count == 2
    assert not gw.log_lines(" is away")


@pytest.mark.parametrize("fault, mend", [("kill", "start"), ("pause", "resume")])
def test_a_dead_shard_affects_only_its_own_keys(gateway, redis_servers, fault, mend):
    cluster = Cluster(redis_servers)
    with Traffic(gateway, cluster, users=5, timeout=SHORT, in_doubt=1, keeps_data=False) as traffic:
        traffic.wait_counted()
        victim = cluster.primaries[0]
        tenants = len(cluster.slots_in_use(victim))
        getattr(victim, fault)()

        def hit():
            return [user for user in traffic.users if not all(answer.count for answer in user.answers)]

        wait_until(lambda: len(hit()) == tenants)
        traffic.expect_outage(f":{victim.port}", hit())
        traffic.wait_counted([user for user in traffic.users if user not in hit()])
        getattr(victim, mend)()
        wait_until(lambda: all("cluster_state:ok" in command(node, "INFO") for node in cluster.nodes))
        traffic.expect_recovery()
    assert 0 < len(hit()) == tenants < len(traffic.users)


@pytest.mark.parametrize("fault, secure, full_coverage", [("kill", True, True), ("pause", False, False)])
def test_the_only_node_in_the_url_fails_over(gateway, redis_servers, authority, fault, secure, full_coverage):
    cluster = Cluster(redis_servers, authority if secure else None, replicas=1, full_coverage=full_coverage)
    with Traffic(gateway, cluster, users=5, timeout=SHORT, in_doubt=1, keeps_data=False) as traffic:
        traffic.wait_counted()
        wait_for_copy(cluster.primaries[0], cluster.replicas[0])
        getattr(cluster.primaries[0], fault)()
        wait_until(lambda: is_primary(cluster.replicas[0]))
        wait_until(lambda: all("cluster_state:ok" in command(node, "INFO") for node in cluster.nodes[1:]))
        traffic.expect_recovery()
    assert all([answer.count for answer in user.answers].count(1) == 1 for user in traffic.users)


def test_a_planned_failover_loses_no_charge(gateway, redis_servers):
    cluster = Cluster(redis_servers, replicas=1)
    with Traffic(gateway, cluster, users=5) as traffic:
        traffic.wait_counted()
        command(cluster.replicas[0], "FAILOVER")
        wait_until(lambda: not is_primary(cluster.primaries[0]))
        assert traffic.wait_counted() < 2 + traffic.noise


def test_the_whole_cluster_is_down(gateway, redis_servers):
    cluster = Cluster(redis_servers, primaries=1, full_coverage=True)
    with Traffic(gateway, cluster) as traffic:
        traffic.wait_counted()
        command(cluster.primaries[0], "DELSLOTS", 0)
        traffic.expect_outage("CLUSTERDOWN")
        command(cluster.primaries[0], "ADDSLOTS", 0)
        wait_until(lambda: "cluster_state:ok" in command(cluster.primaries[0], "INFO"))
        traffic.expect_recovery()


def test_the_cluster_is_not_yet_formed_at_start(gateway, redis_servers):
    cluster = Cluster(redis_servers, primaries=1)
    command(cluster.primaries[0], "FLUSHSLOTS")
    with Traffic(gateway, cluster) as traffic:
        traffic.expect_outage("some slots have no node")
        command(cluster.primaries[0], "ADDSLOTS", *range(16384))
        wait_until(lambda: "cluster_state:ok" in command(cluster.primaries[0], "INFO"))
        traffic.expect_recovery()
