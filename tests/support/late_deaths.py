"""Changes that start well, and make etcd exit some time later."""

import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

# With a negative pause between batches, this release panics at each compaction. Later ones do not.
PANICKING_RELEASE = "3.5.16"


def panicking_flags(after_seconds):
    return {"experimental-compaction-sleep-interval": "-10ms", "auto-compaction-retention": f"{after_seconds}s"}


def command_of(cluster, name):
    """The command line of the member's etcd, from its host's /proc. Empty if none runs."""
    pid, lab = cluster.pid(name), getattr(cluster, "lab", None)
    if pid is None:
        return ""
    if lab:
        return lab.exec(name, "cat", f"/proc/{pid}/cmdline", expect=(0, 1)).stdout
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


@contextmanager
def dying(cluster, sign, seconds):
    """Kill each etcd whose command line holds `sign`, that long after it was first seen. Yields the times of death."""
    deaths, ended = [], threading.Event()

    def watch(name):
        seen = {}
        while not ended.wait(0.2):
            pid = cluster.pid(name)
            if (
                pid
                and sign in command_of(cluster, name)
                and time.monotonic() - seen.setdefault(pid, time.monotonic()) > seconds
            ):
                try:
                    cluster.kill(name, signal.SIGKILL)
                except AssertionError:
                    continue  # It was stopped just then.
                deaths.append(time.monotonic())

    threads = [threading.Thread(target=watch, args=(name,)) for name in cluster.members]
    for thread in threads:
        thread.start()
    try:
        yield deaths
    finally:
        ended.set()
        for thread in threads:
            thread.join()
