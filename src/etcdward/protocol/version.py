"""An etcd version number."""

import re
from typing import NamedTuple

Line = tuple[int, int]


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> "Version | None":
        match = re.fullmatch(r"[vV]?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})", text.strip())
        return cls(*map(int, match.groups())) if match else None

    @property
    def line(self) -> Line:
        return (self.major, self.minor)

    def release_name(self, arch: str) -> str:
        """The stem of upstream's archive, and of the folder it unpacks to."""
        return f"etcd-v{self}-linux-{arch}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"
