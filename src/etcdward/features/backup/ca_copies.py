"""The hosts' encrypted copies of the CA. The passphrase stays on this machine."""

from functools import cache

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.folders import state_folder
from etcdward.core.hosts.agents import Agents
from etcdward.features.backup import sealing as ca_copy
from etcdward.features.backup.catalog import passphrase_of
from etcdward.protocol.backup import SealedHeader


class CaCopies:
    def __init__(self, agents: Agents) -> None:
        # Read even if no host has a copy yet, so that a missing one stops the run before it changes anything.
        self.passphrase = passphrase_of(agents) or ""
        self.sealed: dict[str, tuple[SealedHeader, str]] = {}
        self._opens = cache(lambda header: ca_copy.opens(header, self.passphrase, state_folder() / "passphrase-checks"))

    def amend(self, s: Situation) -> Situation:
        """A copy that the passphrase does not open is as good as none."""
        hosts = dict(s.hosts)
        for key, facts in s.facts.items():
            if facts.backups.ca_copy and not self._opens(facts.backups.ca_copy):
                hosts[key] = replace(hosts[key], facts=replace(facts, backups=replace(facts.backups, ca_copy=None)))
        return s.amended(replace(s.observation, hosts=hosts))
