"""The progress bar, and the option that says where it is shown."""

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Literal, TextIO

_DELAY = 2.0
"""Seconds of work before a bar appears."""
_REDRAW = 0.1
"""Seconds between drawings."""
_options: dict[str, object] = {"progress": "auto"}

Position = tuple[float, str]
"""The share of the work that is done, and a few words to put beside the bar."""


def set_options(*, progress: bool | Literal["auto"]) -> AbstractContextManager[object]:
    """Set options for the whole process: from now on, or for the length of a ``with`` block.

    Parameters
    ----------
    progress : {"auto", True, False}
        Whether work that lasts over two seconds shows a bar on stderr. The default, ``"auto"``,
        shows one on a terminal or in a notebook. True shows one in a log too.

    Examples
    --------
    >>> x = ls.from_array([[1, 0], [2, 5], [4, 4]])
    >>> with ls.set_options(progress=False):
    ...     x.sim.cka(x).round(3).item()
    1.0
    """
    if progress not in ("auto", True, False):
        raise ValueError(f"progress must be 'auto', True or False; got {progress!r}.")
    undo = ExitStack()
    undo.callback(_options.update, dict(_options))
    _options["progress"] = progress
    return undo


def bar_is_wanted() -> bool:
    if _options["progress"] != "auto":
        return bool(_options["progress"])
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Bar:
    """Draws from a thread of its own, so that its clock runs even during one long step."""

    def __init__(self, label: str, position: Callable[[], Position]) -> None:
        self._closed = threading.Event()
        self._drawer = threading.Thread(
            target=self._draw, args=(label, position, sys.stderr), daemon=True
        )
        self._drawer.start()

    def close(self) -> None:
        """Erase the bar, if it has appeared."""
        self._closed.set()
        self._drawer.join(timeout=1)  # It may be waiting for a busy scheduler.

    def _draw(self, label: str, position: Callable[[], Position], stream: TextIO) -> None:
        if self._closed.wait(_DELAY):
            return
        from tqdm import tqdm

        # Left to itself, tqdm starts a lasting thread, and its lock fixes the method by which
        # multiprocessing starts processes.
        tidy: type[tqdm[None]] = type("tidy", (tqdm,), {"monitor_interval": 0})
        tidy.set_lock(threading.RLock())
        # There is no estimate of the time left, because tasks differ widely in length.
        layout = "{l_bar}{bar}| {elapsed}{postfix}"
        with tidy(
            desc=label, total=1, file=stream, leave=False, dynamic_ncols=True, bar_format=layout
        ) as bar:
            bar.start_t -= _DELAY
            while not self._closed.is_set():
                bar.n, words = position()
                bar.set_postfix_str(words)
                self._closed.wait(_REDRAW)
