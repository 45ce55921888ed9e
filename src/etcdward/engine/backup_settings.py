"""Giving hosts their backup settings and the encrypted copy of the CA. The passphrase stays on this machine."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from etcdward.engine.agents import Agents
from etcdward.engine.backups import passphrase_of
from etcdward.model.backup import ConfigureBackups
from etcdward.model.observation import Observation
from etcdward.planning.backups import copies_ca
from etcdward.planning.observed import Observed
from etcdward.protocol.backup import SealedHeader

if TYPE_CHECKING:
    from etcdward.engine.authority import Keyring


class BackupStager:
    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self._opens: dict[SealedHeader, bool] = {}
        self._sealed: dict[str, tuple[SealedHeader, str]] = {}

    @cached_property
    def _passphrase(self) -> str:
        return passphrase_of(self._agents) or ""

    def without_stale_copies(self, observation: Observation) -> Observation:
        """A copy of the CA that the passphrase does not open is as good as none."""
        if not copies_ca(self._agents.spec):
            return observation
        # Read even if no host has a copy yet, so that a missing one stops the run before it changes anything.
        passphrase, hosts = self._passphrase, dict(observation.hosts)
        for key, host in observation.hosts.items():
            if host.facts and (header := host.facts.backups.ca_copy) and not self._opened(header, passphrase):
                backups = replace(host.facts.backups, ca_copy=None)
                hosts[key] = replace(host, facts=replace(host.facts, backups=backups))
        return replace(observation, hosts=hosts)

    def _opened(self, header: SealedHeader, passphrase: str) -> bool:
        from etcdward.adapters import ca_copy

        if header not in self._opens:
            state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
            self._opens[header] = ca_copy.opens(header, passphrase, state / "etcdward" / "passphrase-checks")
        return self._opens[header]

    def gather(self, step: ConfigureBackups, s: Observed, keyring: "Keyring") -> None:
        from etcdward.adapters import ca_copy, pki

        if step.seal and step.seal not in self._sealed and s.cluster and (authority := s.cluster.authority):
            key = pki.key_text(keyring.get(s, authority.signer))
            self._sealed[step.seal] = ca_copy.seal(authority, key, step.seal, self._passphrase, s.observation.now)

    def take(self, step: ConfigureBackups, s: Observed) -> None:
        kept = s.facts[step.host].backups.ca_copy if step.keep_ca_copy else None
        header, text = self._sealed[step.seal] if step.seal else (kept, None)
        self._agents.on(step.host).configure_backups(settings=step.settings, ca_copy=header, sealed=text)
