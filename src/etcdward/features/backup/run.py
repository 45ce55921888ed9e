"""Scheduling backups, and taking one before a change."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.reports import Event
from etcdward.core.runner import Runner
from etcdward.core.service.site import site_of
from etcdward.core.step import Step
from etcdward.core.x509 import pki
from etcdward.features.backup import commands as backup_commands
from etcdward.features.backup import sealing as ca_copy
from etcdward.features.backup.ca_copies import CaCopies
from etcdward.features.backup.steps import ConfigureBackups, MoveBackups, SaveSnapshot
from etcdward.features.tls.keyring import Keyring


def prepare(step: Step, s: Situation, runner: Runner) -> None:
    if isinstance(step, ConfigureBackups) and step.seal and s.cluster and (authority := s.cluster.authority):
        copies = runner.shared(CaCopies)
        if step.seal not in copies.sealed:
            key = pki.key_text(runner.shared(Keyring).get(s, authority.signer))
            copies.sealed[step.seal] = ca_copy.seal(authority, key, step.seal, copies.passphrase, s.observation.now)


def take(step: Step, s: Situation, runner: Runner) -> None:
    key = step.host
    match step:
        case ConfigureBackups():
            kept = s.facts[key].backups.ca_copy if step.keep_ca_copy else None
            header, text = runner.shared(CaCopies).sealed[step.seal] if step.seal else (kept, None)
            runner.agents.on(key).configure_backups(step.settings, header, text)
        case MoveBackups():
            runner.agents.on(key, BULK_SECONDS).move_backups()
        case SaveSnapshot():
            # The host's own schedule copies it to the destination, which may be down without holding up the change.
            manifest = backup_commands.take(runner.agents, s, key, f"before-{step.label}", runner.emit)
            site = site_of(s.hosts[key].member)
            folder = site.backup_dir if site.backup_dir in s.facts[key].files else site.other_backup_dir
            path = f"{folder or site.backup_dir}/{manifest.file}"
            runner.emit(Event("note", f"the checksum is correct, and the snapshot is in {path}", key))
        case _:
            raise NotImplementedError(step)
