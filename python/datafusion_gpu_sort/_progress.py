"""A line on the terminal that follows long work, and is gone when that ends."""

import shutil
import sys
import threading
import time

# Shorter work shows nothing.
FIRST_DRAW_SECONDS = 0.5
BAR_CELLS = 24
ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """The compiled part calls it while it waits."""

    def __init__(self, is_enabled: bool) -> None:
        self._start = time.monotonic()
        self._is_enabled = is_enabled
        self._is_drawn = False

    def __call__(self, phase: str | None, share: float | None) -> None:
        seconds = time.monotonic() - self._start
        # The lines of several threads would overwrite each other.
        is_seen = threading.current_thread() is threading.main_thread() and sys.stderr and sys.stderr.isatty()
        if self._is_enabled and is_seen and seconds >= FIRST_DRAW_SECONDS:
            done = round(BAR_CELLS * (share or 0))
            bar = "" if share is None else f"[{'#' * done}{'.' * (BAR_CELLS - done)}] {share:4.0%}  "
            line = f"{bar}{seconds:.1f} s  {phase or 'working'}"
            print(ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
            self._is_drawn = True

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_drawn:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)
