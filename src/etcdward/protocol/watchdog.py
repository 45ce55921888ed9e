"""The watchdog's paths and stored files, and how it looks from outside."""

from typing import Literal, Optional

from etcdward.protocol.limits import Seconds
from etcdward.protocol.site import Site
from etcdward.protocol.values import Struct


class WatchdogPaths:
    def __init__(self, site: Site) -> None:
        self.folder = f"{site.config_dir}/watchdog"
        self.program = f"{self.folder}/watchdog.pyz"
        self.launcher = f"{self.folder}/launch"
        self.receipt = f"{self.folder}/installed.json"
        self.settings = f"{self.folder}/settings.json"
        self.on_event = f"{self.folder}/on-event"
        self.journal = f"{self.folder}/journal.json"
        self.pause = f"{self.folder}/pause.json"
        self.run_prefix = site.run_file("watchdog")
        self.heartbeat = f"{self.run_prefix}.json"
        self.pid_file = f"{self.run_prefix}.pid"
        self.wanted = f"{self.run_prefix}.wanted"
        self.service = f"{site.service}-watchdog"
        self.unit = f"/etc/systemd/system/{self.service}.service"
        self.script = f"/etc/init.d/{self.service}"
        self.monit_check = f"/etc/monit/conf.d/{self.service}"


# When a process of etcd began, and when it ended.
Life = tuple[Seconds, Seconds]


class Fingerprint(Struct, frozen=True):
    """A file known by its SHA-256, since its content may be secret."""

    digest: Optional[str]
    mode: int
    owner: Optional[str]


class JournalEntry(Struct, frozen=True):
    at: Seconds
    event: str
    condition: str
    message: str


class WatchdogFacts(Struct, frozen=True):
    running: bool = False
    # It runs, but its heartbeat is overdue.
    silent: bool = False
    heartbeat_age: Optional[float] = None
    # The installed program is intact, and is this etcdward's.
    code_current: bool = False
    # The process started from the program and settings that are there now.
    runs_as_installed: bool = False
    files: dict[str, Fingerprint] = {}
    # The inits that would start it at boot.
    enabled: tuple[str, ...] = ()
    # What it makes of the member now, and why it does not act.
    condition: Optional[str] = None
    held_back: Optional[str] = None
    paused_until: Optional[float] = None
    paused_by: Optional[str] = None
    restarts: int = 0
    # None unless it is watching.
    lives: Optional[tuple[Life, ...]] = None
    events: tuple[JournalEntry, ...] = ()


class WatchdogSettings(Struct, frozen=True, omit_defaults=True):
    format: Literal[1]
    cluster: str
    # False where the process runs only for the scheduled jobs.
    watching: bool
    hang_seconds: Seconds
    # A Site, with the fields of the etcdward that wrote it. Only the program that was installed with it reads this.
    site: dict[str, object]
    metrics_file: Optional[str] = None
    # The life of the certificates that the host renews, if it does.
    certificate_seconds: Optional[Seconds] = None


class InstalledCode(Struct, frozen=True):
    source: str
    files: tuple[Optional[Fingerprint], ...]


class Receipt(Struct, frozen=True):
    code: InstalledCode
    format: Literal[1] = 1


class JournalFile(Struct, frozen=True):
    acts: tuple[tuple[Seconds, str], ...] = ()
    events: tuple[JournalEntry, ...] = ()
    format: Literal[1] = 1


class PauseFile(Struct, frozen=True):
    until: Seconds
    by: Optional[str] = None
    format: Literal[1] = 1


class Heartbeat(Struct, frozen=True):
    """`at` is by the monotonic clock. `loaded` has the hashes of the program and settings that it started from."""

    pid: int
    at: Seconds
    next_within: Seconds
    condition: Optional[str] = None
    held_back: Optional[str] = None
    lives: Optional[tuple[Life, ...]] = None
    loaded: tuple[Optional[str], ...] = ()
    metrics_file: Optional[str] = None
    format: Literal[1] = 1
