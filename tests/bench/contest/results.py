"""The results file: {"setting": {...}, "workloads": {WORKLOAD: {CONTESTANT: [RUN...]}}}.

A run is its figures, or {"void": REASON}.
"""

import platform
import re
import subprocess
from datetime import date
from pathlib import Path
from statistics import median

VERSION_COMMANDS = {"nginx": ["nginx", "-v"], "HAProxy": ["haproxy", "-v"], "Redis": ["redis-server", "-v"]}


def describe_setting(options):
    def version(command):
        output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        return re.search(r"\d+(\.\d+)+", output)[0]

    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    commands = {"catraca": [options.binary, "--version"], **VERSION_COMMANDS}
    return {"date": date.today().isoformat(), "processor": processor[1] if processor else platform.machine(),
            "system": platform.freedesktop_os_release()["PRETTY_NAME"],
            "versions": {name: version(command) for name, command in commands.items()},
            "rounds": options.rounds, "seconds": options.seconds}


def voids(runs):
    """Why each void contestant is so. One void run is enough."""
    return {name: run["void"] for name, rounds in runs.items() for run in rounds if "void" in run}


def counted(rounds):
    """Those whose cores were near each other, if there are any."""
    return [run for run in rounds if not run.get("far")] or rounds


def medians(runs):
    return {name: {figure: median(run[figure] for run in counted(rounds)) for figure in rounds[0]}
            for name, rounds in runs.items() if name not in voids(runs)}


def spread(rounds):
    """From the cheapest round to the dearest, as a share of the median."""
    costs = [run["cpu"] for run in counted(rounds)]
    return (max(costs) - min(costs)) / median(costs)


def verdicts(workload, runs):
    """A comparison with a void peer is left out, rather than made with the peers that remain."""
    figures, void = medians(runs), voids(runs)
    judged = (target.judge(figures) for target in workload.targets if target.subject.name in figures
              and not any(peer.name in void for peer in getattr(target, "peers", ())))
    return [verdict for verdict in judged if verdict]
