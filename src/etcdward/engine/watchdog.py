"""Installing, removing and pausing a host's watchdog."""

from etcdward.adapters import agent_source
from etcdward.engine.fleet import Fleet
from etcdward.model.errors import EtcdwardError
from etcdward.model.times import timestamp
from etcdward.model.watchdog import Pause, RemoveWatchdog, WatchdogStep
from etcdward.planning.goal import Goal
from etcdward.planning.watchdog import wanted_files, wanted_init
from etcdward.render.watchdog import folder_of

# A login, and one small file.
_PAUSE_SECONDS = 20.0


def take(fleet: Fleet, s: Goal, step: WatchdogStep) -> None:
    key = step.host
    if isinstance(step, RemoveWatchdog):
        fleet.on(key).remove_watchdog()
        return
    entries = [folder_of(s.hosts[key].member), *wanted_files(s, key)]
    sources = {
        module.replace(".", "/") + ("/__init__.py" if is_package else ".py"): source.decode()
        for module, (is_package, source) in agent_source.sources().items()
    }
    fleet.on(key).install_watchdog(init=wanted_init(s, key), entries=entries, sources=sources)


def pause(fleet: Fleet, names: tuple[str, ...], seconds: float) -> tuple[Pause, ...]:
    """Keep those members' watchdogs from acting for that long; zero resumes. Takes no lock, and needs no etcd."""
    done: dict[str, Pause] = {}

    def on_host(name: str) -> None:
        until = fleet.on(name, _PAUSE_SECONDS).pause_watchdog(length=seconds, by=fleet.world.author())
        done[name] = Pause(name, timestamp(until) if until else None)

    for member in (member for member in fleet.spec.members if member.name in names):
        fleet.connect(member.name, member)
    try:
        fleet.world.each(on_host, names)
    except EtcdwardError as error:
        if done:
            error.cluster_state = f"{'paused' if seconds else 'resumed'} on {', '.join(sorted(done))} only"
        raise
    return tuple(done[name] for name in names)
