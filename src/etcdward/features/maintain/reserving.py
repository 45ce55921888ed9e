"""Telling one caller at a time that its member may stop."""

from collections.abc import Callable

import msgspec

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.reports import Verdict
from etcdward.core.service.host import private_file
from etcdward.core.times import timestamp
from etcdward.features import planners
from etcdward.features.members.maintenance import why_it_must_run
from etcdward.features.members.safety import standing_reservation
from etcdward.protocol.facts import Reservation
from etcdward.spec.layout import layout_of


def reserve(agents: Agents, look: Callable[[Agents], Situation], name: str, seconds: float) -> Verdict:
    """`agents` hold the locks, so of two callers the second finds the first one's note on some host."""
    s = look(agents)
    if standing := standing_reservation(s):
        return Verdict(
            name, False, f"{standing.by} has reserved the stop of {standing.member} until {timestamp(standing.until)}"
        )
    if s.cluster is None or name not in s.facts:
        return Verdict(name, False, "its host cannot be reached, or has no record of the cluster")
    if reason := why_it_must_run(s, name, planners.RULES):
        return Verdict(name, False, reason)
    note = Reservation(name, agents.world.author(), s.hosts_time, s.hosts_time + seconds)

    def write(key: str) -> None:
        member, process = s.hosts[key].member, s.facts[key].process
        own = (
            [private_file(member, layout_of(member).run_file("reserved"), f"{process.pid}\n")]
            if process and key == name
            else []
        )
        agents.on(key).write_files(
            [*own, private_file(member, layout_of(member).reservation, msgspec.json.encode(note).decode())]
        )

    agents.announce(name, f"reserve the stop of {name} until {timestamp(note.until)}")
    write(name)
    agents.world.each(write, [key for key in s.facts if key != name and s.is_ours(key)])
    return Verdict(name, True, f"no other member may stop until it is back, or until {timestamp(note.until)}")
