"""Long loops inside a task, which show their progress and stop when nobody waits any more."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

Watcher = Callable[[Iterable[Any], int], Iterator[Any]]

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
"""What drives this thread's loops. ``labeledsim.progress`` sets it."""


def steps[Item](items: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield ``count`` items, each a short piece of work. A ``count`` of 0 means unknown."""
    watch = watcher.get()
    return watch(items, count) if watch else iter(items)
