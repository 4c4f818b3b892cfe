"""Terms from KZ, the product of each Gram matrix with random probes.

A probe z has random signs, so Kz·Lz has the mean tr KL. Most of its variance comes from the leading
components, which the Nyström approximation K̂ = KZ(ZᵀKZ)⁻¹ZᵀK captures. If K̂ and L̂ are built from
other probes than z, then tr K̂L̂ + Kz·Lz − K̂z·L̂z has the same mean and far less variance. Each
quarter of the probes in turn is used in this way with the other three.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.blocks import Block
from labeledsim.kernels.products import Mean, Scatter, product, strips
from labeledsim.kernels.stimulus_side import Grams
from labeledsim.kernels.terms import Own, Probed, Terms
from labeledsim.kernels.types import Floats, Ints, Mask

FOLDS = 4
FEWEST_PROBES = 32
"""With fewer, the standard errors are themselves too uncertain."""
_RIDGE = 1e-4
"""As a share of tr K: above float32's rounding of ZᵀKZ, which may be singular. It adds no bias."""
SLICE_VALUES = 2**20


class Probes(NamedTuple):
    """How to make the probes."""

    number: int
    seed: int
    order: Ints | None
    """The rows by rising label, which is how signs are dealt; None if they come that way."""


def draw(probes: Probes, keep: Mask) -> Floats:
    """Return the signs as (batch, row, probe), given the rows to ``keep``."""
    order = np.arange(keep.shape[1]) if probes.order is None else probes.order
    words = np.random.PCG64(probes.seed).random_raw((len(order), -(-probes.number // 64)))
    bits = np.unpackbits(words.astype("<u8").view(np.uint8), axis=1, count=probes.number)
    signs = 1 - 2 * bits.view(np.int8)
    drawn = np.zeros((*keep.shape, probes.number), np.float32)
    # Rows that are dropped take no signs, as if they had never been there.
    for batch, kept in zip(drawn, keep, strict=True):
        used = order[kept[order]]
        batch[used] = signs[: len(used)]
    return drawn


@dataclass(frozen=True)
class Sketch:
    """One population's KZ as (1, batch, row, probe), and the sums that can be had exactly."""

    scatter: Scatter
    trace: Floats
    total: Floats
    n_neurons: Ints

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: Self) -> "Sketch":
        trace, total = self.trace + other.trace, self.total + other.total
        if self.scatter.means and other.scatter.means:
            ours, theirs = self.scatter.means[0], other.scatter.means[0]
            gap, weight = (ours.value - theirs.value)[0], ours.gap_weight(theirs)
            trace += weight * np.vecdot(gap, gap)
            total += weight * gap.sum(axis=-1) ** 2
        return Sketch(self.scatter + other.scatter, trace, total, self.n_neurons + other.n_neurons)


Sketches = dict[int, Sketch]


@np.errstate(over="ignore", invalid="ignore")
def multiply(block: Block, probes: Floats) -> Sketches:
    """Return what a block of neurons adds to each population's sketch."""
    probes = probes.astype(block.values.dtype, copy=False)
    weights, usable = product(probes.mT, block.values.mT), block.census.usable
    sketches = {}
    for population, columns in block.segments.items():
        values, means = block.values[..., columns], None
        if mean := block.stimulus_means.get(population):
            means = mean, Mean(_project(mean.value[..., None], probes)[..., 0], mean.count)
        scatter = Scatter.of(values, weights[..., columns].astype(values.dtype, copy=False), means)
        total = np.zeros(len(usable))
        if not block.neuron_means:
            total = np.square(values[0].sum(axis=-2, dtype=np.float64)).sum(axis=-1)
        n_neurons = usable[:, columns].sum(axis=1)
        sketches[population] = Sketch(scatter, _squares(values[0]), total, n_neurons)
    return sketches


def of_grams(grams: Grams, probes: Floats) -> Sketches:
    """Return the sketches of whole Gram matrices."""
    return {
        population: Sketch(
            Scatter.of(gram.scatter.matrix, probes.mT),
            np.linalg.trace(gram.scatter.matrix[0]),
            gram.scatter.matrix[0].sum(axis=(1, 2)),
            gram.n_neurons,
        )
        for population, gram in grams.items()
    }


def _squares(values: Floats) -> Floats:
    """Sum each batch's squares along short runs of memory, and those sums in float64."""
    lines = values if abs(values.strides[-1]) <= abs(values.strides[-2]) else values.mT
    runs = (lines[..., start : start + 2**15] for start in range(0, lines.shape[-1], 2**15))
    sums: Floats = np.sum([np.vecdot(run, run) for run in runs], axis=(0, 2), dtype=np.float64)
    return sums


def _project(a: Floats, b: Floats) -> Floats:
    """Return bᵀa in float64, a slice of rows at a time so that neither is converted whole."""
    sums = np.zeros((*a.shape[:-2], b.shape[-1], a.shape[-1]))
    for rows in strips(b, values=SLICE_VALUES):
        ours = a[..., rows, :].astype(np.float64, copy=False)
        theirs = ours if a is b else b[..., rows, :].astype(np.float64, copy=False)
        sums += product(theirs.mT, ours.mT)
    return sums


class _Nystrom(NamedTuple):
    """K̂ = S·inverse·Sᵀ for the columns S of KZ that are ``used``, and K̂z = S·weights."""

    used: Ints
    tested: Ints
    inverse: Floats
    weights: Floats


class _Approximation(NamedTuple):
    """KZ, and the Nyström approximations of K / ``scale``, which has unit trace."""

    applied: Floats
    scale: Floats
    folds: list[_Nystrom]

    @classmethod
    def of(cls, sketch: Sketch, probes: Floats) -> Self:
        applied = sketch.scatter.matrix[0]
        scale = np.where(sketch.trace > 0, sketch.trace, 1)[:, None, None]
        # Measures refuse responses so large or small that this is not finite.
        core = np.nan_to_num(_project(applied, probes) / scale, posinf=0, neginf=0)
        core = (core + core.mT) / 2
        numbers, folds = np.arange(probes.shape[-1]), []
        for tested in np.array_split(numbers, FOLDS):
            used = np.delete(numbers, tested)
            inverse = np.linalg.inv(core[:, used[:, None], used] + _RIDGE * np.eye(len(used)))
            folds.append(_Nystrom(used, tested, inverse, inverse @ core[:, used[:, None], tested]))
        return cls(applied, scale, folds)


def _estimates(x: _Approximation, y: _Approximation) -> Floats:
    """Return each probe's estimate of tr KL, as (probe, batch)."""
    scale = x.scale * y.scale
    dots = _project(y.applied, x.applied) / scale
    estimates = np.linalg.diagonal(dots).copy()
    for ours, theirs in zip(x.folds, y.folds, strict=True):
        used = dots[:, ours.used[:, None], ours.used]
        approximate = np.sum((ours.inverse @ used) * (used @ theirs.inverse), axis=(1, 2))
        explained = np.sum(ours.weights * (used @ theirs.weights), axis=1)
        estimates[:, ours.tested] += approximate[:, None] - explained
    return np.transpose(estimates * scale[:, 0])


@np.errstate(all="ignore")
def sketch_terms(sides: Sequence[Sketches], probes: Floats) -> Terms:
    """Return the terms, with each probe's estimates of those that are not exact."""
    ordered = [[side[population] for population in range(len(side))] for side in sides]
    fits = [[_Approximation.of(sketch, probes) for sketch in side] for side in ordered]
    squares = [np.stack([_estimates(fit, fit) for fit in side], axis=-1) for side in fits]
    cross = np.empty((*squares[0].shape, len(fits[-1])))
    for row, column in np.ndindex(cross.shape[2:]):
        if len(sides) == 2 or row < column:
            cross[..., row, column] = _estimates(fits[0][row], fits[-1][column])
        else:
            cross[..., row, column] = (
                squares[0][..., row] if row == column else cross[..., column, row]
            )
    own = tuple(map(_own, ordered, squares))
    return Terms(own, np.stack([cross.mean(axis=0)] * 3), probed=Probed(tuple(squares), cross))


def _own(sketches: Sequence[Sketch], squares: Floats) -> Own:
    trace, total, n_neurons = (
        np.stack(sums, axis=-1, dtype=np.float64)
        for sums in zip(
            *((each.trace, each.total, each.n_neurons) for each in sketches), strict=True
        )
    )
    return Own(np.stack([squares.mean(axis=0)] * 3), np.stack([trace] * 2), total, n_neurons)
