"""Get a verified archive of etcd onto the operator's machine."""

from etcdward.core.releases.archive import Limits
from etcdward.core.releases.cache import default_cache
from etcdward.core.releases.fetch import Release, fetch_release, find_local_release

__all__ = ["Limits", "Release", "default_cache", "fetch_release", "find_local_release"]
