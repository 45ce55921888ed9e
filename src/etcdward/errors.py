"""Expected failures. Each says what happened and what to do next, and carries its exit code."""

from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

# The progress above the error has the rest.
_DONE_SHOWN = 6


class EtcdwardError(Exception):
    """The root of every expected failure."""

    exit_code: ClassVar[int] = 1
    kind: ClassVar[str] = "failed"

    def __init__(self, message: str, remedy: str, *, host: str | None = None, evidence: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.host = host
        self.evidence = tuple(evidence)
        self.cluster_state: str | None = None
        # The changes that the run had made by then.
        self.done: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"{self.host}: {self.message}" if self.host else self.message]
        lines += [f"  | {line}" for line in self.evidence]
        lines += [f"Done: {line}" for line in self.done[-_DONE_SHOWN:]]
        if self.cluster_state:
            lines.append(f"Cluster: {self.cluster_state}")
        return "\n".join([*lines, f"Next: {self.remedy}"])


class FailedError(EtcdwardError):
    """Something was tried and did not work."""


class PassingError(FailedError):
    """The cause should pass, or the outcome is unknown: look again before trying again."""


class HostLostError(FailedError):
    """The connection to a host's agent ended, and its lock with it."""


class UsageError(EtcdwardError):
    """The request makes no sense as given."""

    exit_code = 2
    kind = "usage"


class RefusedError(EtcdwardError):
    """Going on would be unsafe, or a host does not qualify."""

    exit_code = 3
    kind = "refused"


class LockedError(RefusedError):
    """Another command is changing the cluster."""


class NotApprovedError(RefusedError):
    """The answer to a plan was no."""

    def __init__(self, begun: bool = False) -> None:
        stage = "Nothing more" if begun else "Nothing"
        super().__init__("the plan was not approved", f"{stage} was changed. Run the command again when ready.")


class Problem(Struct, frozen=True):
    """One mistake in a spec, or one warning about it. `key` is a path such as `members.a.peer_port`."""

    key: str
    message: str
    suggestion: str

    def __str__(self) -> str:
        return f"{self.key}: {self.message}. {self.suggestion}" if self.key else f"{self.message}. {self.suggestion}"


class SpecError(UsageError):
    """Every mistake that could be found in a spec."""

    kind = "spec"

    def __init__(self, path: str, problems: Sequence[Problem]) -> None:
        count = "1 mistake" if len(problems) == 1 else f"{len(problems)} mistakes"
        remedy = "Correct the spec and run the command again. Nothing was changed."
        super().__init__(f"{path} has {count}", remedy, evidence=[str(problem) for problem in problems])
        self.problems = tuple(problems)
