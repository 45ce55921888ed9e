"""What `history` answers."""

from typing import Literal

from msgspec import Struct

from etcdward.core.times import timestamp
from etcdward.errors import UsageError
from etcdward.features.history.comparing import Lines, difference
from etcdward.protocol.history import History


class Happening(Struct, frozen=True):
    """A command that changed the cluster, or an event of a watchdog, whose `outcome` is "noted".

    `spec` is the ID of the spec that it applied, and `diff` says how that differs from the one applied before.
    """

    time: str
    author: str
    command: str
    outcome: Literal["unfinished", "succeeded", "failed", "noted"]
    summary: str
    spec: str | None = None
    diff: str = ""


def happenings(history: History) -> list[Happening]:
    found, before = [], None
    for each in history.entries:
        lines: Lines | None = history.specs.get(each.spec or "")
        diff = difference(before, lines) if before and lines else ""
        found.append(
            Happening(timestamp(each.time), each.author, each.command, each.outcome, each.summary, each.spec, diff)
        )
        before = lines if lines and each.outcome == "succeeded" else before
    return found


def spec_text(history: History, spec_id: str) -> str:
    if (lines := history.specs.get(spec_id.strip().lower())) is None:
        raise UsageError(f"the history has no spec {spec_id}", "See the IDs in `etcdward history`.")
    return "".join(f"{line}\n" for line in lines)
