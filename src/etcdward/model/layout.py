"""Where a member's files live on its host."""

from functools import lru_cache
from typing import Literal

from msgspec import Struct

from etcdward.model.certificate import LeafRole
from etcdward.model.spec import Member
from etcdward.model.version import Version


class Entry(Struct, frozen=True, cache_hash=True):
    """A file, folder or link as it should be. `text` is a file's content or a link's target; None leaves it alone."""

    path: str
    kind: Literal["file", "folder", "link"]
    mode: int = 0o644
    owner: str | None = None
    group: str | None = None
    text: str | None = None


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
    root: str | None
    user: str | None

    def release_dir(self, version: Version, arch: str) -> str:
        return f"{self.install_dir}/{version.release_name(arch)}"

    def leaf(self, role: LeafRole) -> str:
        """A certificate shares a file with its key, so that one rename replaces both."""
        return f"{self.pki_dir}/{role}.pem"

    def ca_key(self, fingerprint: str) -> str:
        return f"{self.pki_dir}/ca-{fingerprint[:16]}.key"

    @property
    def admin_password(self) -> str:
        return f"{self.config_dir}/admin-password"


@lru_cache(maxsize=256)
def layout_of(member: Member) -> Layout:
    service, folder = member.service, member.folder
    config_dir = member.config_dir or (f"{folder}/etc" if folder else f"/etc/{service}")
    run_prefix = f"{folder}/etcd" if folder else f"/run/etcdward/{service}"
    system_links = "/usr/local/bin/" if service == "etcd" else f"/usr/local/bin/{service}-"
    return Layout(
        config_dir=config_dir,
        pki_dir=f"{config_dir}/pki",
        defaults_file=f"{config_dir}/default" if folder else f"/etc/default/{service}",
        launcher=f"{config_dir}/launch",
        record=f"{config_dir}/record.json",
        ledger=f"{config_dir}/ledger.json",
        lock=f"{run_prefix}.lock",
        replaced=f"{config_dir}/replaced.json",
        probation=f"{config_dir}/probation.json",
        first_start=f"{run_prefix}.first-start",
        log=f"{folder}/etcd.log" if folder else f"/var/log/{service}.log",
        pid_file=f"{folder}/etcd.pid" if folder else f"/var/run/{service}.pid",
        backup_dir=f"{folder}/backups" if folder else f"/var/backups/{service}",
        link_prefix=f"{folder}/bin/" if folder else system_links,
        install_dir=member.install_dir,
        root=None if folder else "root",
        user=None if folder else member.user,
    )
