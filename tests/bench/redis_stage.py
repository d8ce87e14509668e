"""The processes of the Redis measurements: servers, gateways and wrk, all on loopback."""

import itertools
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

from harness import Gateway, RedisServer  # noqa: E402

USERS = 10000
WRK_SCRIPT = f"""
local requests = {{}}
function init()
  for n = 1, {USERS} do requests[n] = wrk.format("GET", "/", {{["X-User"] = "user" .. n}}) end
end
function request() return requests[math.random({USERS})] end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, latency.max, errors.connect + errors.read + errors.write + errors.timeout)
end
"""

# A gateway that refuses everything is a quick upstream.
UPSTREAM = "upstream: http://127.0.0.1:1\nlimits: {all: {rate: 1/day, headers: none}}"


class Stage(ExitStack):
    def __init__(self):
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._script = self.directory / "requests.lua"
        self._script.write_text(WRK_SCRIPT)
        self._numbers = itertools.count()
        self._upstream = self._gateway(UPSTREAM, {})

    def redis(self, *args, **options):
        server = RedisServer(self.directory / str(next(self._numbers)), *args, **options)
        self.callback(server.kill)
        return server.start()

    def gateway(self, conf, env=None):
        """It has one worker."""
        return self._gateway(conf, {"UPSTREAM_URL": self._upstream.url} | (env or {}))

    def load(self, gateway, connections):
        """Starts wrk. Call the result to end it, and get its count of answers and its longest wait."""
        command = ["wrk", "-t1", f"-c{connections}", "-d1h", "--timeout=10", "-s", self._script, gateway.url]
        wrk = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.callback(wrk.kill)

        def end():
            wrk.send_signal(signal.SIGINT)
            answers, longest, errors = map(int, wrk.communicate()[0].splitlines()[-1].split())
            assert not errors
            return answers, longest / 1e6

        return end

    def _gateway(self, conf, env):
        gateway = Gateway(self.directory / str(next(self._numbers)), conf + "\nworkers: 1", env, "h1", None)
        self.callback(gateway.stop)
        return gateway.start()
