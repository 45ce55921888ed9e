"""A path or URL that files are read from. Its credentials are used, and never shown."""

import posixpath
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from etcdward.errors import RefusedError

_ALREADY_ESCAPED = "%/:=&?+,;!$'()*[]"


class Location(Struct, frozen=True):
    # Scheme, host and port; empty for a file on this machine.
    server: str
    path: str
    # A signed URL keeps its secret in the query.
    query: str = ""
    login: str = ""

    @classmethod
    def parse(cls, text: str) -> "Location":
        if text.startswith("/") or "://" not in text:
            return cls("", text)
        try:
            url = urlsplit(text.strip())
            if url.scheme == "file":
                return cls("", unquote(url.path))
            # An @ past the host means that a password with / ? or # in it was cut short, and would be shown.
            sound = url.hostname and url.port != 0 and "@" not in url.path + url.query + url.fragment
        except ValueError:
            sound = False
        if not sound or url.scheme not in ("http", "https"):
            raise RefusedError(
                "etcd.source is not a URL that etcdward can read (not shown, as it may hold a password)",
                "Write https://[USER:PASSWORD@]HOST[:PORT]/PATH. In a password, write / ? # as %2F %3F %23; "
                "in a path, write @ as %40.",
            )
        login = f"{unquote(url.username or '')}:{unquote(url.password or '')}" if "@" in url.netloc else ""
        path, query = (quote(part, safe=_ALREADY_ESCAPED) for part in (url.path, url.query))
        return cls(f"{url.scheme}://{url.netloc.rpartition('@')[2]}", path or "/", query, login)

    @property
    def name(self) -> str:
        name = posixpath.basename(self.path)
        return unquote(name) if self.server else name

    @property
    def url(self) -> str:
        return f"{self}?{self.query}" if self.query else str(self)

    @property
    def is_at_hand(self) -> bool:
        return not self.server and Path(self.path).exists()

    def child(self, name: str) -> "Location":
        return replace(self, path=posixpath.join(self.path, name))

    def sibling(self, name: str) -> "Location":
        return replace(self, path=posixpath.join(posixpath.dirname(self.path), name))

    def __str__(self) -> str:
        return self.server + self.path

    __repr__ = __str__
