"""The watchdog as observed and as reported, and the steps that install and remove it."""

from msgspec import Struct

from etcdward.model.steps import Step


class WatchdogEvent(Struct, frozen=True):
    """Something that a watchdog noticed or did."""

    at: str
    event: str
    condition: str
    message: str


class WatchdogStatus(Struct, frozen=True):
    """The state of a watchdog. `restarts` covers the last 24 hours. `events` has the latest few, oldest first."""

    running: bool
    silent: bool = False
    heartbeat_age: float | None = None
    condition: str | None = None
    paused_until: str | None = None
    paused_by: str | None = None
    restarts: int = 0
    events: tuple[WatchdogEvent, ...] = ()


class Pause(Struct, frozen=True):
    """When the pause of a member's watchdog ends. `until` is None once the watchdog has resumed."""

    member: str
    until: str | None


class WatchdogStep(Step, frozen=True):
    pass


class InstallWatchdog(WatchdogStep, frozen=True):
    """Holds no settings, since `on_event` may be secret. `repair` says what is wrong with the one that is there."""

    repair: str | None = None
    watching: bool = True

    def describe(self) -> str:
        what = "the watchdog" if self.watching else "the watchdog's process, for scheduled jobs only"
        return f"reinstall {what}: {self.repair}" if self.repair else f"install {what}"


class RemoveWatchdog(WatchdogStep, frozen=True):
    def describe(self) -> str:
        return "remove the watchdog"
