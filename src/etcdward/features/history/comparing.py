"""How one spec of the history differs from another."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from etcdward.core.times import timestamp
from etcdward.protocol.history import History, HistoryEntry

Lines = Sequence[str]


def difference(old: Lines, new: Lines) -> str:
    """Each key's old line comes just before its new one. A line that has only moved is no change."""
    changed = [*(f"-{line}" for line in old if line not in new), *(f"+{line}" for line in new if line not in old)]
    return "".join(f"{line}\n" for line in sorted(changed, key=lambda line: _key(line[1:])))


def _key(line: str) -> str:
    return line.partition(" = ")[0]


def applied(history: History) -> list[tuple[HistoryEntry, Lines]]:
    found = (each for each in history.entries if each.outcome == "succeeded" and each.spec in history.specs)
    return [(each, history.specs[each.spec or ""]) for each in found]


def undone(history: History, lines: Lines, author: str) -> Iterator[str]:
    """Colleagues' changes that still stand, where `lines` has what was there before them."""
    specs = [(entry, {_key(line): line for line in its}) for entry, its in applied(history)]
    ours = {_key(line): line for line in lines}
    for (_, before), (entry, after) in pairwise(specs):
        keys = [
            key
            for key in {**before, **after}
            if ours.get(key) == before.get(key) != after.get(key) == specs[-1][1].get(key)
        ]
        # How each person reaches the hosts is their own affair.
        keys = [key for key in keys if not key.startswith(("ssh.", "#"))]
        if keys and entry.author != author:
            what = "; ".join(after.get(key, f"no {key}") for key in keys[:5])
            yield f"This undoes what {entry.author} applied at {timestamp(entry.time)}: {what}"
