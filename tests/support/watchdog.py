"""Watching a cluster's watchdogs through the files that they keep."""

import json
from pathlib import Path

from tests.support.waiting import wait_until

# The least that the spec allows. A wedged member then gets 6 s.
HANG_SECONDS = 1


def turn_on(cluster, **keys):
    cluster.spec["watchdog"] = {"enabled": True, "hang_seconds": HANG_SECONDS, **keys}
    return cluster


class Watchdog:
    """One member's, on loopback or on a lab host."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self._lab = getattr(cluster, "lab", None)
        own = None if self._lab else cluster.member_folder(name)
        self.folder = Path(cluster.setting(name, "config_dir", "/etc/etcd") if self._lab else own / "etc") / "watchdog"
        self._heartbeat = Path("/run/etcdward" if self._lab else own) / "etcd.watchdog.json"

    def _read(self, path):
        if self._lab:
            return json.loads(self._lab.exec(self.name, "cat", path, expect=(0, 1)).stdout or "{}")
        return json.loads(path.read_text()) if path.exists() else {}

    def heartbeat(self):
        return self._read(self._heartbeat)

    def pid(self):
        return self.heartbeat().get("pid")

    def events(self):
        return [(e["event"], e["condition"]) for e in self._read(self.folder / "journal.json").get("events", [])]

    def restarts(self):
        """Not handovers: with so little patience, a busy test machine's disk may really count as stalled."""
        return [act for _, act in self._read(self.folder / "journal.json").get("acts", []) if act != "hand-over"]

    def await_event(self, event, condition):
        wait_until(lambda: (event, condition) in self.events(), f"the event {event} ({condition})")

    def await_state(self, condition, held_back=None):
        def reached():
            beat = self.heartbeat()
            return (beat.get("condition"), beat.get("held_back")) == (condition, held_back)

        wait_until(reached, f"the watchdog to find {self.name} {condition}, held back by {held_back}")

    def let_watch(self, hangs):
        """Return once it has been looking for that many times `hang_seconds`, by its own clock."""
        until = self.heartbeat()["at"] + hangs * HANG_SECONDS
        wait_until(lambda: self.heartbeat().get("at", 0) > until, "the watchdog's heartbeats")

    def await_new_etcd(self, old):
        """The pid of the process that replaced `old`, once the watchdog is looking at it."""
        new = wait_until(lambda: (pid := self.cluster.pid(self.name)) != old and pid, "a new etcd")
        self.await_state("well")
        return new


def await_write(cluster, member=None):
    def written():
        return not cluster.etcdctl("put", "alive", "yes", "--command-timeout=2s", member=member, expect=None).returncode

    wait_until(written, "a write to succeed")
