"""Members that have exited during this run."""

from etcdward.core.cluster.probation import is_correction
from etcdward.core.cluster.situation import Situation
from etcdward.core.service.flags import same_settings
from etcdward.core.steps import LaunchStep, MemberExited, RestartMember, RevertMember


def first_exit(s: Situation) -> MemberExited | None:
    """Not of a member that is leaving, that never served, or that still had the settings which this run corrects."""
    latest: dict[str, LaunchStep] = {}
    for step in s.history if s.done(MemberExited) else ():
        if isinstance(step, LaunchStep):
            latest[step.host] = step
        elif isinstance(step, MemberExited) and (peer := s.peer_on(step.host)) and not s.leaving(peer):
            last = latest.get(step.host)
            changed = isinstance(last, RestartMember) and last.undo is not None
            # A host that has been lost since does not make its member's exit count for less.
            corrected = last is not None and same_settings(last.config, s.desired.get(step.host, last.config))
            uncorrected = is_correction(s) and not corrected
            if changed or (step.served and not uncorrected):
                return step
    return None


def exited_since_launch(s: Situation, key: str) -> bool:
    events = [step for step in s.history if isinstance(step, LaunchStep | MemberExited) and step.host == key]
    return bool(events) and isinstance(events[-1], MemberExited)


def has_failed(s: Situation) -> bool:
    return bool(s.done(RevertMember) or first_exit(s))
