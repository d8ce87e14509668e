"""A real Redis. Set REDIS_SERVER to try another binary, such as valkey-server."""

import os
import signal
import subprocess

import redis

from .ports import free_port
from .waiting import PATIENCE, wait_until


class RedisServer:
    """`url` is for the gateway; `client` is a redis-py client on the plain `port`.

    args: more for the command line, such as "--requirepass", "secret"; they override the defaults.
    conf: the text of a conf file, which Sentinel needs. client_options: for `client`, such as password.
    """

    def __init__(self, directory, *args, conf="", port=None, **client_options):
        directory.mkdir()
        self.directory = directory
        self.args = args
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.address}"
        self.client = redis.Redis("127.0.0.1", self.port, socket_timeout=PATIENCE, **client_options)
        self.process = None
        self._log = directory / "redis.log"
        (directory / "redis.conf").write_text(f'port {self.port}\nbind 127.0.0.1\nsave ""\n{conf}\n')

    @property
    def log(self):
        return self._log.read_text()

    def start(self, *more_args, wait=True):
        """Starts on the same port each time: empty, unless the scenario saved the data."""
        program = os.environ.get("REDIS_SERVER", "redis-server")
        command = [program, self.directory / "redis.conf", *self.args, *more_args]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(map(str, command), cwd=self.directory, stdout=log, stderr=log)
        if wait:
            wait_until(self._is_ready, "Redis to start")
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.client.connection_pool.disconnect()

    def restart(self):
        self.kill()
        return self.start()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        return any(line in self.log.lower() for line in ("ready to accept connections", "sentinel id is"))
