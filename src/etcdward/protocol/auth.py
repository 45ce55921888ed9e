"""etcd's users and roles, as a host reads and changes them."""

from typing import Literal, Optional

from etcdward.protocol.values import Struct

Access = Literal["read", "write", "readwrite"]
# As a range's end, etcd reads this as "no end".
NO_END = b"\0"


class Grant(Struct, frozen=True):
    """A role's access to a range of keys. An empty `end` means the one key."""

    key: bytes
    end: bytes
    access: Access

    def keys(self) -> str:
        key, end = (f'"{part.decode(errors="backslashreplace")}"' for part in (self.key, self.end))
        if self.key == self.end == NO_END:
            return "every key"
        if self.end == prefix_end(self.key):
            return f"keys that start with {key}"
        return f"keys from {key}{'' if self.end == NO_END else f' up to {end}'}" if self.end else f"the key {key}"


def prefix_end(prefix: bytes) -> bytes:
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else NO_END


class AuthQuestion(Struct, frozen=True):
    # The hosts' copies of etcdward's password, and the spec's passwords by user.
    own_passwords: tuple[str, ...] = ()
    passwords: dict[str, str] = {}
    administrators: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    # Every user and role that etcd has, in place of those two.
    everyone: bool = False


class AuthAnswer(Struct, frozen=True):
    enabled: bool
    # The index of the right one in the question.
    own_password: Optional[int] = None
    # Whose password makes us an administrator: "" if none is needed, None if there is no way in.
    login: Optional[str] = None
    users: dict[str, frozenset[str]] = {}
    roles: dict[str, tuple[Grant, ...]] = {}
    turned_away: frozenset[str] = frozenset()


class AuthChange(Struct, frozen=True):
    """`action` is etcdctl's command, and `names` are its arguments."""

    action: str
    names: tuple[str, ...] = ()
    password: str = ""
    keys: Optional[Grant] = None
