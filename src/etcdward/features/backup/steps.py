"""The steps that schedule backups and take one before a change."""

from msgspec.structs import replace

from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import Step
from etcdward.core.times import span
from etcdward.protocol.backup import BackupSettings, SealedHeader
from etcdward.protocol.site import Entry


class ConfigureBackups(Step, frozen=True):
    """`settings` is None to have the host do nothing by itself. `seal` is the digest of a CA to stage a copy of."""

    settings: BackupSettings | None
    seal: str | None = None
    keep_ca_copy: bool = False

    def describe(self) -> str:
        settings = self.settings
        if settings is None or not settings.scheduled:
            what = "take no scheduled backups"
        else:
            tiers = ", ".join(f"{count} {period}" for period, count in settings.keep_tiers)
            kept = f"them for {span(settings.keep_seconds)}" if settings.keep_seconds else tiers or settings.keep
            what = f"back up every {span(settings.every)} and keep {kept}"
            what += ", record every change" * settings.continuous + ", encrypt with age" * bool(settings.encrypt_to)
            what += f", with copies at {settings.to}" if settings.to else ""
        if settings and settings.defrag:
            what += f"; defragment when {settings.defrag.threshold}% of the database is free"
        return f"{what}; stage an encrypted copy of the CA" if self.seal else what

    def predict(self, hosts: PredictedHosts) -> None:
        found = hosts.facts[self.host].backups
        ca_copy = SealedHeader("", self.seal, "", "") if self.seal else found.ca_copy if self.keep_ca_copy else None
        hosts.set(self.host, backups=replace(found, settings=self.settings, ca_copy=ca_copy))


class SaveSnapshot(Step, frozen=True):
    label: str

    def describe(self) -> str:
        return "save and verify a snapshot"

    def predict(self, hosts: PredictedHosts) -> None:
        """No decision depends on the snapshots that a host has."""


class MoveBackups(Step, frozen=True):
    link: Entry

    def describe(self) -> str:
        return f"keep the backups in {self.link.text}, move any there, and link {self.link.path} to it"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.write(self.host, self.link)
