"""The steps that give a database's free space back."""

from etcdward.model.steps import Step


class Compact(Step, frozen=True):
    revision: int

    def describe(self) -> str:
        return "drop the history of the keys, up to now"


class Defragment(Step, frozen=True):
    size: int
    size_in_use: int
    disruptive = True
    interrupts = True

    def describe(self) -> str:
        return f"defragment {self.size / (1 << 20):.1f} MiB; it serves nothing meanwhile"
