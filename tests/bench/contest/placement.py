"""Whether the two cores are near each other.

A hypervisor moves virtual cores every few seconds. While they share no cache, a packet between them costs so
much more that every contestant's CPU time nearly doubles, which would drown any difference between them.
"""

import subprocess
import time

from .stage import MEASURED_CORE, tool

FAR = 2.5  # times the least distance seen
LONGEST_WAIT = 2  # seconds


class Placement:
    def __init__(self):
        self._least = float("inf")
        for _ in range(25):
            self.is_near()
            time.sleep(0.05)  # cores are most often moved as they wake

    def is_near(self):
        distance = int(subprocess.check_output([tool("distance"), str(MEASURED_CORE)]))
        self._least = min(self._least, distance)
        return distance < FAR * self._least

    def settled(self, work):
        """What `work` returns. It is done again if what passed for near at its start proves to be far."""
        while True:
            least, outcome = self._least, work()
            if least < FAR * self._least:
                return outcome

    def wait_until_near(self):
        """False if it gave up."""
        deadline = time.monotonic() + LONGEST_WAIT
        while not self.is_near():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True
