"""Who changed the cluster, when, and with which spec. Every host keeps a copy. See docs/formats.md."""

from collections.abc import Iterable
from typing import Literal, Optional

from etcdward.protocol.limits import Name, Printable, Seconds
from etcdward.protocol.values import Struct

# For commands and for the watchdogs' events each, so that a restless watchdog pushes out no command.
MOST_ENTRIES = 300
# Of the specs' lines and the entries' texts. With JSON around them, that stays under what a host reads of a file.
_MOST_CHARACTERS = 300_000


class HistoryEntry(Struct, frozen=True):
    """A command that changed the cluster, or something that a watchdog did or noted."""

    id: Name
    time: Seconds
    author: Printable
    command: Printable
    outcome: Literal["unfinished", "succeeded", "failed", "noted"]
    summary: str = ""
    # The key in `History.specs` of the spec that it applied, and the ID of the saved plan that it ran.
    spec: Optional[str] = None
    plan: Optional[str] = None


class History(Struct, frozen=True):
    entries: tuple[HistoryEntry, ...] = ()
    specs: dict[str, tuple[Printable, ...]] = {}
    format: Literal[1] = 1


def merged(copies: Iterable[History]) -> History:
    """Oldest first. The oldest entries go when there are too many, and with them the specs that only they name."""
    entries: dict[str, HistoryEntry] = {}
    specs: dict[str, tuple[str, ...]] = {}
    for copy in copies:
        specs.update(copy.specs)
        entries.update(
            {each.id: each for each in copy.entries if each.id not in entries or each.outcome != "unfinished"}
        )
    kept: list[HistoryEntry] = []
    used: dict[str, tuple[str, ...]] = {}
    counts, size = [0, 0], 0
    for each in sorted(entries.values(), key=lambda each: (each.time, each.id), reverse=True):
        is_event, lines = each.outcome == "noted", specs.get(each.spec or "")
        counts[is_event] += 1
        if counts[is_event] > MOST_ENTRIES:
            continue
        size += len(ascii((each.summary, each.command, lines if each.spec not in used else None)))
        if size > _MOST_CHARACTERS and kept:
            break
        kept.append(each)
        used.update({each.spec: lines} if each.spec and lines else {})
    return History(tuple(reversed(kept)), used)
