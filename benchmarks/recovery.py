"""The time from `kill -9` or SIGSTOP until a member serves again, and what the watchdog costs.

Four one-member clusters with default settings run side by side, each on its own lab host: systemd and SysV with the
watchdog, a plain unit with systemd's defaults, and monit alone (Debian's 120 s cycle). A member serves when /health, a
linearizable read, answers 200. Figures are means of 40 kills (three under SysV), since etcd's elections take a random
time, and of three freezes, made at different points of the watchdog's cycle; a case that takes over a minute is tried
once, and is given up after 130 s. First each watchdog's resident size, and its processor time with its children's, are
read over two idle spans of 80 s. Targets: 3 s and at most 0.2 s behind the plain unit, 15 s, 25 MiB, 0.5% of a core,
and no growth. Needs root.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.support.cluster import LabCluster
from tests.support.lab import Lab
from tests.support.layouts.host import UNIT
from tests.support.mirror import load_mirror
from tests.support.watchdog import Watchdog

# A title, the host's name and kind, and whether it has the watchdog.
CONTENDERS = (
    ("systemd, watchdog", "a", "systemd", True),
    ("plain unit", "b", "systemd", False),
    ("SysV, watchdog", "c", "sysv", True),
    ("monit alone", "d", "sysv", False),
)
# Three is the watchdog's budget of restarts for an hour.
TRIALS = {"SIGSTOP": 3, "SIGKILL": 40}
MOST_SECONDS = {"SIGSTOP": 15, "SIGKILL": 3}
MOST_MIB, MOST_PERCENT, MOST_GROWTH_MIB = 25, 0.5, 0.5
MOST_BEHIND_SECONDS = 0.2
GIVE_UP_SECONDS, IDLE_SECONDS = 130, 80

# Runs on the host, so that reaching it is no part of the figure.
OUTAGE = """
import http.client, os, signal, sys, time
began = time.monotonic()
os.kill(int(sys.argv[1]), signal.Signals[sys.argv[2]])
while time.monotonic() - began < int(sys.argv[3]):
    time.sleep(0.02)
    try:
        connection = http.client.HTTPConnection("127.0.0.1", 2381, timeout=0.5)
        connection.request("GET", "/health")
        if connection.getresponse().status == 200:
            print(time.monotonic() - began)
            break
    except OSError:
        pass
else:
    print("inf")
"""


def mean_outage(cluster, name, signal_name):
    # Under SysV it is the watchdog that starts etcd, at most ten times an hour.
    outages, trials = [], TRIALS[signal_name if cluster.kind == "systemd" else "SIGSTOP"]
    while len(outages) < trials and max(outages, default=0) < 60:
        time.sleep(2 + 0.7 * (len(outages) % 4))
        if (pid := cluster.pid(name)) is None:
            return float("inf")
        outages.append(float(cluster.lab.exec(name, "python3", "-c", OUTAGE, pid, signal_name, GIVE_UP_SECONDS).stdout))
    return statistics.mean(outages)


def usage(cluster, name, pid):
    """The time, and the processor seconds and resident MiB of a process."""
    stat, sizes = cluster.lab.sh(name, f"cat /proc/{pid}/stat; echo $(getconf CLK_TCK) $(getconf PAGESIZE)").split("\n")
    fields, (tick, page) = stat.rpartition(") ")[2].split(), map(int, sizes.split())
    return time.monotonic(), sum(map(int, fields[11:15])) / tick, int(fields[21]) * page / 2**20


def idle_cost(cluster, name):
    """Percent of a core, the largest size, and the growth in the second span."""
    pid = Watchdog(cluster, name).pid()
    readings = [usage(cluster, name, pid)]
    for _ in range(2):
        time.sleep(IDLE_SECONDS)
        readings.append(usage(cluster, name, pid))
    (began, before, _), (_, _, midway), (ended, after, last) = readings
    return 100 * (after - before) / (ended - began), max(mib for _, _, mib in readings), last - midway


def measure(cluster):
    (name,) = cluster.members
    has_watchdog = cluster.spec["watchdog"]["enabled"]
    if cluster.kind == "systemd" and not has_watchdog:
        command = cluster.lab.sh(name, f"xargs -0 </proc/{cluster.pid(name)}/cmdline")
        unit = f"[Unit]\nStartLimitIntervalSec=0\n[Service]\nUser=etcd\nRestart=always\nExecStart={command}\n"
        cluster.lab.sh(name, f"cat >{UNIT}; systemctl daemon-reload; systemctl restart etcd", input=unit)
    cost = idle_cost(cluster, name) if has_watchdog else None
    return {signal_name: mean_outage(cluster, name, signal_name) for signal_name in TRIALS}, cost


def main():
    with ExitStack() as stack, ThreadPoolExecutor(len(CONTENDERS)) as pool:
        folder, lab = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Lab())
        clusters = []
        for _, name, kind, enabled in CONTENDERS:
            cluster = LabCluster(folder / name, load_mirror(), folder / "cache", lab, name, kind=kind)
            cluster.spec["watchdog"]["enabled"] = enabled
            clusters.append(stack.enter_context(cluster))
        list(pool.map(lambda cluster: cluster.spawn("apply", "--create").wait(), clusters))
        results = list(pool.map(measure, clusters))
    missed = results[0][0]["SIGKILL"] - results[1][0]["SIGKILL"] > MOST_BEHIND_SECONDS
    print(f"{'':20}{'SIGSTOP':>10}{'kill -9':>10}")
    for (title, *_), (outages, cost) in zip(CONTENDERS, results, strict=True):
        cells = [f"{s:.2f} s" if s < float("inf") else f"> {GIVE_UP_SECONDS} s" for s in outages.values()]
        costs = "   {:.2f}% of a core, {:.1f} MiB, growing {:+.2f} MiB".format(*cost) if cost else ""
        print(f"{title:20}{cells[0]:>10}{cells[1]:>10}{costs}")
        if cost:
            limits = [*MOST_SECONDS.values(), MOST_PERCENT, MOST_MIB, MOST_GROWTH_MIB]
            missed |= any(found > most for found, most in zip([*outages.values(), *cost], limits, strict=True))
    return missed


if __name__ == "__main__":
    sys.exit(main())
