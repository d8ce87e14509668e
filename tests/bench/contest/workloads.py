"""What is measured, who takes part, and what catraca aims for."""

from dataclasses import dataclass, field, replace

from . import llm, measure
from .bans import Banning
from .contestants import Catraca, Haproxy, Nginx, NginxLua, Relay, Shipped
from .deciders import (ENVOY_RATELIMIT, FORWARD_AUTH, DecidingNginx, DescriptorCatraca, Descriptors,
                       EnvoyRatelimit)
from .jwts import VERIFYING
from .targets import Added, Ceiling, Less, Ratio
from .traffic import BROWSER, KIB, MIB, Traffic, bearer, sessions, tool_call


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    traffic: Traffic
    contestants: list
    targets: list
    own_traffic: dict = field(default_factory=dict)  # by contestant's name, where it differs
    measure: object = measure.speed


RELAY = Relay("relay", "byte relay, no limits")
LUA = NginxLua("nginx-lua", "nginx + Lua + Redis")
NGINX = Nginx("nginx-local", "nginx, one machine")
HAPROXY = Haproxy("haproxy-local", "HAProxy, one machine")
SPLICING = Haproxy("haproxy-splice", "HAProxy with splice, one machine", splice=True)
CATRACA = Catraca("catraca", "catraca + Redis")
MEMORY = Catraca("catraca-memory", "catraca, memory store", uses_redis=False)

LOCAL = [NGINX, HAPROXY]
EVERYONE = [CATRACA, MEMORY, LUA, *LOCAL, RELAY]
NEXO = Traffic(credential=bearer("nxo_"))
MCP = replace(NEXO, method="POST", path="/mcp")


def each(contestants, **changes):
    return [replace(contestant, **changes) for contestant in contestants]


def variation(name, title, **changes):
    """The first workload with one thing changed, to show that nothing is tuned to one point."""
    return Workload(name, title, Traffic(**changes), [CATRACA, LUA, *LOCAL],
                    [Less(CATRACA, [LUA]), Less(CATRACA, LOCAL)])


def download(name, title, **changes):
    return Workload(name, title, Traffic(**changes), [CATRACA, NGINX, SPLICING, RELAY],
                    [Less(CATRACA, [SPLICING], 1, p99=True), Less(CATRACA, [NGINX])])


def secure(name, title, goal, **changes):
    return Workload(name, title, Traffic(tls=True, **changes), [CATRACA, *LOCAL],
                    [Less(CATRACA, LOCAL, goal)])


def http2_out(name, title, goal, **changes):
    """nginx cannot proxy plain HTTP/2."""
    return Workload(name, title, Traffic(http2_out=True, **changes), [CATRACA, MEMORY, HAPROXY],
                    [Less(CATRACA, [HAPROXY], goal), Less(MEMORY, [HAPROXY])])


def in_redis(most):
    return Ratio(CATRACA, LUA, "redis", most)


def open_loads():
    """Requests come at random moments, and the gateway is far from busy: as most gateways run."""
    def paced(name, title, targets, **changes):
        return Workload(name, title, Traffic(connections=400, stretch=2, **changes), [CATRACA, LUA], targets)

    return [
        paced("10k", "10,000 a second, a 20 ms API",
              [Less(CATRACA, [LUA], 2), in_redis(1 / 3), Ratio(CATRACA, LUA, "p50", 1.05)],
              rate=10_000, think=20),
        paced("2k", "2,000 a second, a 20 ms API", [Less(CATRACA, [LUA], 1.6)], rate=2000, think=20),
        paced("3k", "3,000 a second, an instant API",
              [Less(CATRACA, [LUA]), in_redis(1), Ratio(CATRACA, LUA, "p50", 1)], rate=3000),
        Workload("starved", "Eight workers, Redis on a tenth of a core",
                 Traffic(connections=2000, rate=2000, think=20),
                 each([replace(CATRACA, fail_closed=True), LUA], workers=8),
                 [Ratio(CATRACA, LUA, "counted", least=3)],
                 measure=measure.counted_rate),
    ]


def against_peers():
    return [
        Workload("window", "One window", Traffic(), EVERYONE,
                 [Less(CATRACA, [LUA], 3, p99=True), Less(CATRACA, LOCAL, 1), Less(MEMORY, LOCAL, 1.3),
                  Ceiling(CATRACA, "peak", 16, "MiB resident")]),
        Workload("pair", "Two GCRA buckets", Traffic(), each([CATRACA, MEMORY, LUA], policy="pair"),
                 [Less(CATRACA, [LUA], 3.2, p99=True)]),
        Workload("refused", "A flood, all refused", Traffic(), each([CATRACA, MEMORY, LUA, *LOCAL], quota=1),
                 [Less(CATRACA, [LUA], 4, p99=True), Less(MEMORY, LOCAL)]),
        Workload("flood", "A flood from ten keys, refusals not counted", Traffic(callers=10),
                 each([CATRACA, LUA], quota=1, counts_refusals=False),
                 [Less(CATRACA, [LUA], 4.5), in_redis(1 / 50)]),
        download("large", "Answers of 256 KiB", answer_bytes=256 * KIB, callers=500),
        download("huge", "Answers of 4 MiB", answer_bytes=4 * MIB, callers=20, connections=16),
        Workload("crowd", "2,000 connections", Traffic(connections=2000, stretch=2), [CATRACA, *LOCAL, RELAY],
                 [Less(CATRACA, LOCAL, 1.2, p99=True)]),
        Workload("single", "One connection", Traffic(connections=1, callers=1000), EVERYONE,
                 [Less(CATRACA, [LUA]), Less(MEMORY, LOCAL)]),
        variation("few-tokens", "10 tokens", callers=10),
        variation("many-tokens", "A million tokens", callers=1_000_000),
        variation("browser", "A browser's 1.2 KiB head", headers=BROWSER),
        variation("post", "POSTs of 8 KiB", method="POST", body="x" * 8 * KIB, callers=1000),
        secure("tls", "HTTP/1.1 over TLS", 1),
        secure("h2", "HTTP/2 over TLS", 1.3, connections=8, streams=8),
        http2_out("h2-h2", "HTTP/2 in and out", 1.5, tls=True, connections=8, streams=8),
        http2_out("h1-h2", "HTTP/1.1 in, HTTP/2 out", 1.3),
        secure("handshake", "A TLS handshake for each request", 1, connections=8, reconnect=True),
    ]


def deciding():
    lua, ours = DecidingNginx(LUA.name, LUA.label), DescriptorCatraca(CATRACA.name, CATRACA.label)
    theirs = [EnvoyRatelimit("envoy-ratelimit", "envoyproxy/ratelimit + Redis")]
    return [
        Workload("forward-auth", "Deciding: forward-auth", FORWARD_AUTH, [CATRACA, lua],
                 [Less(CATRACA, [lua], 3.5)]),
        Workload("envoy", "Deciding: Envoy's protocol", Descriptors(),
                 [ours] + theirs * bool(ENVOY_RATELIMIT), [Less(ours, theirs, 8, p99=True)]),
    ]


def model_calls():
    unread, counting = Catraca("unread", "passed unread"), llm.Counting("llm", "counts: llm")

    def counted(name, title, goal, unread_traffic, traffic=None):
        return Workload(name, title, unread_traffic, [unread, counting], [Added(counting, unread, goal)],
                        {"llm": traffic or unread_traffic})

    def streams(name, events, unread_traffic, traffic=None):
        local = [replace(it, name=f"{it.name}-memory", label=f"{it.label}, memory store", uses_redis=False)
                 for it in (unread, counting)]
        return [Workload(name, f"1,000 {events}, all at once", unread_traffic,
                         [unread, counting, *local, *LOCAL],
                         [Added(counting, unread, 1.2), Added(local[1], local[0], 1.2),
                          Less(local[1], LOCAL)],
                         dict.fromkeys(["llm", "llm-memory"], traffic or unread_traffic)),
                counted(f"{name}-paced", f"1,000 {events}, one by one", 1.2, llm.paced(unread_traffic),
                        traffic and llm.paced(traffic))]

    return [
        counted("llm-call", "A short call to a model", None, llm.call()),
        counted("llm-prompt", "A prompt of 1 MiB, in 4 KiB messages", 2, llm.prompt(lines=60)),
        counted("llm-turns", "A prompt of 1 MiB, in 300-byte messages", 2, llm.prompt(lines=5)),
        counted("llm-agent", "A prompt of 1 MiB, in an agent's calls to tools", 2, llm.agent_prompt()),
        *streams("llm-openai", "OpenAI events", llm.openai_stream(), llm.openai_stream(hidden=True)),
        *streams("llm-claude", "Anthropic events", llm.anthropic_stream()),
        *streams("llm-gemini", "Gemini events", llm.gemini_stream()),
    ]


def against_itself():
    plain = replace(CATRACA, label="one window")
    axuz, nexo = Shipped("axuz", "axuz.yaml", "axuz"), Shipped("nexo", "nexo.yaml", "nexo")
    jwt, cold = Shipped("jwt", "axuz.yaml, JWT sessions", "axuz"), Shipped("cold", "axuz.yaml, cold", "axuz")
    few, many = Catraca("10", "10 routes", routes=10), Catraca("1000", "1,000 routes", routes=1000)
    small, big = Shipped("1k", "MCP call of 1 KiB", "nexo"), Shipped("1m", "MCP call of 1 MiB", "nexo")
    unread = replace(CATRACA, name="1m-unread", label="the same 1 MiB, passed unread")
    admin = Catraca("admin", "metrics and key tracking", admin=True)
    log = Catraca("log", "access log", access_log=True)
    meter = Catraca("meter", "a meter", meter=True)
    memory_meter = replace(MEMORY, name="memory-meter", label="a meter, in memory", meter=True)
    cluster = Catraca("cluster", "the same, on a Cluster", cluster=True)
    upload = replace(MCP, body=tool_call(MIB), callers=20, connections=16)

    def over(count):
        return Traffic(path="/v1/resource<value>/42", values=lambda _: [str(n) for n in range(count)])

    banning = [Banning("bans", "by address and caller"), Banning("header", "and by header", by_header=True)]

    return [
        Workload("confs", "Whole confs, 10,000 registry tokens", Traffic(), [plain, axuz, nexo, jwt, cold],
                 [Added(axuz, plain, 1.25, "gateway"), Added(nexo, plain, 1.25, "gateway"),
                  Added(jwt, plain, figure="gateway"), Added(cold, plain)],
                 {"nexo": NEXO, "cold": Traffic(callers=20_000, once=True),
                  "jwt": Traffic(method="POST", path="/teams/42/deals", body="{}",
                                 credential="Cookie: session=<value>", values=sessions)}),
        Workload("jwts", "Verifying JWTs", Traffic(), [plain, *VERIFYING],
                 [Added(kind, plain, figure="gateway") for kind in VERIFYING],
                 {kind.name: kind.traffic for kind in VERIFYING}),
        Workload("routes", "OpenAPI routes", over(10), [few, many], [Added(many, few, 1.05, "gateway")],
                 {"1000": over(1000)}),
        Workload("mcp", "MCP on nexo.yaml", upload, [nexo, small, unread, big],
                 [Added(small, nexo), Added(big, unread, 2)],
                 {"nexo": NEXO, "1k": replace(MCP, body=tool_call(KIB))}),
        Workload("cluster", "A Cluster of three nodes", Traffic(), [plain, cluster],
                 [Ratio(cluster, plain, "redis", 2)]),
        Workload("observed", "Being watched", Traffic(), [plain, admin, log],
                 [Added(admin, plain, 1.03), Added(log, plain, 1.10)]),
        Workload("bans", "100,000 bans and grants", Traffic(), [plain, *banning],
                 [Added(contestant, plain, 1.03) for contestant in banning]),
        Workload("metered", "A meter", Traffic(), [plain, meter, MEMORY, memory_meter],
                 [Added(meter, plain, 1.05), Added(memory_meter, MEMORY, 1.05)]),
        Workload("idle", "10,000 idle connections", Traffic(connections=10_000), [CATRACA],
                 [Ceiling(CATRACA, "bytes", 2 * KIB, "bytes a connection")],
                 measure=measure.idle_connections),
        Workload("keys", "A million keys", Traffic(callers=1_000_000), [MEMORY],
                 [Ceiling(MEMORY, "bytes", 100, "bytes a key")], measure=measure.stored_keys),
    ]


WORKLOADS = {workload.name: workload
             for workload in open_loads() + against_peers() + deciding() + against_itself() + model_calls()}
