"""A command, as the loop sees it."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from etcdward.core.cluster.situation import Situation
from etcdward.core.gate import Rule
from etcdward.core.outcomes import Outcome
from etcdward.core.reports import Event

Concern = Callable[[Situation], Outcome | None]


class Planner(Struct, frozen=True):
    """The first of the `concerns` that has something to say decides what happens next, if the `rules` allow it."""

    concerns: Sequence[Concern]
    rules: Sequence[Rule]
    # What to tell the operator before the first step, and after the last.
    warnings: Callable[[Situation], tuple[str, ...]]
    closing_words: Callable[[Situation], Iterable[Event]]


def decide(concerns: Sequence[Concern], s: Situation) -> Outcome:
    return next(outcome for concern in concerns if (outcome := concern(s)) is not None)
