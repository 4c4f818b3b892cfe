"""Distances between each trial's noise subspace and the signal's subspaces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numba.extending import intrinsic
from numpy.typing import DTypeLike
from scipy.stats import kstwo

from labeledsim.kernels.compiling import compiled
from labeledsim.kernels.noise.subspaces.design import LEVELS, Pairing
from labeledsim.kernels.types import Array, Floats, Ints, Mask, SizedRecord


@dataclass(frozen=True)
class Overlaps(SizedRecord):
    """Counts of neurons, which add up over blocks and broadcast to (subspace, stimulus, trial)."""

    recorded: Ints
    noise: Ints
    signal: Ints
    """Those of the subspace that were recorded on the trial."""
    both: Ints

    @classmethod
    def count(cls, noise: Mask, subspaces: Mask, recorded: Mask | None, dtype: DTypeLike) -> Self:
        """Count in a ``dtype`` that holds the whole population. The masks have neurons first."""
        if recorded is None:
            recorded = np.ones((len(noise), 1, 1), bool)
        with_everyone = _pack(np.column_stack([subspaces, np.ones(len(subspaces), bool)]))

        def shared(trials: Mask) -> Ints:
            counts = np.zeros((with_everyone.shape[1], trials[0].size), dtype)
            _add_shared(with_everyone, _pack(trials.reshape(len(trials), -1)), counts)
            return counts.reshape(-1, *trials.shape[1:])

        with_recorded, with_noise = shared(recorded), shared(noise)
        return cls(with_recorded[-1], with_noise[-1], with_recorded[:-1], with_noise[:-1])

    def __add__(self, other: Self) -> Overlaps:
        return Overlaps(*map(np.add, vars(self).values(), vars(other).values(), strict=True))

    @np.errstate(invalid="ignore")
    def hamming(self) -> Floats:
        """Return the fraction of the recorded neurons that differ: NaN where there are none."""
        return np.asarray(((self.noise - self.both) + (self.signal - self.both)) / self.recorded)

    @np.errstate(invalid="ignore")
    def projection(self) -> Floats:
        """Return |A ∩ B| / √(|A| |B|): NaN where either set is empty."""
        sizes = np.multiply(self.noise, self.signal, dtype=float)
        return np.asarray(np.divide(self.both, np.sqrt(sizes, out=sizes), out=sizes))


def describe(hamming: Floats, projection: Floats, pairing: Pairing) -> dict[str, Any]:
    """Sum up the pairs of one kind of subspace."""
    hammings, projections = _samples(hamming, pairing), _samples(projection, pairing)
    result: dict[str, Any] = {"n_pairs": [len(sample) for sample in hammings]}
    for name, samples in {"hamming": hammings, "projection": projections}.items():
        result[name] = [sample.mean() if len(sample) else np.nan for sample in samples]
        result[f"{name}_cdf"] = [_cumulative(sample, LEVELS) for sample in samples]
    result["effect"] = result["hamming"][1] - result["hamming"][0]
    result["ks_statistic"], result["ks_p_value"] = _kolmogorov_smirnov(*hammings)
    return result


def _samples(values: Floats, pairing: Pairing) -> list[Floats]:
    """Return the defined values of each relation, sorted."""
    samples = [values[pairing.rows][pairs].ravel() for pairs in pairing.pairs]
    for sample in samples:
        sample.sort()
    return [sample[: np.searchsorted(sample, np.nan)] for sample in samples]


@np.errstate(invalid="ignore")
def _cumulative(sample: Floats, levels: Floats, side: Any = "right") -> Floats:
    return np.asarray(np.searchsorted(sample, levels, side) / len(sample))


def _kolmogorov_smirnov(a: Floats, b: Floats) -> tuple[float, float]:
    """Do SciPy's two-sided, asymptotic ``ks_2samp`` on samples that are sorted already."""
    # The largest gap lies at or just before a step of either distribution.
    steps = np.unique(a)
    statistic = max(
        np.abs(_cumulative(a, steps, side) - _cumulative(b, steps, side)).max()
        for side in ("left", "right")
    )
    return statistic, float(kstwo.sf(statistic, round(len(a) * len(b) / (len(a) + len(b)))))


@compiled
def _pack(masks: Mask) -> Array:
    """Turn (neuron, set) into (word, set), with 64 neurons in a word."""
    words = np.zeros(((len(masks) + 63) // 64, masks.shape[1]), np.uint64)
    for neuron in range(len(masks)):
        members, word, place = masks[neuron], words[neuron // 64], np.uint64(neuron % 64)
        for at in range(len(word)):
            word[at] |= np.uint64(members[at]) << place
    return words


def _population_count(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


_count_bits = cast(Callable[[Any], Any], intrinsic(_population_count))


@compiled
def _add_shared(few: Array, many: Array, counts: Ints) -> None:
    """Add the size of each intersection. For 0s and 1s, this is several times quicker than BLAS."""
    for row in range(few.shape[1]):
        out = counts[row]
        for word in range(len(few)):
            ours, theirs = few[word, row], many[word]
            for at in range(len(out)):
                out[at] += _count_bits(ours & theirs[at])
