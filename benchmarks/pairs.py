"""Timing etcdward and the bare tools in pairs, on a machine whose speed drifts."""

import math
import statistics
from typing import NamedTuple


class Pairs(NamedTuple):
    bare: list[float]
    ours: list[float]

    @property
    def ratios(self):
        return sorted(ours / bare for bare, ours in zip(self.bare, self.ours, strict=True))

    @property
    def ratio(self):
        return statistics.median(self.ratios)

    def __str__(self):
        low, high, confidence = interval_of_median(self.ratios)
        times = f"bare {statistics.median(self.bare):.2f} s, ours {statistics.median(self.ours):.2f} s"
        each = " ".join(f"{ours:.1f}/{bare:.1f}" for bare, ours in zip(self.bare, self.ours, strict=True))
        return f"{times}: {self.ratio:.2f}x ({low:.2f} to {high:.2f}, at {confidence:.0%} confidence)\n    {each}"


def in_pairs(bare, ours, rounds):
    """Each of the two returns its own time. They take turns to go first, so that neither always follows the other."""
    pairs = Pairs([], [])
    for number in range(rounds):
        for times, action in [(pairs.bare, bare), (pairs.ours, ours)][:: -1 if number % 2 else 1]:
            times.append(action())
    return pairs


def interval_of_median(ordered):
    """The sign test's narrowest interval of at least 90%, which assumes nothing about how the values are spread."""

    def confidence(dropped):
        return 1 - 2 * sum(math.comb(len(ordered), below) for below in range(dropped + 1)) / 2 ** len(ordered)

    dropped = max((count for count in range(len(ordered)) if confidence(count) >= 0.9), default=0)
    return ordered[dropped], ordered[-1 - dropped], confidence(dropped)
