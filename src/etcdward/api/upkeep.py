"""The methods of `Cluster` for repairs, for work on the hosts, and for leaving them."""

from etcdward.api.base import ClusterBase, Confirm, Members
from etcdward.core.hosts.agents import GLANCE_SECONDS, Agents
from etcdward.core.reports import Result, Verdict
from etcdward.core.request import Request
from etcdward.errors import LockedError, UsageError
from etcdward.features import planners
from etcdward.features.health.findings import findings
from etcdward.features.history import keeping
from etcdward.features.members.maintenance import why_it_must_run

# Another caller needs the locks for a second or two.
_RIVAL_SECONDS, _LONGEST_RESERVATION = 20, 86400


class UpkeepMethods(ClusterBase):
    def repair(self) -> Result:
        """Find what is wrong, and put right all that can be without loss. Changes in the spec are not applied.

        Raises `RefusedError`, which says what to do, if something is left that needs a person, a restore or a recovery.
        """
        from etcdward.features.repair.repairing import Repair
        from etcdward.features.repair.running_spec import running_spec

        with self._looking(hurry=GLANCE_SECONDS) as (_, s):
            pending = any(found.code in ("drift", "went-back", "cloned-member") for found in findings(s))
        running = type(self)(running_spec(s), on_event=self._on_event, confirm=self._confirm, world=self._world)

        def work(agents: Agents, confirm: Confirm) -> Result:
            return Repair(agents, running._look, self._on_event, confirm, self._timeout).run(pending)

        return running._recorded("repair", work)

    def maintain(
        self, member: Members = None, *, run: str | None = None, reboot: bool = False, allow_downtime: bool = False
    ) -> Result:
        """Stop each member in turn, run the shell command `run` as root on its host, reboot if asked, and start it.

        It halts at the first failure. Called again with the same arguments, it goes on with the hosts that are left.
        """
        from etcdward.features.maintain.turns import Turns, check_rebootable

        request = self._aimed(member, allow_downtime)
        if not (run or reboot):
            raise UsageError("there is nothing to do on the hosts", "Add --run COMMAND, --reboot, or both.")
        check_rebootable(self.spec, request.targets if reboot else ())
        command = " ".join(["maintain", *["--run"] * bool(run), *["--reboot"] * reboot])
        return self._recorded(
            command, lambda agents, confirm: Turns(agents, request, run, reboot, self._on_event).run(confirm)
        )

    def can_stop(self, member: str, *, reserve: float | None = None) -> Verdict:
        """Say whether the cluster would keep its quorum if `member` stopped now, and why.

        With `reserve`, a yes is a no to every other caller until the member is back, or for that many seconds.
        """
        self._names(member)
        if reserve is not None:
            return self._reserve(member, reserve)
        with self._looking() as (_, s):
            reason = why_it_must_run(s, member, planners.RULES)
            return Verdict(member, reason is None, reason or "the other voters keep a quorum")

    def _reserve(self, member: str, seconds: float) -> Verdict:
        from etcdward.features.maintain.reserving import reserve

        if not 0 < seconds <= _LONGEST_RESERVATION:
            raise UsageError("a reservation lasts for a day at most", "Give a time such as 15m.")
        deadline = self._world.monotonic() + _RIVAL_SECONDS
        while True:
            try:
                with self._locking("can-stop") as agents:
                    verdict = reserve(agents, self._look, member, seconds)
                    if verdict.can_stop:
                        keeping.note(agents, f"can-stop {member} --reserve", verdict.reason)
                    return verdict
            except LockedError as error:
                if self._world.monotonic() > deadline:
                    return Verdict(member, False, error.message)
                self._world.sleep(1)

    def revoke_certificate(self, name: str, *, without: Members = (), allow_downtime: bool = False) -> Result:
        """Shut out every certificate that was issued to `name`, or the one with that serial number.

        The members are restarted in turn, which ends the connections that are open.
        """
        self._need_tls("auto")
        if not name.isprintable() or not name:
            raise UsageError(f"{name!r} names no certificate", "See `etcdward cert list`.")
        request = Request(
            revoke=name, without=frozenset(self._names(without)), allow_downtime=allow_downtime, timeout=self._timeout
        )
        return self._run(f"cert revoke {name}", planners.REVOKE, request)

    def leave(self, *, confirm_name: str) -> Result:
        """Take etcdward off the hosts, and leave etcd running. `confirm_name` must be the cluster's name."""
        self._need_name("leave", confirm_name)
        return self._run("leave", planners.LEAVE, Request(timeout=self._timeout))
