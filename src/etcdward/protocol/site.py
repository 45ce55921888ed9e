"""A member's place on its host: the paths of its files, and the names that both sides must agree on."""

from typing import Literal, Optional

from etcdward.protocol.certificates import USUAL_ROLES, CertificateFile, LeafRole
from etcdward.protocol.values import Struct
from etcdward.protocol.version import Version

ADMIN_USER = "etcdward"
# Only certificates with the common name of the role "peer" open the peer port.
COMMON_NAMES: dict[LeafRole, str] = {"server": "etcdward-server", "peer": "etcdward-peer", "admin": ADMIN_USER}
PROGRAMS = ("etcd", "etcdctl", "etcdutl")
# Every service file of ours has this, and no other tool's does.
MANAGED = "# Managed by etcdward."
# etcd keeps its next log file ready, and needs room for another as soon as it begins on that one.
LEAST_FREE_BYTES = 128_000_000
# The names of the CAs' files. The folder may hold the user's own too, with names such as ca-key.pem.
CA_FILE = r"ca-(?P<fingerprint>[0-9a-f]{16})\.key|trust-[0-9a-f]{16}\.crt|revoked-[0-9a-f]{16}\.der"
# Such a file is binary, and its `text` is in base64.
DER = ".der"


class Entry(Struct, frozen=True, cache_hash=True):
    """A file, folder or link as it should be. `text` is a file's content or a link's target; None leaves it alone."""

    path: str
    kind: Literal["file", "folder", "link"]
    mode: int = 0o644
    owner: Optional[str] = None
    group: Optional[str] = None
    text: Optional[str] = None


class Layout(Struct, frozen=True):
    config_dir: str
    pki_dir: str
    defaults_file: str
    launcher: str
    record: str
    # Where the member's data is, and under which ID. The agent alone writes it.
    ledger: str
    lock: str
    # Exists while the data is of a cluster that a restore or recovery replaced, and keeps the member from starting.
    replaced: str
    # The earlier settings, while new ones are on probation.
    probation: str
    # Exists only during a member's first start, and holds the flags that let it start empty.
    first_start: str
    log: str
    pid_file: str
    backup_dir: str
    link_prefix: str
    install_dir: str
    # Both are None where everything belongs to whoever runs etcdward.
    root: Optional[str]
    user: Optional[str]

    def release_dir(self, version: Version, arch: str) -> str:
        return f"{self.install_dir}/{version.release_name(arch)}"

    def leaf(self, role: LeafRole) -> str:
        """A certificate shares a file with its key, so that one rename replaces both."""
        return f"{self.pki_dir}/{role}.pem"

    def leaf_files(self, others: tuple[CertificateFile, ...]) -> dict[LeafRole, CertificateFile]:
        """By role: `others`, and our own file for each usual role that they leave out."""
        own = (CertificateFile(role, self.leaf(role), self.leaf(role)) for role in USUAL_ROLES)
        return {each.role: each for each in (*own, *others)}

    @property
    def token_key(self) -> str:
        return f"{self.pki_dir}/jwt.key"

    def ca_key(self, fingerprint: str) -> str:
        return f"{self.pki_dir}/ca-{fingerprint[:16]}.key"

    @property
    def admin_password(self) -> str:
        return f"{self.config_dir}/admin-password"

    @property
    def admin_leaf(self) -> str:
        return self.leaf("admin")

    @property
    def links(self) -> list[str]:
        return [self.link_prefix + program for program in PROGRAMS]

    @property
    def takeover_note(self) -> str:
        return f"{self.config_dir}/takeover.json"

    def run_file(self, ending: str) -> str:
        """Beside the lock, which is in memory on a real host: it works when the disks do not, and a boot removes it."""
        return f"{self.lock.removesuffix('.lock')}.{ending}"

    @property
    def moved_backup_dir(self) -> str:
        """Exists while the backups that have been copied to another folder are being deleted here."""
        return f"{self.backup_dir}.moved"

    @property
    def issued(self) -> str:
        return f"{self.config_dir}/issued.json"

    @property
    def reservation(self) -> str:
        return f"{self.config_dir}/reservation.json"

    @property
    def maintenance(self) -> str:
        return f"{self.config_dir}/maintenance.json"

    @property
    def history(self) -> str:
        return f"{self.config_dir}/history.json"

    @property
    def notes(self) -> list[str]:
        """What etcdward knows of the member. The record, which says that the rest is ours, comes last."""
        own = [self.issued, self.reservation, self.maintenance, self.history, self.takeover_note, self.probation]
        return [*own, self.run_file("reserved"), self.run_file("notes.lock"), self.replaced, self.ledger, self.record]


class Site(Layout, frozen=True):
    """All that the agent knows of its member without being told in a request."""

    name: str
    service: str
    address: str
    listen: Optional[str]
    ports: tuple[int, ...]
    # Where the spec wants the data. The ledger says where it is.
    data_dir: str
    require_mount: Optional[str]
    home: Optional[str]
    folder: Optional[str]
    # The file that etcd is told to log to, if any.
    log_file: Optional[str]
    # Each supervisor that could hold the member, with the files that are its alone.
    supervisors: dict[str, tuple[str, ...]]
    # Of the agent's own source.
    agent_digest: str = ""
    # Where the spec wants the backups, if not in `backup_dir`. That is then a link to it.
    other_backup_dir: Optional[str] = None
    wal_dir: Optional[str] = None
    require_wal_mount: Optional[str] = None
    certificate_files: tuple[CertificateFile, ...] = ()
    ca_files: tuple[str, ...] = ()


class Service(Struct, frozen=True):
    """One way to run the member: a supervisor and its files."""

    supervisor: str
    entries: tuple[Entry, ...]
    data_folder: Entry
    require_mount: Optional[str]
    wal_folder: Optional[Entry] = None
    require_wal_mount: Optional[str] = None
