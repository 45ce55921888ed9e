"""The steps that install and remove a watchdog."""

from hashlib import sha256

from etcdward.core.cluster.situation import Situation
from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import Step
from etcdward.features.watchdog import files as render
from etcdward.protocol.site import Entry
from etcdward.protocol.watchdog import Fingerprint, WatchdogFacts


class InstallWatchdog(Step, frozen=True):
    """Holds no settings, since `on_event` may be secret. `repair` says what is wrong with the one that is there."""

    repair: str | None = None
    watching: bool = True

    def describe(self) -> str:
        what = "the watchdog" if self.watching else "the watchdog's process, for scheduled jobs only"
        return f"reinstall {what}: {self.repair}" if self.repair else f"install {what}"

    def predict(self, hosts: PredictedHosts) -> None:
        files = {entry.path: fingerprint(entry) for entry in wanted_files(hosts.s, self.host)}
        enabled = (wanted_init(hosts.s, self.host),)
        found = WatchdogFacts(running=True, code_current=True, runs_as_installed=True, files=files, enabled=enabled)
        hosts.set(self.host, watchdog=found)


class RemoveWatchdog(Step, frozen=True):
    def describe(self) -> str:
        return "remove the watchdog"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, watchdog=None)


def wanted_files(s: Situation, key: str) -> tuple[Entry, ...]:
    return render.files(s.spec, s.hosts[key].member, s.facts[key].machine.platform)


def wanted_init(s: Situation, key: str) -> str:
    return render.init_of(s.hosts[key].member, s.facts[key].machine.platform)


def fingerprint(entry: Entry) -> Fingerprint:
    return Fingerprint(sha256((entry.text or "").encode()).hexdigest(), entry.mode, entry.owner)
