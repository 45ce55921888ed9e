"""Where a member's files live on its host."""

from functools import lru_cache

from etcdward.protocol.certificates import CertificateFile, LeafRole
from etcdward.protocol.site import Layout
from etcdward.spec.model import Member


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


def leaf_files(member: Member) -> dict[LeafRole, CertificateFile]:
    """Where the member reads each of its certificates."""
    return layout_of(member).leaf_files(member.certificate_files)
