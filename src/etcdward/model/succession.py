"""The steps that keep a replaced cluster from serving beside its successor."""

from etcdward.model.steps import Step


class StopReplaced(Step, frozen=True):
    """One step for all, since what is left of the cluster would go on taking writes."""

    hosts: tuple[str, ...]
    generation: int
    disruptive = True

    @property
    def subject(self) -> str:
        return ",".join(self.hosts)

    def describe(self) -> str:
        return "stop the replaced cluster, and keep it stopped across boots; its data stays"


class ClearReplacedMark(Step, frozen=True):
    def describe(self) -> str:
        return "allow the member to start again"
