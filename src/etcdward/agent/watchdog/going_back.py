"""Putting a member back on its earlier settings, when it keeps exiting while the new ones are on probation."""

from __future__ import annotations

import re
import time

from etcdward.agent import supervisors
from etcdward.agent.etcd import data
from etcdward.agent.failure import Failure
from etcdward.agent.member import exits, lifecycle, logs, probation
from etcdward.agent.watchdog import policy
from etcdward.agent.watchdog.sensing import Sensor
from etcdward.protocol.site import LEAST_FREE_BYTES, Site
from etcdward.protocol.stored import ProbationFile

# A start logs about a hundred lines, and a crash loop may have made several since the last look.
_LINES = 2000
# In etcd's words, and in systemd's.
_TOLD_TO_STOP = r"received signal; shutting down|^Stopping "


class Probation:
    """The count of exits is kept in memory, so a boot is no exit, and it begins anew at each start on purpose."""

    def __init__(self, site: Site, sensor: Sensor) -> None:
        self._site, self._sensor = site, sensor
        self._launched: float | None = None
        self._position: str | None = None
        self._counted_until = 0.0
        self._tally = policy.Tally()

    def has_failed(self) -> bool:
        """True only just after an exit, so that going back costs the cluster nothing more."""
        site, sensor, found = self._site, self._sensor, self._in_force()
        if found is None or sensor.supervisor is None:
            return False
        if self._launched != (launched := exits.launched_at(site)):
            self._launched, self._counted_until, self._tally = launched, 0, policy.Tally()
            self._position = logs.read(site, None, None, 0)[1]
        ends = [end for start, end in sensor.lives if start >= launched and end > self._counted_until]
        if sensor.process and not ends:
            return False
        self._counted_until = max([self._counted_until, *ends])
        lines, self._position = logs.read(site, None, self._position, _LINES)
        told = exits.read(lines, even_if_it_ran_since=True)
        full = data.tightest_volume(site).free < LEAST_FREE_BYTES
        stopped = any(re.search(_TOLD_TO_STOP, line) for line in lines)
        self._tally = policy.tally(self._tally, len(ends), told.last_words, bool(told.cause or full), stopped)
        # One that is marked already was cut short, by a boot for instance.
        return bool(found.went_back) or policy.keeps_failing(self._tally)

    def _in_force(self) -> ProbationFile | None:
        found = probation.read(self._site)
        lasts = found and (found.went_back or time.time() < found.until)
        return found if found and lasts and probation.is_in_force(self._site, found) else None

    def go_back(self) -> bool:
        """With the host's lock held. False if a command has seen to the member meanwhile."""
        site, found, supervisor = self._site, self._in_force(), self._sensor.supervisor
        if not (found and supervisor and supervisor.wanted(site) and self._launched == exits.launched_at(site)):
            return False
        probation.require_fallback(site, found)
        probation.note_going_back(site, found, self._tally.last_words)
        try:
            lifecycle.start(site, found.start, restart=True)
        except (Failure, OSError):
            # It must not be left stopped, whichever settings it has now.
            next(iter(supervisors.installed(site).values()), supervisor).start(site)
            raise
        return True
