"""What scenarios about limits share. A module gets the fixtures with `pytest_plugins = "harness.limits"`."""

import itertools
import math
import textwrap
import time

import pytest

from .callers import json_lines, token_command
from .waiting import PATIENCE, in_parallel, wait_until

DAY = 86400
TOKENS = "callers: {token: {from: bearer, lookup: none}}\n"
KNOWN = """
        callers:
          key:
            from: bearer
            lookup: known
            known:
              - {token: ana, user: ana, quota: 3}
              - {token: bia, user: bia, quota: "0"}
              - {token: caio, user: caio, quota: "2.5"}
              - {token: davi, user: davi}
"""


@pytest.fixture(params=["memory", "redis"])
def store_url(request, redis_servers):
    """Runs the scenario once on each store."""
    return redis_servers().url if request.param == "redis" else "memory"


@pytest.fixture
def limited(gateway, store_url):
    """Starts a gateway on `store_url`: `limited(CONF)`."""
    return lambda conf: gateway(stored(conf), env={"REDIS_URL": store_url})


def stored(conf):
    """`conf` with ${REDIS_URL} as its store and, unless it has callers, any Bearer token as a caller."""
    callers = "" if "callers:" in conf else TOKENS
    return patient(textwrap.dedent(conf) + "\nstore:\n  url: ${REDIS_URL}\n" + callers)


def patient(conf):
    """`conf` with a store timeout so long that a busy machine is never taken for an outage."""
    return conf.replace("\nstore:\n", f"\nstore:\n  timeout: {PATIENCE}s\n")


def in_one_window(length, attempt):
    """Calls `attempt(1)`, `attempt(2)`... until the UTC window of `length` seconds does not turn during one.

    Each must use buckets of its own. Returns its result, the window's end, and when the attempt began.
    """
    numbers = itertools.count(1)

    def undisturbed():
        start = time.time()
        result, end = attempt(next(numbers)), (int(start) // length + 1) * length
        return time.time() < end and (result, end, start)

    return wait_until(undisturbed, "an attempt within one window", 3 * PATIENCE)


def quota_headers(response):
    return {name: response.headers[name] for name in response.headers if "ratelimit" in name}


def remaining(response):
    return int(response.headers["X-RateLimit-Remaining"])


def exhaust(send, burst, per_second=0, refusal=429):
    """Calls `send(0)`, `send(1)`... until one is refused, and returns that one.

    Checks that `burst` passed, and no more than came back meanwhile.
    """
    start = time.monotonic()
    for passed in itertools.count():
        response = send(passed)
        if response.status == refusal:
            assert passed >= burst, response
            return response
        elapsed = time.monotonic() - start
        assert passed < burst + elapsed * per_second and elapsed < 3 * PATIENCE, response


def assert_counts_down(seconds, whole, since):
    """Checks that `seconds` is what is left, rounded up, of `whole` seconds that began after `since`."""
    assert math.ceil(whole - (time.time() - since)) <= int(seconds) <= math.ceil(whole)


def assert_waits_until(response, end, since):
    """Checks that Retry-After points at the Unix time `end`, for a request that was sent after `since`."""
    assert_counts_down(response.headers["Retry-After"], end - since, since)


def import_tokens(gw, tokens):
    """Fills the registry from dicts such as `{"token": "a", "kind": "k", "user": "ana"}`."""
    token_command(gw, "import", input=json_lines(tokens))


def create_token(gw, kind, user, **attributes):
    settings = [part for name, value in attributes.items() for part in ("--set", f"{name}={value}")]
    return token_command(gw, "create", "--kind", kind, "--user", user, *settings).strip()


def one_more_while_held(origin, held, send):
    """The answer to a `send()` made while `held` others wait at the origin."""
    gate, seen = origin.hold(), len(origin.requests)

    def one_more():
        try:
            origin.wait_for(seen + held)
            return send()
        finally:
            gate.set()

    return in_parallel(held + 1, lambda i: send() if i < held else one_more())[-1]
