"""A progress bar on stderr that appears only on long runs, and only for a person."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_QUIET_SECONDS = 2.0


class Progress:
    def __init__(self, wanted: bool) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS if wanted else float("inf")
        self._bar: Any = None
        self._total: int | None = 0
        self._label, self._done = "", 0.0

    @classmethod
    @contextmanager
    def for_stage(
        cls, given: "bool | Progress", label: str, total: int | None
    ) -> Iterator["Progress"]:
        """A bar for one stage, or the caller's own if this is part of a longer run."""
        if isinstance(given, Progress):
            yield given
        else:
            with cls(given) as progress:
                progress.stage(label, total)
                yield progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def stage(self, label: str, total: int | None) -> None:
        self._label, self._total, self._done = label, total, 0
        if self._bar is not None:
            self._bar.reset(self._bar.task_ids[0], total=total, description=label)

    def advance(self, count: float) -> None:
        self._done += count
        if self._bar is None and time.monotonic() > self._due:
            self._show()
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=self._done)

    def _show(self) -> None:
        import rich.console
        import rich.progress

        self._due = float("inf")
        console = rich.console.Console(stderr=True)
        if console.is_terminal or console.is_jupyter:
            self._bar = rich.progress.Progress(
                console=console, transient=True, redirect_stdout=False, refresh_per_second=4
            )
            self._bar.add_task(self._label, total=self._total, completed=self._done)
            self._bar.start()
