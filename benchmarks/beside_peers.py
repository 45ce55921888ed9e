"""etcdward beside Ansible, pyinfra and bare SSH, on the same systemd lab hosts: `beside_peers.py [ROUNDS]`.

In each round, every tool in turn gets three wiped hosts, creates a cluster, and is run again with nothing to change.
etcdward's no-ops alternate with a parallel `ssh HOST sudo python3 -c pass`, and its change of settings with a script
that restarts each member and waits for it. The no-ops are repeated over a slow link, and on seven hosts. Every command
starts from cold SSH. `peers/floors.py` shows how far any tool could get. Figures are medians.
Needs root, and the peers that `make bench` installs.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.peers.contenders import Ansible, Etcdward, Hosts, Pyinfra
from benchmarks.peers.floors import BareScript, least_look
from benchmarks.peers.slow_link import SlowLink
from benchmarks.peers.timing import first_write, median, timed
from tests.support.lab import Lab
from tests.support.mirror import load_mirror

ROUNDS = 3
COMMANDS = ("apply", "plan", "status")
SLOW, SLOWER = 0.05, 0.25
MOST_MIB, MOST_OF_SSH = 80, 1.5
# For the watchdog's first backup, which follows a creation.
SETTLE_SECONDS = 2


class Table:
    def __init__(self):
        self.missed = False

    def show(self, title, samples, targets=()):
        """A target is a contender, the one that it is compared with, and the largest ratio of their times."""
        print(f"\n{title:34}{'median':>9}{'least':>9}{'most':>9}{'processor':>11}{'runs':>6}")
        for name, runs in samples.items():
            times, processor = [run.seconds for run in runs], statistics.median(run.processor_seconds for run in runs)
            print(f"  {name:32}{median(runs):8.3f}s{min(times):8.3f}s{max(times):8.3f}s{processor:10.2f}s{len(runs):6}")
        for name, other, most in targets:
            ratio = median(samples[name]) / median(samples[other])
            found = f"{1 / ratio:.2f}x faster than" if most <= 1 else f"{ratio:.2f}x of"
            self.judge(f"{name}: {found} {other}, target {max(most, 1 / most):g}x", ratio <= most)

    def judge(self, text, met):
        print(f"  {text}{'' if met else ': MISSED'}", flush=True)
        self.missed |= not met


def create(tool):
    """The whole command, and the same sample with the time that a waiting client took to get its first write."""
    tool.hosts.wipe()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(first_write, tool.hosts.addresses[0], tool.hosts.admin_identity)
        whole = tool.create()
    time.sleep(SETTLE_SECONDS)
    return whole, whole._replace(seconds=writing.result() - whole.began)


def no_ops(tool, times, samples=None):
    samples = defaultdict(list) if samples is None else samples
    for _ in range(times):
        floor = {"the least look": least_look(tool.hosts)} if isinstance(tool, Etcdward) else {}
        for name, sample in {"bare SSH": tool.hosts.bare_ssh(), **floor, **tool.no_ops()}.items():
            samples[name].append(sample)
    return samples


def beside_peers(table, ours, rounds):
    """Leaves etcdward's cluster running."""
    written, ended, unchanged = defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for tool in (Ansible(ours.hosts), Pyinfra(ours.hosts), BareScript(ours.hosts), ours):
            whole, to_write = create(tool)
            ended[tool.name].append(whole)
            written[tool.name].append(to_write)
            no_ops(tool, 3 if tool is ours else 1, unchanged)
    table.show("create, to the first write", written, [("etcdward", "Ansible", 1 / 6), ("etcdward", "pyinfra", 1)])
    table.show("create, to the command's end", ended)
    limits = {"Ansible": 1 / 15, "pyinfra": 1, "bare SSH": MOST_OF_SSH}
    table.show("no-op", unchanged, [(command, *limit) for limit in limits.items() for command in COMMANDS])
    peak = max(sample.peak_mib for command in COMMANDS for sample in unchanged[command])
    table.judge(f"peak memory {peak:.0f} MiB, target {MOST_MIB}", peak <= MOST_MIB)


def round_trip(hosts):
    """As TCP's handshake finds it. The first with each host also waits for ARP."""

    def handshake(address):
        began = time.perf_counter()
        socket.create_connection((address, 22), 10).close()
        return time.perf_counter() - began

    with ThreadPoolExecutor() as pool:
        list(pool.map(handshake, hosts.addresses))
    return min(handshake(hosts.addresses[0]) for _ in range(3))


def over_slow_link(table, ours, link, times):
    """Round trips are counted by how much longer a command takes when each is made longer still."""
    with link.adding(SLOW):
        short, slow = round_trip(ours.hosts), no_ops(ours, times)
    with link.adding(SLOWER):
        # Not status, which asks what plan asks, and gives up when no host has answered in 5 s.
        long = round_trip(ours.hosts)
        slower = {"bare SSH": ours.hosts.bare_ssh(), "apply": ours.run("apply"), "plan": ours.run("plan", "--check")}
    title = f"no-op, {len(ours.hosts.addresses)} hosts, {short * 1000:.0f} ms away"
    table.show(title, slow, [(command, "bare SSH", MOST_OF_SSH) for command in COMMANDS])
    trips = (f"{name} {(slower[name].seconds - median(slow[name])) / (long - short):.1f}" for name in slower)
    print(f"  round trips: {', '.join(trips)}")


def rolling_change(table, ours, times):
    samples = defaultdict(list)
    for number in range(times):
        samples["bare script"].append(ours.hosts.bare_restart())
        samples["etcdward"].append(ours.run("apply", "--yes", flags={"snapshot-count": 20_000 + number}))
    table.show("rolling change of settings", samples, [("etcdward", "bare script", 1.3)])


def help_text(table, times):
    commands = {"import click": [sys.executable, "-c", "import click"], "--help": [f"{sys.prefix}/bin/etcdward", "-h"]}
    rounds = [{name: timed(command) for name, command in commands.items()} for _ in range(times)]
    table.show("start", {name: [each[name] for each in rounds] for name in commands}, [("--help", "import click", 1.5)])


def measure(rounds, lab_folder, folder):
    """This runs inside the lab's network, so that entering it is no part of any figure."""
    table, link = Table(), SlowLink()
    three, seven = (Etcdward(Hosts(lab_folder, count, folder / "work", load_mirror())) for count in (3, 7))
    help_text(table, 7 * rounds)
    beside_peers(table, three, rounds)
    over_slow_link(table, three, link, rounds)
    rolling_change(table, three, rounds)
    create(seven)
    table.show(
        "no-op, 7 hosts", no_ops(seven, 3 * rounds), [(command, "bare SSH", MOST_OF_SSH) for command in COMMANDS]
    )
    over_slow_link(table, seven, link, rounds)
    return table.missed


def main(rounds=ROUNDS):
    # An installed package has its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    load_mirror()
    with tempfile.TemporaryDirectory() as folder, Lab() as lab:
        lab.up(*"abcdefg")
        return subprocess.run([*lab.launcher, sys.executable, __file__, str(rounds), lab.folder, folder]).returncode


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.exit(measure(int(sys.argv[1]), *map(Path, sys.argv[2:])))
    sys.exit(main(*sys.argv[1:]))
