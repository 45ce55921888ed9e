"""Keeping each host's watchdog installed, current and running."""

from collections.abc import Iterator

from etcdward.model.observation import Facts
from etcdward.model.outcomes import Outcome
from etcdward.model.reports import Finding
from etcdward.model.watchdog import WatchdogStatus, WatchdogStep
from etcdward.planning.goal import Goal


def dismiss_watchdog(s: Goal) -> Outcome | None:
    return None


def keep_watchdog(s: Goal) -> Outcome | None:
    return None


def predict(s: Goal, step: WatchdogStep, facts: Facts) -> Facts:
    return facts


def findings(s: Goal, key: str) -> Iterator[Finding]:
    yield from ()


def summary(s: Goal, key: str) -> WatchdogStatus | None:
    return None
