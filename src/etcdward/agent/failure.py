"""An expected failure of an operation, in the form that the operator's side reports."""

from __future__ import annotations

from collections.abc import Sequence

from etcdward.protocol.facts import Trouble


class Failure(Exception):
    """`kind` is "failed", "refused", or "retry" where the cause should pass or the outcome is unknown."""

    def __init__(self, message: str, remedy: str, evidence: Sequence[str] = (), kind: str = "failed") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.evidence = list(evidence)
        self.kind = kind

    def trouble(self) -> Trouble:
        return Trouble(self.message, self.remedy, tuple(self.evidence))
