"""A member's place on its host, in the form that the agent takes."""

from functools import lru_cache

from msgspec import structs

from etcdward.core.service.service import supervisor_paths
from etcdward.protocol.site import Site
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member


@lru_cache(maxsize=256)
def site_of(member: Member) -> Site:
    outputs = dict(member.flags).get("log-outputs", "").split(",")
    return Site(
        **structs.asdict(layout_of(member)),
        name=member.name,
        service=member.service,
        address=member.address,
        listen=member.listen,
        ports=member.ports,
        data_dir=member.data_dir,
        require_mount=member.require_mount,
        wal_dir=member.wal_dir,
        require_wal_mount=member.require_wal_mount,
        certificate_files=member.certificate_files,
        ca_files=member.ca_files,
        home=member.home,
        folder=member.folder,
        log_file=next((path for path in outputs if path.startswith("/") and not path.startswith("/dev/")), None),
        supervisors=dict(supervisor_paths(member)),
        other_backup_dir=member.backup_dir and f"{member.backup_dir}/{member.service}-{member.name}",
    )
