"""A progress bar on standard error, for runs that turn out to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_DELAY_SECONDS = 1.0
#: A terminal has room for one bar; a run that starts under another's goes without.
_terminal = threading.Lock()


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. Nothing shows unless stderr is a terminal."""
    if not (sys.stderr and sys.stderr.isatty() and _terminal.acquire(blocking=False)):
        yield lambda share: None
        return
    start, starting = time.monotonic(), threading.Lock()
    shown: list[Any] = []

    def update(share: float) -> None:
        if shown:
            shown[0].update(shown[0].task_ids[0], completed=share)
        elif time.monotonic() - start > _DELAY_SECONDS and starting.acquire(blocking=False):
            shown.append(_bar(title))
            shown[0].start()  # only now, so that Ctrl-C cannot leave the cursor hidden

    try:
        yield update
    finally:
        for bar in shown:
            bar.stop()
        _terminal.release()


def _bar(title: str) -> Any:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(escape(title), total=1)
    return bar
