"""The sketch route: the stimulus route, with KZ in place of each Gram matrix K."""

from collections.abc import Sequence
from operator import getitem

import numpy as np

from labeledsim.engine import stored
from labeledsim.engine.graph import Ref
from labeledsim.engine.schedule import Panel
from labeledsim.engine.sweeps import Site, Sweeps
from labeledsim.kernels import sketch
from labeledsim.kernels.blocks import Block
from labeledsim.kernels.sketch import Probes, Sketches
from labeledsim.kernels.types import Floats, Mask


def sketch_terms(sweeps: Sweeps) -> Ref:
    graph, job = sweeps.graph, sweeps.job
    probes = graph.call(_draw, job.probes, (len(sweeps.batch), job.n_rows), sweeps.keep)

    def leaf(sites: list[Site]) -> Ref:
        return sweeps.on_blocks(_multiply, sites, tuple(site.side for site in sites), probes)

    found = {
        side: sweeps.multiply(
            job.on_device(sketch.of_grams),
            stored.grams(graph, gram, sweeps.batch, sweeps.keep, job.center),
            probes,
        )
        for side, gram in job.stored.items()
    }
    for company in sweeps.schedule.companies:
        total = sweeps.fold([Panel(side, 0) for side in company], leaf)
        found |= {side: graph.call(getitem, total, side) for side in company}
    sides = [found[side] for side in sorted(found)]
    return graph.call(job.on_device(sketch.sketch_terms), sides, probes)


def _draw(probes: Probes, shape: tuple[int, int], keep: Mask | None) -> Floats:
    return sketch.draw(probes, np.ones(shape, bool) if keep is None else keep)


def _multiply(blocks: Sequence[Block], sides: Sequence[int], probes: Floats) -> dict[int, Sketches]:
    return {side: sketch.multiply(block, probes) for side, block in zip(sides, blocks, strict=True)}
