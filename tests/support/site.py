"""A member's place on a host, for a test that cares about only a few of its paths."""

from etcdward.protocol.site import Site

_PATHS = "config_dir pki_dir defaults_file launcher record ledger lock replaced probation first_start log pid_file"
_PATHS += " backup_dir link_prefix install_dir data_dir"


def site_fields(folder="/nonexistent", **given):
    """Each path that is not given is named for its field, in `folder`."""
    fields = {name: f"{folder}/{name}" for name in _PATHS.split()}
    fields |= dict.fromkeys(["root", "user", "listen", "require_mount", "home", "log_file"])
    fields |= {"name": "a", "service": "etcd", "address": "127.0.0.1", "ports": [], "supervisors": {}}
    return {**fields, "folder": None if folder == "/nonexistent" else str(folder), **given}


def site_with(**given):
    return Site(**site_fields() | given)
