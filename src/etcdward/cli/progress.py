"""Progress on standard error: plain lines in a pipe, and a live line for each host on a terminal."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, TextIO

import click

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from etcdward.core.reports import Event

# A wait shorter than this is not news, and a longer one is repeated no more often than this.
_QUIET_SECONDS, _REMINDER_SECONDS = 1.0, 10.0


def _line(event: Event) -> str:
    prefix = "Warning: " if event.kind == "warning" else ""
    return f"{prefix}{event.host}: {event.text}" if event.host else f"{prefix}{event.text}"


class PlainProgress:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_step: Event | None = None
        self._next_wait: float | None = None
        self._transfers: set[str] = set()

    def show(self, event: Event) -> None:
        with self._lock:
            if self._is_news(event):
                click.echo(_line(event), err=True)

    def _is_news(self, event: Event) -> bool:
        now = time.monotonic()
        if event.kind == "wait":
            self._next_wait = self._next_wait or now + _QUIET_SECONDS
            due = now >= self._next_wait
            self._next_wait = now + _REMINDER_SECONDS if due else self._next_wait
            return due
        if event.kind == "transfer":
            first = event.host is None and event.text not in self._transfers
            self._transfers.add(event.text)
            return first
        if event.kind == "step-done":
            self._next_wait = self._last_step = None
            return False
        # A step that etcd asks us to try again is still the same step.
        repeated, self._last_step = event == self._last_step, event
        return not repeated

    def pause(self) -> None:
        """Plain lines leave nothing to clear."""


class LiveProgress:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._display: Progress | None = None
        self._tasks: dict[str | None, TaskID] = {}

    def _started(self) -> Progress:
        from rich import progress
        from rich.console import Console

        if self._display is None:
            self._display = progress.Progress(
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(20),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True, highlight=False, markup=False),
                transient=True,
            )
            self._display.start()
        return self._display

    def show(self, event: Event) -> None:
        with self._lock:
            display = self._started()
            # A wait or a download is over as soon as anything else happens.
            key = event.host if event.kind in ("step", "step-done", "transfer") else None
            for finished in [None] * (key is not None) + [key] * (event.kind == "step-done"):
                if finished in self._tasks:
                    display.remove_task(self._tasks.pop(finished))
            if event.kind in ("step-done", "note", "warning"):
                mark = "✓ " if event.kind == "step-done" else ""
                display.console.print(
                    mark + _line(event), style="yellow" if event.kind == "warning" else None, soft_wrap=True
                )
                return
            if key not in self._tasks:
                self._tasks[key] = display.add_task("", total=None)
            text = event.text if event.kind == "wait" else _line(event)
            display.update(self._tasks[key], description=text, completed=event.done, total=event.total)

    def pause(self) -> None:
        with self._lock:
            if self._display:
                self._display.stop()
            self._display, self._tasks = None, {}


def progress_for(stream: TextIO) -> PlainProgress | LiveProgress:
    return LiveProgress() if stream.isatty() else PlainProgress()
