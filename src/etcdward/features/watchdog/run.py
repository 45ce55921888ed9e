"""Installing, removing and pausing a host's watchdog."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts import agent_source
from etcdward.core.hosts.agents import Agents
from etcdward.core.reports import Pause
from etcdward.core.runner import Runner
from etcdward.core.step import Step
from etcdward.core.times import span, timestamp
from etcdward.errors import EtcdwardError
from etcdward.features.watchdog.files import folder_of
from etcdward.features.watchdog.steps import InstallWatchdog, RemoveWatchdog, wanted_files, wanted_init

# A login, and one small file.
_PAUSE_SECONDS = 20.0


def take(step: Step, s: Situation, runner: Runner) -> None:
    key, agent = step.host, runner.agents.on(step.host)
    match step:
        case RemoveWatchdog():
            agent.remove_watchdog()
        case InstallWatchdog():
            sources = {
                module.replace(".", "/") + ("/__init__.py" if is_package else ".py"): source.decode()
                for module, (is_package, source) in agent_source.sources().items()
            }
            entries = [folder_of(s.hosts[key].member), *wanted_files(s, key)]
            agent.install_watchdog(wanted_init(s, key), entries, sources)
        case _:
            raise NotImplementedError(step)


def pause(agents: Agents, names: tuple[str, ...], seconds: float) -> tuple[Pause, ...]:
    """Keep those members' watchdogs from acting for that long; zero resumes. Takes no lock, and needs no etcd."""
    done: dict[str, Pause] = {}

    def on_host(name: str) -> None:
        agents.announce(name, f"pause the watchdog for {span(seconds)}" if seconds else "resume the watchdog")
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
