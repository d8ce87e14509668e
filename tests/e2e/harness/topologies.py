"""Real Redis deployments: one node, a Sentinel group and a Cluster, plain or with passwords and TLS."""

import re
from contextlib import suppress
from urllib.parse import quote

import redis

from .ports import free_port
from .waiting import wait_until

PASSWORD = "p@ss/w?rd:%1"
SENTINEL_PASSWORD = "watch&ward"
SLOTS = 16384


class Deployment:
    """`url` is for the gateway, and `tls` for its `store.tls`.

    Given an `authority`, every node wants a password, and TLS with a client certificate.
    """

    def __init__(self, redis_servers, authority=None):
        self._redis_servers = redis_servers
        self._authority = authority
        self._servers = []
        self.tls = ""
        if authority:
            client = authority.issue("gateway")
            self.tls = f"tls: {{ca: {authority.cert}, cert: {client.cert}, key: {client.key}}}"

    def log_in_with_acl(self, rules, sentinel_rules):
        """Has `url` log in as a user with these ACL rules, which must set the password PASSWORD."""
        for server in self._servers:
            own = ["on", ">PASSWORD", *sentinel_rules] if "--sentinel" in server.args else rules
            server.client.execute_command("ACL", "SETUSER", "catraca", *own)
        self.url = self.url.replace("://", "://catraca:PASSWORD@")
        if "+sentinel" in self.url:
            self.url += "?sentinel_user=catraca&sentinel_password=PASSWORD"

    def _start(self, *args, conf="", password=PASSWORD):
        """A server whose `public_port` is the one for gateways and other nodes."""
        if not self._authority:
            server = self._redis_servers(*args, conf=conf, decode_responses=True)
            server.public_port = server.port
            self._servers.append(server)
            return server
        port, certificate = free_port(), self._authority.localhost
        conf = (f'requirepass "{password}"\ntls-port {port}\ntls-ca-cert-file {self._authority.cert}\n'
                f"tls-cert-file {certificate.cert}\ntls-key-file {certificate.key}\n"
                f"tls-replication yes\ntls-cluster yes\n{conf}")
        if "--sentinel" not in args:
            conf += f'\nmasterauth "{password}"'
        server = self._redis_servers(*args, conf=conf, password=password, decode_responses=True)
        server.public_port = port
        self._servers.append(server)
        return server

    def _url(self, topology, servers):
        hosts = ",".join(f"127.0.0.1:{server.public_port}" for server in servers)
        if self._authority:
            return f"rediss{topology}://:{quote(PASSWORD, safe='')}@{hosts}"
        return f"redis{topology}://{hosts}"


def is_primary(server):
    return server.client.info("replication")["role"] == "master"


def error_count(server, code):
    """How many replies were errors with this code."""
    found = re.search(rf"errorstat_{code}'\D*(\d+)", str(server.client.info("errorstats")))
    return int(found[1]) if found else 0


def wait_for_copy(primary, replica):
    """Returns once the replica has all that the primary had."""
    offset = primary.client.info("replication")["master_repl_offset"]

    def has_copied():
        state = replica.client.info("replication")
        return state.get("master_link_status") == "up" and state["slave_repl_offset"] >= offset

    wait_until(has_copied, "the replica to catch up")


class SingleNode(Deployment):
    def __init__(self, redis_servers, authority=None):
        super().__init__(redis_servers, authority)
        self.primary = self._start()
        self.url = self._url("", [self.primary])


class SentinelGroup(Deployment):
    """A `primary` and a `replica`, watched by `sentinels` under the name `main`."""

    def __init__(self, redis_servers, authority=None, sentinels=1):
        super().__init__(redis_servers, authority)
        self.primary = self._start("--repl-diskless-sync-delay", 0)
        self.replica = self._start("--replicaof", "127.0.0.1", self.primary.public_port)
        wait_for_copy(self.primary, self.replica)
        conf = (f"sentinel monitor main 127.0.0.1 {self.primary.public_port} 1\n"
                "sentinel down-after-milliseconds main 20000\n"
                "sentinel failover-timeout main 2000\n")
        if authority:
            conf += f'sentinel auth-pass main "{PASSWORD}"\n'
        self.sentinels = [self._start("--sentinel", conf=conf, password=SENTINEL_PASSWORD)
                          for _ in range(sentinels)]
        self.url = self._url("+sentinel", self.sentinels) + "/main"
        if authority:
            self.url += f"?sentinel_password={quote(SENTINEL_PASSWORD)}"
        for sentinel in self.sentinels:
            wait_until(lambda: any(replica.get("master-link-status") == "ok"
                                   for replica in sentinel.client.sentinel_slaves("main")),
                       "Sentinel to find the replica")

    def go_by_name(self, name):
        self.url = self.url.replace("127.0.0.1", name)
        for sentinel in self.sentinels:
            for words in ("CONFIG SET resolve-hostnames yes", "CONFIG SET announce-hostnames yes",
                          "REMOVE main", f"MONITOR main {name} {self.primary.public_port} 1"):
                sentinel.client.execute_command("SENTINEL", *words.split())

    def fail_over(self):
        """Has the last Sentinel promote the replica, whatever state the primary is in."""
        self.sentinels[-1].client.execute_command("SENTINEL FAILOVER", "main")
        self._wait_for_promotion()

    def notice_failure(self):
        """Lets the last Sentinel lose patience with a primary that has failed."""
        self.sentinels[-1].client.sentinel_set("main", "down-after-milliseconds", 1000)
        self._wait_for_promotion()

    def _wait_for_promotion(self):
        ask = self.sentinels[-1].client.sentinel_get_master_addr_by_name
        wait_until(lambda: ask("main")[1] == self.replica.public_port, "Sentinel to name the replica")


class Cluster(Deployment):
    """`primaries` that share the slots evenly, and `replicas` of the first. The URL names only that one."""

    def __init__(self, redis_servers, authority=None, primaries=3, replicas=0, full_coverage=False):
        super().__init__(redis_servers, authority)
        self._coverage = "yes" if full_coverage else "no"
        self._node_timeout_ms = 2000 if replicas else 15000
        self.nodes = []
        self.primaries = [self._start_node() for _ in range(primaries)]
        self.replicas = [self._start_node() for _ in range(replicas)]
        self.url = self._url("+cluster", self.primaries[:1])
        for number, node in enumerate(self.primaries):
            command(node, "SET-CONFIG-EPOCH", number + 1)
            command(node, "ADDSLOTS", *range(number * SLOTS // primaries, (number + 1) * SLOTS // primaries))
        self._join()
        for node in self.replicas:
            command(node, "REPLICATE", self.primaries[0].id)
            wait_for_copy(self.primaries[0], node)
            wait_until(lambda: all(node.id in str(command(each, "SLOTS")) for each in self.nodes),
                       "every node to know the replica")

    def go_by_name(self, name):
        self.url = self.url.replace("127.0.0.1", name)
        for node in self.nodes:
            node.client.config_set("cluster-announce-hostname", name)
            node.client.config_set("cluster-preferred-endpoint-type", "hostname")
        wait_until(lambda: all(command(node, "NODES").count(f",{name}") == len(self.nodes)
                               for node in self.nodes), "every node to know the names")

    def add_node(self):
        """A primary with no slots."""
        node = self._start_node()
        self._join()
        return node

    def slots_in_use(self, node):
        return sorted({command(node, "KEYSLOT", key) for key in node.client.execute_command(
            "KEYS", "*", **{redis.client.NEVER_DECODE: []})})

    def begin_move(self, slot, source, target):
        """With move_keys and end_move, the steps that `redis-cli --cluster reshard` takes."""
        command(target, "SETSLOT", slot, "IMPORTING", source.id)
        command(source, "SETSLOT", slot, "MIGRATING", target.id)

    def move_keys(self, slot, source, target):
        login = ("AUTH", PASSWORD) if self._authority else ()
        raw = {redis.client.NEVER_DECODE: []}
        while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1000, **raw):
            source.client.execute_command("MIGRATE", "127.0.0.1", target.public_port, "", 0, 5000, *login,
                                          "KEYS", *keys)

    def end_move(self, slot, source, target):
        for node in (target, source):
            command(node, "SETSLOT", slot, "NODE", target.id)

    def _start_node(self):
        bus = free_port()
        node = self._start("--cluster-enabled", "yes", "--cluster-port", bus, "--repl-diskless-sync-delay", 0,
                           "--cluster-node-timeout", self._node_timeout_ms, "--repl-ping-replica-period", 1,
                           "--cluster-replica-validity-factor", 0, "--cluster-allow-replica-migration", "no",
                           "--cluster-require-full-coverage", self._coverage)
        node.bus, node.id = bus, command(node, "MYID")
        self.nodes.append(node)
        return node

    def _join(self):
        for number, node in enumerate(self.nodes):
            for other in self.nodes[:number]:
                command(node, "MEET", "127.0.0.1", other.public_port, other.bus)

        def is_settled(node):
            with suppress(redis.ConnectionError):
                peers = command(node, "NODES")
                return (all(other.id in peers for other in self.nodes)
                        and "cluster_state:ok" in (state := command(node, "INFO"))
                        and f"cluster_slots_ok:{SLOTS}" in state)

        wait_until(lambda: all(map(is_settled, self.nodes)), "the cluster to form")


def command(node, *words):
    """A CLUSTER command, with its reply as it came."""
    return node.client.execute_command("CLUSTER", *words)


TOPOLOGIES = {"single": SingleNode, "sentinel": SentinelGroup, "cluster": Cluster}
