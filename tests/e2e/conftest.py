"""The fixtures of the end-to-end scenarios. A whole scenario:

    def test_the_third_request_is_refused(gateway, origin, redis):
        gw = gateway('''
            store:
              url: ${REDIS_URL}
            limits:
              per-address: {rate: 2/hour}
        ''')
        assert gw.statuses(2) == [200, 200]
        assert gw.get("/things", token="abc").headers["Retry-After"] == "1800"
        assert len(origin.requests) == 2

Mark a scenario `once` if it speaks in bytes or chooses its own transport.
"""

import itertools
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("harness")

from harness import Authority, Gateway, Origin, RawOrigin, RedisServer  # noqa: E402
from harness.client import TRANSPORTS  # noqa: E402
from harness.dns import NameServer  # noqa: E402
from harness.gateway import run_command  # noqa: E402
from harness.ports import release_ports  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--transport", choices=TRANSPORTS, default="h1", help="what the ordinary client speaks")


def pytest_collection_modifyitems(config, items):
    if config.getoption("transport") != "h1":
        items[:] = [item for item in items
                    if "gateway" in item.fixturenames and not item.get_closest_marker("once")]


@pytest.fixture(scope="session")
def transport(pytestconfig):
    return pytestconfig.getoption("transport")


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """The private CA that the ordinary client trusts."""
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(autouse=True)
def cleanup():
    """An ExitStack that unwinds after the gateways have stopped."""
    with ExitStack() as stack:
        stack.callback(release_ports)
        yield stack


@pytest.fixture
def origins(cleanup):
    """Starts Origins: `origins()`, `origins(tls=authority.localhost.server_context())`, `origins(port)`."""
    def start(*args, **options):
        server = Origin(*args, **options)
        cleanup.callback(server.close)
        cleanup.callback(server.release)
        return server

    return start


@pytest.fixture
def origin(origins):
    """The Origin behind every gateway of the scenario."""
    return origins()


@pytest.fixture
def raw_origin(cleanup):
    """A RawOrigin. In a scenario that asks for it, it is the upstream in place of `origin`."""
    server = RawOrigin()
    cleanup.callback(server.close)
    return server


@pytest.fixture
def name_server(cleanup, tmp_path):
    """A NameServer, for gateways that are given its `env`."""
    return cleanup.enter_context(NameServer(tmp_path))


@pytest.fixture
def redis_servers(cleanup, tmp_path):
    """Starts RedisServers: `redis_servers("--requirepass", "pw", password="pw")`; `start=False` waits."""
    numbers = itertools.count()

    def make(*args, start=True, **options):
        server = RedisServer(tmp_path / f"redis{next(numbers)}", *args, **options)
        cleanup.callback(server.kill)
        return server.start() if start else server

    return make


@pytest.fixture
def redis(redis_servers):
    """A running RedisServer. In a scenario that asks for it, ${REDIS_URL} is its URL."""
    return redis_servers()


@pytest.fixture
def gateway(request, cleanup, origin, authority, transport, tmp_path):
    """Starts Gateways: `gateway(CONF, env={...})`, where CONF is text or the Path of a file.

    A conf with no `listen` (or with `listen: ${LISTEN}`) gets the one that the transport needs, one with no
    `upstream` gets `origin`, and one with no `workers` gets two. The environment has LISTEN, UPSTREAM_URL
    and REDIS_URL (`memory` without the `redis` fixture). Files beside a conf file stay beside it.

    transport: what this gateway's client speaks, whatever the run's. port: where it listens.
    start=False: only writes the conf, for `gw.cli("check")` or a later `gw.start()`.

    Afterwards each gateway must exit 0 on SIGTERM, with no sanitizer report.
    """
    def asked_for(name):
        return request.getfixturevalue(name) if name in request.fixturenames else None

    upstream, store = asked_for("raw_origin") or origin, asked_for("redis")
    defaults = {"UPSTREAM_URL": upstream.url, "REDIS_URL": store.url if store else "memory"}
    numbers = itertools.count()

    def stop(gw):
        origin.release()
        if upstream is not origin:
            upstream.close()
        try:
            gw.stop()
        finally:
            print(f"{gw.directory.name}:\n{gw.log}")

    def make(conf="", env=None, *, transport=transport, port=None, start=True):
        directory = tmp_path / f"gateway{next(numbers)}"
        gw = Gateway(directory, conf, defaults | (env or {}), transport, authority, port)
        running.callback(stop, gw)
        return gw.start() if start else gw

    with ExitStack() as running:
        yield make


@pytest.fixture
def catraca():
    """Runs the binary as a command: `catraca("check", "-c", path, env={...}).returncode`."""
    return run_command
