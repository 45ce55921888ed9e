"""`status --watch`: a screen that redraws itself or, where there is no terminal, a line for each look."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from etcdward.cli import text
from etcdward.core.reports import MemberStatus
from etcdward.features.health.reports import Frame

if TYPE_CHECKING:
    from rich.console import RenderableType

_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-:=+*#"
_LONGEST_GRAPH, _SHORTEST_GRAPH = 120, 10
# What the label on its left and the figures on its right take of a graph's line.
_AROUND_A_GRAPH = 34


def follow(frames: Iterable[Frame], as_json: bool) -> None:
    if sys.stdout.isatty() and not as_json:
        from rich.console import Console

        console = Console(highlight=False, markup=False, emoji=False)
        if not console.is_dumb_terminal:
            from rich.live import Live

            history: deque[Frame] = deque(maxlen=_LONGEST_GRAPH)
            bars = _ASCII_BARS if console.options.ascii_only else _BARS
            with Live("Connecting...", console=console, screen=True, auto_refresh=False) as live:
                live.refresh()
                for frame in frames:
                    history.append(frame)
                    live.update(screen(history, console.width, bars), refresh=True)
            return
    for frame in frames:
        click.echo(msgspec.json.encode(frame).decode() if as_json else line(frame))


def _figure(value: float | None, unit: str) -> str:
    return "-" if value is None else f"{value:.{0 if value >= 100 else 1}f}{unit}"


def line(frame: Frame) -> str:
    def member(each: MemberStatus) -> str:
        if each.size is None:
            return f"{each.name}: {each.state}"
        fsync = _figure(frame.fsync_ms.get(each.name), " ms")
        return f"{each.name}: {each.state}, lag {each.lag}, {text.size(each.size)}, fsync {fsync}"

    state = frame.status
    troubles = (": ".join(filter(None, (found.host, found.message))) for found in state.findings)
    trouble = "DOWN" if state.takes_writes is False else "needs attention"
    verdict = "healthy" if state.healthy else f"{trouble} ({'; '.join(troubles)})"
    head = f"{frame.time} {verdict}, leader {state.leader or 'none'}, writes {_figure(frame.writes_per_second, '/s')}"
    return " | ".join([head, *map(member, state.members)])


def graph(values: Sequence[float | None], top: float, bars: str = _BARS) -> str:
    """From zero to `top`. Only zero gets the lowest bar, and what is unknown gets none."""
    return "".join(
        " " if value is None else bars[1 + int(value / top * (len(bars) - 2)) if value else 0] for value in values
    )


def _graphs(history: Sequence[Frame], width: int, bars: str) -> RenderableType:
    from rich.table import Table
    from rich.text import Text

    names = [member.name for member in history[-1].status.members]
    length = min(max(width - _AROUND_A_GRAPH - max(map(len, names)), _SHORTEST_GRAPH), _LONGEST_GRAPH)
    shown = list(history)[-length:]
    writes = [frame.writes_per_second for frame in shown]
    # One scale for all members, so that the slow disk stands out.
    slowest = max((ms for frame in shown for ms in frame.fsync_ms.values() if ms), default=0)
    rows = [("writes", writes, max(filter(None, writes), default=0), "/s", "cyan")]
    rows += [(f"fsync {name}", [f.fsync_ms.get(name) for f in shown], slowest, " ms", "magenta") for name in names]
    table = Table("", "", box=None, padding=(0, 2, 0, 0), pad_edge=False)
    for heading in ("NOW", "PEAK"):
        table.add_column(heading, justify="right", min_width=8, no_wrap=True)
    for label, values, top, unit, colour in rows:
        peak = max((value for value in values if value is not None), default=None)
        drawn = Text(graph(values, top, bars).rjust(length), colour, no_wrap=True)
        table.add_row(label, drawn, _figure(values[-1], unit), _figure(peak, unit))
    return table


def screen(history: Sequence[Frame], width: int, bars: str = _BARS) -> RenderableType:
    from rich.console import Group
    from rich.text import Text

    frame = history[-1]
    state = frame.status
    columns = ("MEMBER", "STATE", "ROLE", "VERSION", "LAG", "SIZE", "ALARMS")
    return Group(
        Text.from_ansi(f"{text.verdict(state)}; leader {state.leader or 'none'}"),
        Text(f"{frame.time}  Ctrl-C ends this view.\n", "dim"),
        Text.from_ansi(text.members(state.members, columns), no_wrap=True, overflow="ellipsis"),
        "",
        _graphs(history, width, bars),
        "",
        *(Text.from_ansi(text.finding(found)) for found in state.findings),
    )
