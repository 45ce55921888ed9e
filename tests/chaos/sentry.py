"""Notices each member's process ending, and judges whether the cluster could spare it at that moment."""

import threading
import time
from contextlib import suppress

from tests.chaos import promises
from tests.chaos.clients import NO_ANSWER


class Sentry:
    def __init__(self, bed):
        self.violation = None
        self._bed = bed
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._victims, self._struck = set(), set()
        self._excused = set()
        self._voters = bed.voters()
        self._at_first = {name: host.etcd() for name, host in bed.hosts.items()}

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def fault_begins(self, victims, takes_them_out):
        """The end of a victim's process is the fault's doing from now on."""
        self._learn_voters(self._victims)
        self._victims = self._victims | victims
        self._struck = self._struck | victims if takes_them_out else self._struck

    def fault_ends(self, victims):
        self._struck = self._struck - victims

    def excuse(self, name):
        """The step that stops this member was chosen before etcdward could know of the fault."""
        self._excused.add(name)

    def has_yet_to_restart(self, name):
        return self._bed.hosts[name].etcd() in (None, self._at_first[name])

    def _learn_voters(self, avoid=()):
        with suppress(*NO_ANSWER):
            self._voters = self._bed.voters(avoid)

    def _watch(self):
        hosts, known, searched = self._bed.hosts, {}, 0
        while not self._stop.wait(0.05):
            for name in [name for name, etcd in known.items() if not etcd.alive]:
                del known[name]
                if name not in self._victims:
                    self._judge(name)
            if time.monotonic() - searched > 1:
                known |= {name: etcd for name, host in hosts.items() if name not in known and (etcd := host.etcd())}
                searched = time.monotonic()

    def _judge(self, name):
        struck, excused = self._struck, name in self._excused
        self._excused.discard(name)
        running = [other for other, host in self._bed.hosts.items() if host.etcd()]
        before = self._voters
        self._learn_voters(avoid=(name, *struck))
        if name not in before | self._voters:
            return
        if excused:
            running, struck = [*running, *self._victims], ()
        try:
            promises.quorum_is_kept(name, self._voters, running, struck)
        except promises.Violation as violation:
            self.violation = self.violation or violation
