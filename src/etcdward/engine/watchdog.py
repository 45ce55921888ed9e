"""Installing and removing a host's watchdog."""

from etcdward.engine.fleet import Fleet
from etcdward.model.watchdog import WatchdogStep
from etcdward.planning.goal import Goal


def take(fleet: Fleet, s: Goal, step: WatchdogStep) -> None:
    raise NotImplementedError
