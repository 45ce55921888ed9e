"""A no-op `apply`, `plan` and `status` on three hosts, beside a bare parallel `ssh HOST sudo python3 -c pass`.

Three systemd lab hosts run a default cluster: mutual TLS and the watchdog. Every command starts from cold SSH, with
no connection sharing. The four are run in turn, round after round, and the medians are compared. Memory is the peak
resident size of the etcdward process. Needs root.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.cluster import LabCluster
from tests.support.lab import Lab
from tests.support.mirror import load_mirror

ROUNDS = 21
MOST_RATIO = 2.0
MOST_MIB = 80


def timed(commands):
    """Seconds until all have ended, and the largest peak size among them in MiB."""
    began = time.perf_counter()
    started = [subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) for command in commands]
    ended = [os.wait4(process.pid, 0) for process in started]
    seconds = time.perf_counter() - began
    assert all(status == 0 for _, status, _ in ended), commands
    return seconds, max(usage.ru_maxrss for _, _, usage in ended) / 1024


def measure(contenders):
    """This runs inside the lab's network, so that entering it is no part of any figure."""
    rounds = [{name: timed(commands) for name, commands in contenders.items()} for _ in range(ROUNDS)]
    for name in contenders:
        yield name, statistics.median(r[name][0] for r in rounds), max(r[name][1] for r in rounds)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab() as lab,
        LabCluster(folder, load_mirror(), Path(folder, "cache"), lab) as cluster,
    ):
        cluster.spec["watchdog"]["enabled"] = True
        cluster.spawn("apply", "--create").wait()
        ssh = ["ssh", "-F", str(lab.ssh_config), "-l", "admin"]
        contenders = {"bare ssh": [[*ssh, lab.address(name), "sudo python3 -c pass"] for name in cluster.members]}
        for command in ("apply", "plan", "status"):
            contenders[command] = [[f"{sys.prefix}/bin/etcdward", command, "-f", str(cluster.spec_path)]]
        environment = cluster.environment | {"PYTHONPATH": os.getcwd()}
        results = lab.run(sys.executable, __file__, json.dumps(contenders), env=environment, timeout=600).json()
    bare = results[0][1]
    print(f"{'':10}{'median':>9}{'ratio':>8}{'peak':>10}")
    for name, seconds, mib in results:
        print(f"{name:10}{seconds:8.3f}s{seconds / bare:7.2f}x" + (f"{mib:6.0f} MiB" if name != "bare ssh" else ""))
    return any(seconds / bare > MOST_RATIO or mib > MOST_MIB for _, seconds, mib in results)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(list(measure(json.loads(sys.argv[1])))))
    else:
        sys.exit(main())
