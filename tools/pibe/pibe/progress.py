# SPDX-License-Identifier: GPL-2.0
"""Show long steps on standard error: live on a terminal, and as plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn


class Steps:
    """Several threads may each have a step under way."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._live = Progress(
            SpinnerColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            TextColumn("{task.fields[detail]}", markup=False, style="dim"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        )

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
