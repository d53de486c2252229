# SPDX-License-Identifier: GPL-2.0
"""Show long steps on standard error: live on a terminal, and as plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn, track

_Item = TypeVar("_Item")


def _console() -> Console:
    """Return a console that animates only on a real terminal, even if FORCE_COLOR is set."""
    terminal = None if sys.stderr.isatty() else False
    return Console(
        stderr=True, force_terminal=terminal, markup=False, highlight=False, soft_wrap=True
    )


def _live(console: Console) -> Progress:
    return Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        TextColumn("{task.fields[detail]}", markup=False, style="dim"),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_interactive,
    )


def with_bar(items: Sequence[_Item], title: str) -> Iterable[_Item]:
    """This shows only on a terminal."""
    console = _console()
    return track(items, title, console=console, transient=True, disable=not console.is_interactive)


@contextmanager
def spinner(title: str) -> Iterator[None]:
    """This shows only on a terminal."""
    live = _live(_console())
    live.add_task(title, detail="")
    with nullcontext() if live.disable else live:
        yield


class Steps:
    """Shows the steps of a long job. Several threads may each have a step under way."""

    def __init__(self) -> None:
        self._console = _console()
        self._live = _live(self._console)

    def __enter__(self) -> "Steps":
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._live.disable:
            self._live.stop()

    def note(self, text: str) -> None:
        self._console.print(text)

    @contextmanager
    def step(self, title: str) -> Iterator[Callable[[str], None]]:
        """Yield a function that shows what the step is doing at the moment."""
        if self._live.disable:
            self.note(f"{title} ...")
        start = time.monotonic()
        task = self._live.add_task(title, detail="")
        try:
            yield lambda detail: self._live.update(task, detail=detail)
        finally:
            self._live.remove_task(task)
        self.note(f"{title}: done in {timedelta(seconds=round(time.monotonic() - start))}")
