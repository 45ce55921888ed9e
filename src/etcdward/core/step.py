"""What every step has: its description, its risk and its predicted effect.

A step is carried out by the function `take` in the module `run` beside the one that declares it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Self

from msgspec import Struct

from etcdward.protocol.site import Entry

if TYPE_CHECKING:
    from etcdward.core.cluster.situation import Situation
    from etcdward.core.predicted_hosts import PredictedHosts


class Step(Struct, frozen=True):
    """`host` is the key of the host whose agent acts."""

    host: str

    # It may take a member out of service or change who votes.
    disruptive: ClassVar[bool] = False
    # The member serves nothing for a while, and then is meant to serve again.
    interrupts: ClassVar[bool] = False
    # False for checks and book-keeping, which alone are no reason to ask or to report drift.
    changes: ClassVar[bool] = True
    # A plan lists it beside any changes, though it makes none.
    listed: ClassVar[bool] = False
    # It may bring a member that does not serve back into service.
    heals: ClassVar[bool] = False
    # It takes back a step that has failed, and so needs no approval.
    undoes: ClassVar[bool] = False
    # What it needs is downloaded before the first step of the run.
    downloads: ClassVar[bool] = False
    writes_keys: ClassVar[bool] = False
    adds_member: ClassVar[bool] = False
    # After it, the member can come back only with the spec's settings.
    rebuilds_member: ClassVar[bool] = False
    # After it, the cluster's version does not rise by itself.
    holds_version: ClassVar[bool] = False

    @classmethod
    def action(cls) -> str:
        """The step's name in JSON output. Programs depend on it, so a class that is renamed keeps its old one."""
        return re.sub(r"(?<=.)([A-Z])", r"-\1", cls.__name__).lower()

    @property
    def subject(self) -> str:
        """The member that the step is about."""
        return self.host

    def describe(self) -> str:
        """The step's line in a plan."""
        raise NotImplementedError

    def predict(self, hosts: PredictedHosts) -> None:
        """Change `hosts` as the step would change the real ones. Every step that `changes` must say how."""
        assert not self.changes, f"{type(self).__name__} has no prediction"

    def files(self, s: Situation) -> tuple[Entry, ...]:
        """The files whose changes a plan shows."""
        return ()

    def lockouts(self, s: Situation) -> Iterable[str]:
        """A warning for each kind of client that works today and may be turned away afterwards."""
        return ()

    def after_refusals(self, s: Situation, refusals: int) -> Self:
        """What to try when etcd has refused the step that many times in a row."""
        return self

    def must_be_undone(self, s: Situation) -> bool:
        """After the step has failed: whether it got so far that the run must take it back before it ends."""
        return False


class GroupStep(Step, frozen=True):
    """One step for several hosts at once."""

    hosts: tuple[str, ...]

    @property
    def subject(self) -> str:
        return ",".join(self.hosts)
