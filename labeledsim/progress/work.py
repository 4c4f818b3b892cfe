"""The record of how far one piece of work has come."""

from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from threading import get_ident
from typing import Self

from labeledsim.kernels.steps import watcher
from labeledsim.progress.bar import Bar, Position, bar_is_wanted


@dataclass(eq=False)
class _Loop:
    thread: int
    count: int
    done: int = 0


class Work:
    """A ``with`` block whose ``steps`` move a bar. If it fails, steps on other threads stop too.

    The work is one task, unless a scheduler says how many there are.
    """

    def __init__(self, label: str) -> None:
        self.label = label
        self.n_tasks, self.n_finished = 1, 0
        self._loops: list[_Loop] = []
        self._last_share = 0.0
        self._abandoned = False
        self._bar: Bar | None = None

    def __enter__(self) -> Self:
        self._show_bar()
        self._before = watcher.set(self.drive)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._abandoned = error is not None
        watcher.reset(self._before)
        if self._bar:
            self._bar.close()

    def drive[Item](self, items: Iterable[Item], count: int) -> Iterator[Item]:
        """Yield and count the items of one loop, for as long as the work is wanted."""
        loop = _Loop(get_ident(), count)
        self._loops.append(loop)
        try:
            for item in items:
                self._check()
                yield item
                loop.done += 1
        finally:
            self._loops.remove(loop)

    def position(self) -> Position:
        """Count finished tasks whole, and running ones by how far their loops have come."""
        loops = self._loops.copy()
        shares: dict[int, float] = {}
        for loop in reversed(loops):  # An inner loop is a part of one step of the loop around it.
            done = loop.done + shares.get(loop.thread, 0)
            shares[loop.thread] = min(1, done / loop.count) if loop.count else 0
        share = min(1, (self.n_finished + sum(shares.values())) / max(1, self.n_tasks))
        if not loops:  # The bar stays where the last loop left it.
            return max(share, self._last_share), ""
        self._last_share = share
        # One long task among many short ones hardly moves the bar, so its steps are given too.
        longest = max(loops, key=lambda loop: loop.count)
        out_of = f" of {longest.count:,}" if longest.count else ""
        return share, f"step {longest.done + 1:,}{out_of}"

    def _show_bar(self) -> None:
        if self._bar is None and bar_is_wanted():
            self._bar = Bar(self.label, self.position)

    def _check(self) -> None:
        if self._abandoned:
            raise CancelledError("The call that wanted this result has ended.")
