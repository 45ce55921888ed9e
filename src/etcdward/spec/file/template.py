"""The commented spec that `init` and `demo` write."""

from collections.abc import Mapping, Sequence

from etcdward.protocol.version import Version
from etcdward.spec.file.form import FORMAT


def spec_text(
    name: str,
    version: Version | str,
    source: str,
    members: Sequence[Mapping[str, object]],
    *,
    supervisor: str,
    folder: str | None = None,
    ssh_user: str | None = None,
    ssh_config: str | None = None,
) -> str:
    """Each of `members` has a `name` and member keys. Values are quoted but not checked: `load_spec` does that."""
    lines = [
        "# An etcd cluster. After an edit, `etcdward plan` shows what would change and `etcdward apply` does it.",
        "# Relative paths start at this file's folder.",
        f"format = {FORMAT}",
        setting("name", name),
        "",
        "[etcd]",
        setting("version", str(version)),
        '# "upstream", "apt", "path", a mirror (a folder or URL that holds vX.Y.Z/), or one .tar.gz archive.',
        setting("source", source),
        "# Any etcd flag that etcdward does not own.",
        "# flags = { snapshot-count = 10000 }",
        "",
        "[ssh]",
        "# Your own OpenSSH configuration applies. The user is root, or anyone who may use sudo.",
        '# user = "admin"' if ssh_user is None else setting("user", ssh_user),
        '# config = "ssh_config"' if ssh_config is None else setting("config", ssh_config),
        "",
        "[tls]",
        '# "auto" issues and renews certificates; "external" uses your own; "off" is plaintext.',
        'mode = "auto"',
        "# Of the members' certificates, which the hosts renew by themselves; and of the one that `env` writes.",
        'lifetime = "90d"',
        'operator_lifetime = "12h"',
        "",
        "[backup]",
        "# Hourly snapshots and every change between them, on the hosts. To copy them elsewhere, set `to`.",
        "continuous = true",
        "compress = true",
        '# to = "remote:bucket/etcd"',
        "",
        "# Any member key, for all members.",
        "[defaults]",
        setting("supervisor", supervisor),
        *([] if folder is None else [setting("folder", folder)]),
        *([] if supervisor == "process" else ['# data_dir = "/var/lib/etcd"']),
        "",
        "# Three members stand one failure, and five stand two.",
    ]
    for member in members:
        lines.append(f"[members.{key_text(str(member['name']))}]")
        lines += [setting(key, value) for key, value in member.items() if key != "name" and value is not None]
        lines.append("")
    return "\n".join(lines)


def setting(key: str, value: object) -> str:
    return f"{key_text(key)} = {_value(value)}"


def key_text(name: str) -> str:
    return name if name.isascii() and name.replace("-", "").replace("_", "").isalnum() else _value(name)


def _value(value: object) -> str:
    if isinstance(value, int | float):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, Mapping):
        return f"{{ {', '.join(setting(key, item) for key, item in value.items())} }}"
    text = str(value).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in text) + '"'
