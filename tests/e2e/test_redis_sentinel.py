"""Failovers of a Sentinel group, under load, with one gateway failing open and one failing closed."""

import time

import pytest

from harness import wait_until
from harness.traffic import SHORT, Traffic, User, start_gateway
from harness.topologies import SentinelGroup, is_primary, wait_for_copy

pytestmark = pytest.mark.once


def scripts_run(server):
    return server.client.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"]


@pytest.mark.parametrize("fault, secure", [("kill", True), ("pause", False)])
def test_the_primary_fails(gateway, redis_servers, authority, fault, secure):
    group = SentinelGroup(redis_servers, authority if secure else None)
    with Traffic(gateway, group, timeout=SHORT, in_doubt=1, keeps_data=False) as traffic:
        traffic.wait_counted()
        wait_for_copy(group.primary, group.replica)
        getattr(group.primary, fault)()
        traffic.expect_outage("")
        group.notice_failure()
        traffic.expect_recovery()
    assert all([answer.count for answer in user.answers].count(1) == 1 for user in traffic.users)


def test_a_failover_is_followed_while_the_old_primary_still_answers(gateway, redis_servers):
    group = SentinelGroup(redis_servers)
    with Traffic(gateway, group, keeps_data=False) as traffic:
        traffic.wait_counted()
        group.fail_over()
        wait_until(lambda: scripts_run(group.replica), timeout=2 + traffic.noise)
        wait_until(lambda: len(group.primary.client.client_list("normal")) <= 2, "the gateways to leave")
        assert is_primary(group.primary)
        traffic.expect_no_outage()


def test_a_sentinel_that_missed_the_failover_is_outvoted(gateway, redis_servers):
    group = SentinelGroup(redis_servers)
    stale = redis_servers("--sentinel", conf=f"sentinel monitor main 127.0.0.1 {group.primary.port} 2\n"
                                             "sentinel rename-command main SUBSCRIBE NOTHING\n"
                                             "sentinel rename-command main PUBLISH NOTHING\n"
                                             "sentinel rename-command main SLAVEOF NOTHING")
    group.url = group.url.replace("://", f"://{stale.address},")
    user = User(start_gateway(gateway, group), "ana")
    assert user.ask().count == 1
    group.fail_over()
    wait_until(lambda: user.ask().count and scripts_run(group.replica))
    before = scripts_run(group.primary)
    later = time.monotonic() + 1  # two rounds of questions
    wait_until(lambda: user.ask().count and time.monotonic() > later)
    assert stale.client.sentinel_get_master_addr_by_name("main")[1] == group.primary.port
    assert scripts_run(group.primary) == before


def test_a_replica_is_not_used_even_if_it_takes_writes(gateway, redis_servers):
    group = SentinelGroup(redis_servers)
    group.primary.client.config_set("replica-read-only", "no")
    with Traffic(gateway, group, in_doubt=1000, keeps_data=False) as traffic:
        traffic.wait_counted()
        group.primary.client.replicaof("127.0.0.1", redis_servers(start=False).port)
        group.primary.client.client_kill_filter(_type="normal")
        traffic.expect_outage("not a primary")
        group.primary.client.replicaof("NO", "ONE")
        traffic.expect_recovery()


def test_losing_sentinels_loses_no_request(gateway, redis_servers):
    group = SentinelGroup(redis_servers, sentinels=3)
    group.sentinels[0].pause()
    group.sentinels[1].kill()
    with Traffic(gateway, group) as traffic:
        traffic.wait_counted()
        group.sentinels[2].kill()
        traffic.wait_counted(times=50)
        traffic.expect_no_outage()
    assert traffic.uncounted == 0


def test_no_sentinel_is_up_at_start(gateway, redis_servers):
    group = SentinelGroup(redis_servers)
    group.sentinels[0].kill()
    with Traffic(gateway, group) as traffic:
        traffic.expect_outage("refused")
        group.sentinels[0].start()
        traffic.expect_recovery()
