"""Adding up keys by prefix as they come, in order, so that memory does not grow with their number."""

import heapq
from collections.abc import Iterable

from etcdward.protocol.values import Struct

MOST_CHILDREN = 10


class Branch(Struct, frozen=True):
    """The keys under a prefix, and the bytes of their names and values. Parents come first, and then the largest."""

    prefix: str
    depth: int
    keys: int
    bytes: int


class _Open:
    def __init__(self, prefix: bytes) -> None:
        self.prefix, self.keys, self.size = prefix, 0, 0
        # The largest that are finished, each with all that is shown below it.
        self.children: list[tuple[int, bytes, list[Branch]]] = []

    def closed(self, depth: int) -> list[Branch]:
        own = Branch(self.prefix.decode(errors="backslashreplace"), depth, self.keys, self.size)
        return [
            own,
            *(row for *_, rows in sorted(self.children, key=lambda child: (-child[0], child[1])) for row in rows),
        ]


def tree_of(sizes: Iterable[tuple[bytes, int]], prefix: bytes, depth: int) -> list[Branch]:
    """A branch ends at a slash, or is one key."""
    path = [_Open(prefix)]

    def close() -> None:
        last = path.pop()
        parent, child = path[-1], (last.size, last.prefix, last.closed(len(path)))
        parent.keys, parent.size = parent.keys + last.keys, parent.size + last.size
        (heapq.heappush if len(parent.children) < MOST_CHILDREN else heapq.heappushpop)(parent.children, child)

    for key, size in sizes:
        while len(path) > 1 and not (path[-1].prefix[1:].endswith(b"/") and key.startswith(path[-1].prefix)):
            close()
        while len(path) <= depth and key != path[-1].prefix:
            # A slash at the start of a key ends no branch, or nearly every key would be under that one.
            path.append(_Open(key[: key.find(b"/", len(path[-1].prefix) or 1) + 1 or None]))
        path[-1].keys, path[-1].size = path[-1].keys + 1, path[-1].size + size
    while len(path) > 1:
        close()
    return path[0].closed(0)
