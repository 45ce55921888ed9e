"""One simulated machine: its files, its data, and a supervisor that knows only what the files say."""

import copy
import json
import re
import shlex
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct

from etcdward.agent.member import exits
from etcdward.agent.watchdog import policy
from etcdward.protocol.backup import BackupState
from etcdward.protocol.site import DER
from tests.simulation import tls

SETTINGS = "/etc/default/etcd"
LAUNCHER = "/etc/etcd/launch"
UNIT = "/etc/systemd/system/etcd.service"
FIRST_START = "/run/etcdward/etcd.first-start"
RECORD = "/etc/etcd/record.json"
LEDGER = "/etc/etcd/ledger.json"
REPLACED = "/etc/etcd/replaced.json"
PROBATION = "/etc/etcd/probation.json"
PKI = "/etc/etcd/pki"
DATA_DIR = "/var/lib/etcd"
_FILE_FLAGS = ("cert-file", "trusted-ca-file", "peer-cert-file", "peer-trusted-ca-file")


class Peer(Struct, frozen=True):
    id: str
    url: str
    name: str = ""
    learner: bool = False
    started: bool = False


class Log(Struct, frozen=True):
    """A position in the raft log, with all that the entries up to it add up to."""

    cluster_id: str
    members: tuple[Peer, ...]
    term: int = 0
    index: int = 0
    # One bit for each of the client's writes.
    writes: int = 0
    barred: frozenset[str] = frozenset()
    alarms: tuple[tuple[str, str], ...] = ()
    line: tuple[int, int] | None = None
    downgrading: bool = False

    def peer(self, member_id):
        for peer in self.members:
            if peer.id == member_id:
                return peer
        return None

    @property
    def voters(self):
        return [peer.id for peer in self.members if not peer.learner]


class Data(Struct):
    id: str
    log: Log
    corrupt: bool = False
    size: int = 1 << 20
    # etcd cannot start on it.
    damaged: bool = False
    # It has lost entries that the leader of this term had seen it hold.
    forgot_in: int | None = None
    # The earliest line that wrote to its log since its last raft snapshot. Two lines later, etcd cannot read that.
    oldest_writer: tuple[int, int] | None = None


class Command(Struct, frozen=True):
    argv: tuple[str, ...]
    flags: dict[str, str]
    release: str
    version: tuple[int, int, int]


class OldService(Struct, frozen=True):
    """Another tool's unit, under the name that ours will have."""

    command: Command
    in_place: bool = True
    noted: bool = False


class Server(Struct, eq=False):
    """An etcd process. It reads its CAs once, and its own certificates at every handshake."""

    command: Command
    pid: int
    loaded_at: float
    client_trust: str | None
    peer_trust: str | None
    loaded: bool = False
    frozen: bool = False
    # The name of the host whose member it follows, and when it will have caught up with that one.
    leader: str | None = None
    synced_at: float = 0
    peers: tuple[str, ...] = ()


@lru_cache(maxsize=256)
def read_settings(text, extra=""):
    variables = dict(word.split("=", 1) for word in shlex.split(text.replace("\\\n", ""), comments=True) if "=" in word)
    argv = (variables["DAEMON"], *shlex.split(variables["DAEMON_ARGS"]), *extra.splitlines())
    release = argv[0].split("/")[-2]
    version = tuple(map(int, re.findall(r"\d+", release)[:3]))
    return Command(argv, dict(arg[2:].split("=", 1) for arg in argv[1:]), release, version)


def _shown(path, text):
    if path.endswith("jwt.key"):
        return sha256(text.encode()).hexdigest()[:16]
    return tls.public_part(text) if path.endswith((".pem", ".crt")) else text if path.endswith(DER) else None


class Host:
    def __init__(self, name, address):
        self.name, self.addresses = name, (address,)
        self.server = None
        # When the supervisor will next start etcd, and when the machine will be back; None for no such plan.
        self.start_at = self.boot_at = None
        self.powered, self.partitioned, self.failures = True, False, 0
        self.links, self.lock, self.lock_lingers = [], None, 0.0
        # The link whose agent wrote the flags of a first start. They count only while it lives.
        self.first_starter = None
        self.broken_versions, self.v2_keys, self.short_of_memory = (), False, False
        self.free, self.read_only, self.probe_fails = 1 << 40, False, False
        # Ports that a firewall closes to other hosts; whether another program has ours; what kills etcd, and when.
        self.closed, self.port_taken, self.killed_after = (), False, None
        self.taken_peer_port = None
        # An address that is not the member's, from which its connections come.
        self.floating = None
        # Releases that start well and die later; how far its clock is ahead; whether a watchdog minds its probation.
        self.dying_versions, self.skew, self.watched, self.tally = (), 0, False, policy.Tally()
        # Each certificate that it is given turns out to be one that etcd will not take.
        self.spoils_certificates = False
        self.reinstall()

    def reinstall(self):
        # `shown` is `files` as the agent reports it, without secrets.
        self.files, self.shown, self.releases = {}, {}, {}
        self.data, self.aside, self.ledger = None, (), None
        # Beside the data: a procedure's token with what was staged for it, and the log of a copy that was read.
        self.staged = self.reading = None
        # The data folder holds something that is no member's data, such as a database without a log.
        self.debris = False
        self.has_account = self.enabled = False
        self.old = self.watchdog_files = None
        self.backups = BackupState()
        # The command of another tool's unit that has come back over ours.
        self.returned = None
        # The command of the unit that `leave` writes.
        self.plain = None
        self.last_words, self.exits, self.ledger_damaged = "", (), False

    @property
    def source(self):
        return self.floating or self.addresses[0]

    def take_disk_of(self, other):
        """As when a snapshot of a machine is put back, or is booted as another."""
        self.stop()
        for name in ("files", "shown", "releases", "data", "aside", "ledger", "has_account", "enabled", "returned"):
            setattr(self, name, copy.copy(getattr(other, name)))

    def copy(self):
        twin = copy.copy(self)
        for name in ("files", "shown", "releases", "data", "server", "links"):
            setattr(twin, name, copy.copy(getattr(self, name)))
        return twin

    def write(self, path, text, kind="file", mode=0o644, owner="root", group="root"):
        text = self.files[path] = self.files.get(path) if text is None else text
        if path == UNIT and LAUNCHER in (text or ""):
            self.plain = None
        if kind == "file" and path not in (SETTINGS, LAUNCHER, UNIT):
            text = _shown(path, text) if text else None
        self.shown[path] = {"kind": kind, "mode": mode, "owner": owner, "group": group, "text": text}

    def remove(self, *paths):
        for path in paths:
            self.files.pop(path, None)
            self.shown.pop(path, None)

    def missing_for_start(self):
        """The first thing that the service needs and the host lacks."""
        if self.returned or self.plain or (self.old and self.old.in_place):
            return None
        for path in (UNIT, LAUNCHER, SETTINGS):
            if not self.files.get(path):
                return path
        command = read_settings(self.files[SETTINGS])
        if command.release not in self.releases:
            return command.release
        for flag in _FILE_FLAGS:
            if flag in command.flags and not self.files.get(command.flags[flag]):
                return f"its {flag}"
        return None if self.has_account else "its user"

    def launch(self, now, pid, load_seconds):
        self.start_at = None
        if missing := self.missing_for_start():
            return self.exit(now, f"{missing} is missing")
        if self.data is None and not (FIRST_START in self.files and self.lock and self.lock is self.first_starter):
            return self.exit(now, "refusing to start etcd: no data")
        if self.returned or self.plain:
            command = self.returned or self.plain
        elif REPLACED in self.files:
            return self.exit(now, "refusing to start etcd: replaced", failed=False)
        elif self.old and self.old.in_place:
            command = self.old.command
        else:
            command = read_settings(self.files[SETTINGS], "" if self.data else self.files[FIRST_START])
        trust = (self.files.get(command.flags.get(flag)) for flag in ("trusted-ca-file", "peer-trusted-ca-file"))
        self.server = Server(command, pid, now + load_seconds, *trust)
        return None

    def exit(self, now, last_words, failed=True):
        """The supervisor restarts only after a failure. Its pause grows, which keeps crash loops cheap to simulate."""
        self.server, self.last_words, self.exits = None, last_words, (*self.exits[-5:], now)
        self.start_at = now + min(0.5 * 2**self.failures, 16) if failed else None
        self.failures = min(self.failures + 1, 8)
        if self.watched and PROBATION in self.files:
            self._mind_probation(now, last_words)

    def _mind_probation(self, now, last_words):
        """As the watchdog does, by its own rule and from the file alone."""
        found, told = json.loads(self.files[PROBATION]), exits.read([f"panic: {last_words}"] if last_words else [])
        if now + self.skew >= found["until"] or any(self.files[path] != text for path, text in found["tried"].items()):
            return
        self.tally = policy.tally(self.tally, 1, told.last_words, bool(told.cause), told_to_stop=False)
        if policy.keeps_failing(self.tally) and not self.lock:
            went_back = {"at": now, "last_words": self.tally.last_words}
            self.write(PROBATION, json.dumps({**found, "went_back": went_back}), mode=0o600)
            for entry in found["start"]["entries"]:
                self.write(**entry)
            self.stop()
            self.start_at = now + 0.5

    def stop(self):
        self.server, self.start_at, self.failures, self.exits, self.last_words = None, None, 0, (), ""
        self.tally = policy.Tally()

    def power_off(self, boot_at):
        self.stop()
        self.remove(FIRST_START)
        self.powered, self.boot_at, self.lock_lingers = False, boot_at, 0.0
        for link in list(self.links):
            link.close()

    def boot(self, now):
        self.powered, self.boot_at = True, None
        self.start_at = now if self.enabled else None

    def set_aside(self):
        data, self.data, self.debris = self.data, None, False
        self.remove(REPLACED, PROBATION)
        self.aside += (data,) if data else ()
        return data and f"{DATA_DIR}/member.set-aside-{len(self.aside)}"
