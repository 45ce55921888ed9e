"""Whether a plan stays within one that a person has read."""

from collections.abc import Sequence

from etcdward.core.reports import PlannedStep

# These are sent through whichever member leads, and are about none.
_OF_THE_CLUSTER = {
    "enable-downgrade",
    "enable-auth",
    "set-password",
    "revoke-role",
    "revoke-permission",
    "grant-permission",
}


def _meaning(step: PlannedStep) -> tuple[str, str]:
    return step.action, step.description if step.action in _OF_THE_CLUSTER else step.member


def not_reviewed(steps: Sequence[PlannedStep], reviewed: Sequence[PlannedStep]) -> list[PlannedStep]:
    """The disruptive ones. Their order does not count, since it follows the leader."""
    known, warnings = set(map(_meaning, reviewed)), {warning for step in reviewed for warning in step.warnings}
    return [
        step for step in steps if step.disruptive and not (_meaning(step) in known and {*step.warnings} <= warnings)
    ]
