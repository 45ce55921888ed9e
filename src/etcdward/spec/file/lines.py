"""A spec as one setting on each line, which is TOML too. In that form it can be stored, compared and shown.

Comments are dropped, and so are the settings in which people put secrets.
"""

import re
from collections.abc import Iterator, Mapping

from etcdward.spec.file.template import key_text, setting

_PRIVATE = re.compile(r"watchdog\.on_event|backup\.environment\..+|(ssh|tls|backup|auth\.users)\..*\.command")
# A URL that has a login or a query.
_PRIVATE_SOURCE = re.compile(r"://.*[@?]")


def _settings(table: Mapping[str, object], above: str) -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from _settings(value, f"{above}{key_text(name)}.")
        else:
            yield above + key_text(name), above + setting(name, value)


def lines_of(document: Mapping[str, object]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The public lines, which name each setting that they leave out; and the private ones."""
    public, private = [], []
    for key, line in _settings(document, ""):
        if _PRIVATE.fullmatch(key) or (key == "etcd.source" and _PRIVATE_SOURCE.search(line)):
            private.append(line)
            line = f"# {key} is left out, since it may hold a secret"
        public.append(line)
    return tuple(public), tuple(private)
