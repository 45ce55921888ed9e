"""The watchdog as observed and as reported, and the steps that install and remove it."""

from msgspec import Struct

from etcdward.model.steps import Step


class WatchdogFacts(Struct, frozen=True):
    running: bool = False


class WatchdogStatus(Struct, frozen=True):
    running: bool


class WatchdogStep(Step, frozen=True):
    pass
