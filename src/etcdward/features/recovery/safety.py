"""The gate's rules for restore and recovery, which end a cluster on purpose."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.command import each, typed
from etcdward.core.outcomes import Blocked
from etcdward.core.step import Step
from etcdward.core.steps import RewriteRecord
from etcdward.core.times import timestamp
from etcdward.features.recovery.plan import asked, finished, noun, recorded, resumed, sound_quorum, unseen
from etcdward.features.replaced import plan as succession

# After this long, `latest` means another backup to the operator too.
_SAME_INCIDENT_SECONDS = 86400


def _beginning(s: Situation) -> bool:
    return resumed(s) is None and not finished(s)


def _switched(s: Situation) -> bool:
    procedure = resumed(s)
    return finished(s) or (procedure is not None and procedure.switched)


def _drops_the_procedure(step: Step, s: Situation) -> bool:
    """That leaves the old cluster as it is."""
    procedure = recorded(s)
    unswitched = procedure is not None and not procedure.switched
    return unswitched and isinstance(step, RewriteRecord) and step.record.cluster.procedure is None


def nothing_unfinished(s: Situation) -> Blocked | None:
    """Halfway through, the hosts hold parts of two clusters, and only the procedure knows which to keep."""
    procedure, request = recorded(s), s.request.rebuild
    if procedure is None:
        return None
    if request and (request.again or (request.kind, request.sha256) == (procedure.kind, procedure.sha256)):
        return None
    away = unseen(s).keys() & set(procedure.fenced)
    command = (procedure.kind, *filter(None, [procedure.asked]), "--confirm", s.spec.name, *each("--fenced", away))
    reason = f"a {noun(procedure)} that {procedure.author} began at {timestamp(procedure.time)} is unfinished"
    # Until the switch the old cluster may be serving, and its latest writes are then still to be given up.
    loss = "" if procedure.switched else f"The {noun(procedure)} loses every write that {procedure.source} lacks. "
    remedy = f"{loss}Finish it: {typed(command)}{' (or add --again to begin anew)' if request else ''}"
    return Blocked(reason, remedy, command=command if procedure.switched else None)


def fence_every_host(step: Step, s: Situation) -> Blocked | None:
    """An old member that we cannot stop may go on serving old data, so the operator must vouch that it is off."""
    # By the switch, every old member that was not fenced has been stopped.
    return None if _switched(s) or _drops_the_procedure(step, s) else unfenced(s)


def unfenced(s: Situation) -> Blocked | None:
    procedure, why = resumed(s), unseen(s)
    fenced = asked(s).fenced | set(procedure.fenced if procedure else ())
    missing = sorted(set(why) - fenced)
    if not missing:
        return None
    remedy = (
        "Bring it back; or make sure that it is powered off or cut off from the clients, and add "
        f"{' '.join(f'--fenced {name}' for name in missing)}."
    )
    return Blocked(
        "a member that cannot be reached may still be serving",
        remedy,
        None,
        tuple(f"{name}: {why[name]}" for name in missing),
    )


def end_only_the_named_cluster(step: Step, s: Situation) -> Blocked | None:
    """The operator confirmed the end of this cluster, and may not know that an earlier one serves beside it."""
    return None if _switched(s) or _drops_the_procedure(step, s) else succession.still_serving(s)


def never_restore_twice(step: Step, s: Situation) -> Blocked | None:
    """A command from the shell's history must not take away what was written since it last ran."""
    request, last = asked(s), s.cluster.last_procedure if s.cluster else None
    if not _beginning(s) or request.kind != "restore" or request.again or last is None or last.kind != "restore":
        return None
    lately = s.observation.now - last.time < _SAME_INCIDENT_SECONDS
    same_words = last.asked == request.asked or (request.moment and request.moment.relative and "@" in last.asked)
    if last.sha256 != request.sha256 and not (lately and same_words):
        return None
    reason = f"{last.author} restored {last.source} at {timestamp(last.time)}; a second time loses the writes since"
    return Blocked(reason, "See `etcdward status`. If you do mean to, add --again.")


def recover_only_without_quorum(step: Step, s: Situation) -> Blocked | None:
    """A recovery can lose acknowledged writes, and starting a quorum of the members never does."""
    able = sound_quorum(s)
    if not able or s.witness or not _beginning(s) or _drops_the_procedure(step, s):
        return None
    remedy = "Run `etcdward apply`, which starts them. If they are running, check the network between them."
    reason = f"{', '.join(able)} have sound data and are a quorum, so nothing need be lost"
    return Blocked(reason, remedy, after_repairs=bool(s.done(RewriteRecord)))


def heed_fenced_hosts_that_return(step: Step, s: Situation) -> Blocked | None:
    """The copy was chosen without them, and they may have taken writes since."""
    procedure = resumed(s)
    if procedure is None or procedure.kind != "recover" or procedure.switched or _drops_the_procedure(step, s):
        return None
    for key, reading in asked(s).readings.items():
        if (
            reading.problem is None
            and s.hosts[key].member.name in procedure.fenced
            and procedure.token != s.request.token
        ):
            reason = (
                f"it was fenced, but is back with its own data, which may be newer than the copy of {procedure.source}"
            )
            remedy = (
                "Add --again to recover from the hosts that have their data now. "
                f"To go on with the copy of {procedure.source} instead, power this host off and run the command again."
            )
            return Blocked(reason, remedy, key)
    return None


def recover_from_the_newest(step: Step, s: Situation) -> Blocked | None:
    """The survivors must stand where they stood when they were read."""
    if _switched(s) or _drops_the_procedure(step, s):
        return None
    for key, reading in asked(s).readings.items():
        health = s.health(key)
        if health and reading.committed is not None and health.committed > reading.committed:
            remedy = "Something gave it a quorum. See `etcdward status`, and run the command again if need be."
            return Blocked("it has committed more since its data was read", remedy, key)
    return None
