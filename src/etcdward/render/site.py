"""A member's place on its host, in the form that the agent takes."""

from functools import lru_cache
from typing import Any

from msgspec import structs

from etcdward.model.layout import layout_of
from etcdward.model.spec import Member
from etcdward.render.host import PROGRAMS
from etcdward.render.service import supervisor_paths


@lru_cache(maxsize=256)
def site_of(member: Member) -> dict[str, Any]:
    layout, outputs = layout_of(member), dict(member.flags).get("log-outputs", "").split(",")
    return {
        **structs.asdict(layout),
        "name": member.name,
        "service": member.service,
        "address": member.address,
        "listen": member.listen,
        "ports": member.ports,
        "data_dir": member.data_dir,
        "require_mount": member.require_mount,
        "home": member.home,
        "log_file": next((path for path in outputs if path.startswith("/") and not path.startswith("/dev/")), None),
        "folder": member.folder,
        "admin_leaf": layout.leaf("admin"),
        "admin_password": layout.admin_password,
        "links": [layout.link_prefix + program for program in PROGRAMS],
        "supervisors": supervisor_paths(member),
    }
