"""Steady traffic, to show that something costs no request."""

import threading
from collections import Counter

from .client import Client
from .waiting import wait_until


class Load:
    """Clients that POST without pause, half of them on a new connection each time.

        with Load(gw) as load:
            gw.reload()
            load.wait_for(50)
        assert set(load.outcomes) == {200}
    """

    def __init__(self, gateway, clients=4):
        self._seen = []
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._run,
                             args=(Client(gateway.port, gateway.transport, gateway.authority), number % 2))
            for number in range(clients)]

    @property
    def outcomes(self):
        """How often each status, or each error, was met."""
        return Counter(self._seen)

    def wait_for(self, more):
        goal = len(self._seen) + more
        wait_until(lambda: len(self._seen) >= goal, f"{more} more requests")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.wait_for(len(self._threads))
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _run(self, client, reconnects):
        while not self._stopping.is_set():
            try:
                self._seen.append(client.post("/", body="load").status)
            except Exception as error:
                self._seen.append(repr(error))
            if reconnects:
                client.disconnect()
        client.disconnect()
