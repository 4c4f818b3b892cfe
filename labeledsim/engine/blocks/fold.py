"""What one task does: it reads, prepares and multiplies some blocks in turn, and adds them up."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from labeledsim.engine.blocks.prepare import Context, Rules, Surveys, prepare
from labeledsim.engine.blocks.read import Feed, raw_blocks
from labeledsim.engine.blocks.schedule import Blocking, Panel
from labeledsim.engine.graph import add
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Floats, Mask


class Sweep(NamedTuple):
    """What to do along the inner axis of some panels."""

    function: Callable[..., Any]
    """Takes a block of each panel, in a list, and then the sweep's arguments."""
    panels: Sequence[Panel]
    make_block: Callable[[Floats, Context], Any] = prepare
    combine: Callable[..., Any] | None = None
    """Adds two results, given the same arguments. By default they add with ``+``, key by key."""
    alone: bool = False
    """Whether nothing else runs beside it, so that its tasks may share all the cores."""

    def add(self, left: Any, right: Any, *args: Any) -> Any:
        return self.combine(left, right, *args) if self.combine else add(left, right)


class Run(NamedTuple):
    """Some consecutive blocks of a sweep."""

    sweep: Sweep
    batch: range
    blocks: range
    feeds: Sequence[Feed]
    rules: Rules


def fold_run(
    run: Run,
    blockings: Sequence[Blocking],
    pieces: Sequence[Sequence[Array]],
    known: tuple[Mask, Mask, Surveys, None],
    *args: Any,
) -> Any:
    """Return the sum over a run. A panel that is given no ``pieces`` is read here.

    ``known`` is what earlier passes found: the halves, the rows to keep and the neurons' surveys.
    """
    sweep, (halves, keep, surveys, _gate) = run.sweep, known

    def blocks_of(panel: Panel, blocking: Blocking, feed: Feed, given: Any) -> Iterator[Any]:
        windows = blocking.windows(run.batch, panel.number, run.blocks)
        raws = raw_blocks(blocking.grid, windows, feed, given, halves)
        for window in windows:
            context = Context(panel.side, blocking.grid, window, run.rules, keep, surveys)
            yield sweep.make_block(next(raws), context)

    panels = list(map(blocks_of, sweep.panels, blockings, run.feeds, pieces, strict=True))
    total = None
    for _ in steps(run.blocks, len(run.blocks)):
        part = sweep.function([next(blocks) for blocks in panels], *args)
        total = part if total is None else sweep.add(total, part, *args)
        del part
    return total
