"""Replace each side that has trials by its Gram matrices without trial noise."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from labeledsim.engine.job import Job, KernelNeeds
from labeledsim.engine.neuronwise import Neurons, sum_neurons
from labeledsim.engine.source import Axes, Complaint, Source, StoredGram
from labeledsim.kernels.geometry import crossvalidated_gram
from labeledsim.kernels.types import Array, Ints
from labeledsim.model.comparison import Comparison
from labeledsim.model.complaints import INFINITE, SINGLE_REPEAT, reworded
from labeledsim.model.roles import TRIAL


def without_noise(comparison: Comparison) -> Comparison:
    job = comparison.job
    repeated = {at: source for at, source in job.sources.items() if source.n_trials > 1}
    if not repeated:
        raise ValueError(
            f"metric='crossvalidated' needs a {TRIAL!r} dim with at least 2 repeats. "
            "Pass the single trials, or use metric='euclidean'."
        )
    sides = [
        _grams(job, repeated[at]) if at in repeated else side for at, side in enumerate(job.sides)
    ]
    return replace(comparison, job=replace(job, sides=tuple(sides)))


def _grams(job: Job, source: Source) -> StoredGram:
    """Stream one side with its trials among the rows, and its batches among the populations."""
    trials, batch, rows, columns = source.axes
    _, n_batch, n_rows, n_columns = source.axes.sizes(source.array.shape)
    used = np.arange(n_rows) if source.rows is None else source.rows
    populations = np.zeros(n_columns, int) if source.populations is None else source.populations
    complain = reworded(source, SINGLE_REPEAT)

    def flattened(complain: Complaint) -> Complaint:
        return partial(_complain, complain, source.n_trials, n_columns)

    raw = replace(
        source,
        axes=Axes((), (), (*rows, *trials), (*batch, *columns)),
        batch=None,
        rows=(used[:, None] * source.n_trials + np.arange(source.n_trials)).ravel(),
        populations=(np.arange(n_batch)[:, None] * source.n_populations + populations).ravel(),
        n_populations=n_batch * source.n_populations,
        complain=flattened(reworded(source, INFINITE)),
    )
    shape, size = (n_batch, source.n_populations), len(used)
    needs = KernelNeeds(bytes_per_value=40, fixed_bytes=8 * raw.n_populations * size**2)
    found = sum_neurons(
        replace(
            job, sides=(raw,), goal="neurons", missing="raise", padded_rows=False, kernel=needs
        ),
        job.on_device(partial(_add_block, job.missing, used, flattened(complain))),
        partial(_stack, raw.n_populations),
        {"gram": ((*shape, size, size), np.float64), "n_neurons": (shape, np.int64)},
    )
    batches = np.arange(n_batch) if source.batch is None else source.batch
    return StoredGram(
        found["gram"], found["n_neurons"], batches, np.arange(size), np.arange(size), complain
    )


def _complain(
    complain: Complaint, n_trials: int, n_columns: int, _: int, row: int, column: int
) -> Exception:
    return complain(column // n_columns, row // n_trials, column % n_columns)


def _add_block(missing: str, used: Ints, complain: Complaint, block: Neurons) -> dict[int, Any]:
    trials = block.values.reshape(len(used), -1, len(block.numbers))
    count = np.sum(trials == trials, axis=1)
    usable = count.any(axis=0)
    gaps = (count < 2) & usable
    if missing == "raise" and gaps.any():
        row, column = np.argwhere(gaps)[0]
        raise complain(0, used[row] * trials.shape[1], block.numbers[column])
    if missing == "drop_neurons":
        usable &= ~gaps.any(axis=0)
    sums = {}
    for population in np.unique(block.populations).tolist():
        members = usable & (block.populations == population)
        gram = crossvalidated_gram(trials[..., members])
        lacking = gaps[:, members].any(axis=1)
        gram[lacking] = gram[:, lacking] = np.nan
        sums[population] = {"gram": gram, "n_neurons": members.sum()}
    return sums


def _stack(count: int, sums: Mapping[int, Any]) -> dict[str, Array]:
    return {name: np.stack([sums[at][name] for at in range(count)]) for name in sums[0]}
