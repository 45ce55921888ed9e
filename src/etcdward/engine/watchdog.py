"""Installing, removing and pausing a host's watchdog."""

from etcdward.adapters import agent_source
from etcdward.engine.agents import Agents
from etcdward.model.errors import EtcdwardError
from etcdward.model.times import timestamp
from etcdward.model.watchdog import Pause, RemoveWatchdog, WatchdogStep
from etcdward.planning.situation import Situation
from etcdward.planning.watchdog import wanted_files, wanted_init
from etcdward.render.watchdog import folder_of

# A login, and one small file.
_PAUSE_SECONDS = 20.0


def take(agents: Agents, s: Situation, step: WatchdogStep) -> None:
    key = step.host
    if isinstance(step, RemoveWatchdog):
        agents.on(key).remove_watchdog()
        return
    entries = [folder_of(s.hosts[key].member), *wanted_files(s, key)]
    sources = {
        module.replace(".", "/") + ("/__init__.py" if is_package else ".py"): source.decode()
        for module, (is_package, source) in agent_source.sources().items()
    }
    agents.on(key).install_watchdog(init=wanted_init(s, key), entries=entries, sources=sources)


def pause(agents: Agents, names: tuple[str, ...], seconds: float) -> tuple[Pause, ...]:
    """Keep those members' watchdogs from acting for that long; zero resumes. Takes no lock, and needs no etcd."""
    done: dict[str, Pause] = {}

    def on_host(name: str) -> None:
        until = agents.on(name, _PAUSE_SECONDS).pause_watchdog(length=seconds, by=agents.world.author())
        done[name] = Pause(name, timestamp(until) if until else None)

    for member in (member for member in agents.spec.members if member.name in names):
        agents.connect(member.name, member)
    try:
        agents.world.each(on_host, names)
    except EtcdwardError as error:
        if done:
            error.cluster_state = f"{'paused' if seconds else 'resumed'} on {', '.join(sorted(done))} only"
        raise
    return tuple(done[name] for name in names)
