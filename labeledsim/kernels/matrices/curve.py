"""CKA as a function of the numbers of neurons and of stimuli, by theory and by subsampling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from labeledsim.kernels.blocks import pooled
from labeledsim.kernels.matrices import terms
from labeledsim.kernels.matrices.populations import Representation, UndefinedError
from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.products.product import product
from labeledsim.kernels.steps import steps
from labeledsim.kernels.terms.mixed import shares
from labeledsim.kernels.terms.record import PLAIN
from labeledsim.kernels.types import Array, Floats, Ints

VARIABLES = "predicted", "observed", "observed_std", "denoised", "denoised_std"
_PREDICTION_DRAWS = 2000
_MOST_SPREAD_DRAWS = 200
"""Enough to give an SD within about 5%."""


@dataclass(frozen=True)
class Curve:
    """The points of a curve, and how to draw the subsamples."""

    n_neurons: tuple[int, ...]
    n_stimuli: tuple[int, ...]
    n_rows: int
    n_draws: int
    seed: int
    corrections: Corrections
    pooled_trials: int

    def workspace(self, n_recorded: int, n_halves: int) -> int:
        """Return the bytes in use for a population of ``n_recorded`` neurons."""
        # Some rows of x, as taken and in float64, and its product with the other's Gram matrix.
        responses = (2 * n_halves + 1) * self.n_rows * n_recorded
        # That matrix as taken, centred and scaled, and that of x as a part and two sums.
        matrices = responses + 6 * self.n_rows**2
        # The neurons of one prediction, and two copies of their norms.
        prediction = 3 * max(n_recorded, *self.n_neurons)
        # Three values for each draw, and the copies of them from which means and SDs are made.
        draws = 3 * 4 * len(self.n_stimuli) * len(self.n_neurons) * self.n_draws
        sizes = np.minimum(self.n_neurons, n_recorded).tolist()
        samples = max(terms.stack_bytes(self.n_rows, n, self.n_rows, self.n_draws) for n in sizes)
        measured = terms.BYTES_PER_DRAW * self.n_draws
        return 8 * (matrices + prediction + draws) + n_halves * samples + measured

    def __call__(self, x: Representation, y: Representation) -> dict[str, Array]:
        """Return means and SDs, each (n_stimuli, n_neurons)."""
        if x.n_neurons < 2:
            raise UndefinedError("x has fewer than 2 neurons")
        shape = len(self.n_stimuli), len(self.n_neurons)
        draws, spreads = np.full((3, *shape, self.n_draws), np.nan), np.full((2, *shape), np.nan)
        for at, size in enumerate(self.n_stimuli):
            for which, rows in self._stimulus_draws(len(x.rows), size):
                ours, theirs = _on_rows(x, y, rows, self.pooled_trials)
                draws[0, at, :, which] = self._predicted(ours, theirs, which)
                draws[1:, at][..., which] = self._neuron_draws(ours, theirs, self.n_neurons, which)
            spreads[:, at] = self._spreads(x, y, len(x.rows) if size == self.n_rows else size)
        # A few neurons may leave a draw with no signal; the rest still say what to expect.
        predicted, observed, denoised = np.ma.masked_invalid(draws).mean(axis=-1).filled(np.nan)
        found = predicted, observed, spreads[0], denoised, spreads[1]
        return dict(zip(VARIABLES, found, strict=True))

    def _stimulus_draws(self, available: int, size: int) -> Iterator[tuple[range, Ints]]:
        """Yield the stimuli of each draw; asking for every row means every one that is in use."""
        if size in (self.n_rows, available):
            yield range(self.n_draws), np.arange(available)
        elif size < available:
            for draw in steps(range(self.n_draws), self.n_draws):
                rng = np.random.default_rng([self.seed, 0, size, draw])
                yield range(draw, draw + 1), rng.choice(available, size, replace=False)

    def _spreads(self, x: Representation, y: Representation, n_stimuli: int) -> Floats:
        """Return the SDs of plain and denoised CKA between new experiments, as (2, n_neurons)."""
        sizes, available = self.corrections.sizes[0], len(x.rows)
        population = inf if sizes is None else float(sizes[x.number])
        n_neurons = [_as_variable(size, x.n_neurons, population) for size in self.n_neurons]
        n_rows = _as_variable(n_stimuli, available, inf if self.corrections.stimuli else available)
        count = min(self.n_draws, _MOST_SPREAD_DRAWS)
        found = np.full((2, len(n_neurons), count), np.nan)
        for draw in steps(range(count), count) if max(n_neurons) and n_rows >= 4 else ():
            rng = np.random.default_rng([self.seed, 3, n_stimuli, draw])
            # Only the neurons that this draw needs are centred again.
            chosen = rng.choice(x.n_neurons, max(n_neurons), replace=False)
            few = replace(x, n_neurons=len(chosen), responses=x.block.values.take(chosen, axis=-1))
            rows = np.sort(rng.choice(available, n_rows, replace=False))
            ours, theirs = _on_rows(few, y, rows, self.pooled_trials)
            found[..., [draw]] = self._neuron_draws(ours, theirs, n_neurons, range(draw, draw + 1))
        return np.asarray(np.ma.masked_invalid(found).std(axis=-1, ddof=1).filled(np.nan))

    def _neuron_draws(
        self, x: Representation, y: Representation, n_neurons: Sequence[int], which: range
    ) -> Floats:
        """Return plain and denoised CKA as (2, n_neurons, draw)."""
        found = np.full((2, len(n_neurons), len(which)), np.nan)
        corrections, by_neuron = self.corrections, x.block.values[:, 0].mT
        if (sizes := corrections.sizes[0]) is not None:
            corrections = replace(corrections, sizes=(sizes[[x.number]], None))
        for at, size in enumerate(n_neurons):
            if 2 <= size <= x.n_neurons:
                seeds = steps(([self.seed, 2, size, draw] for draw in which), len(which))
                rngs = map(np.random.default_rng, seeds)
                chosen = (rng.choice(x.n_neurons, size, replace=False) for rng in rngs)
                stacks = terms.in_stacks(chosen, len(x.rows) * size)
                taken = (by_neuron[:, each].mT.astype(np.float64, copy=False) for each in stacks)
                samples = (Representation.of(each, x.counts) for each in taken)
                sums = (terms.terms_of(each, y, by_neuron=True) for each in samples)
                measured = terms.measures(sums, len(x.rows), corrections)
                found[:, at] = measured["naive"], measured["unclipped"].clip(0, 1)
        return found

    @np.errstate(divide="ignore", invalid="ignore")
    def _predicted(self, x: Representation, y: Representation, which: range) -> Floats:
        """Return the mean plain CKA of samples of each size.

        A sample's tr K² is its neurons' squared norms, plus its distinct pairs, whose share varies
        little between samples. So only two numbers for each neuron need to be drawn.
        """
        x = Representation.of(x.values[None, None])
        # In float64, since the pairs' part is what is left of tr K² without a few huge neurons.
        wide = x.values if x.n_neurons >= len(x.rows) else x.values.T
        parts = Representation.of(wide[None, None]).in_parts()
        strips = (part.values[0, 0].astype(np.float64) for part in parts)
        squares = np.sum(sum(product(each, each) for each in strips) ** 2)
        norms = np.einsum("pn,pn->n", x.values, x.values, dtype=np.float64)
        distinct = (squares - norms @ norms) / (norms.sum() ** 2 - norms @ norms)
        gram = y.gram[None, None] / np.sqrt(terms.own_terms(y).squares[PLAIN].item())
        gram = gram.astype(x.values.dtype)  # It has norm 1, so float32 holds the products.
        by_part = [shares(part.values, gram, gram.dtype)[PLAIN, 0] for part in x.in_parts()]
        aligned = np.concatenate(by_part, dtype=np.float64)

        repeats = -(-_PREDICTION_DRAWS * len(which) // self.n_draws)
        rng = np.random.default_rng([self.seed, 1, which.start])
        means = np.zeros(len(self.n_neurons))
        for at, size in enumerate(self.n_neurons):
            for _ in steps(range(repeats), repeats):
                # Beyond what was recorded, new neurons are taken to be like the recorded ones.
                chosen = rng.choice(x.n_neurons, size, replace=size > x.n_neurons)
                drawn = norms[chosen]
                same, total = drawn @ drawn, drawn.sum()
                means[at] += aligned[chosen].sum() / np.sqrt(same + (total**2 - same) * distinct)
        return np.minimum(means / repeats, 1)


def _as_variable(size: int, recorded: int, population: float) -> int:
    """Return the size of the subsamples that vary as much as new samples of ``size`` would.

    Variance goes as 1/size − 1/population for new samples, but as 1/size − 1/recorded for
    subsamples, which overlap. So halves of a recording vary as new recordings of its size do.
    Beyond what was recorded, the result is 0.
    """
    return round(1 / (1 / size + 1 / recorded - 1 / population)) if size <= recorded else 0


def _on_rows(
    x: Representation, y: Representation, rows: Ints, n_trials: int
) -> tuple[Representation, Representation]:
    """Return some rows of both sides. If any are left out, centre them again in float64."""
    keep, values, counts = np.ones(len(rows), bool), x.block.values, None
    if n_trials:
        keep, rows = (pooled.with_all_trials(each, x.rows[rows], n_trials) for each in (keep, rows))
        counts = pooled.count_trials(keep[None], n_trials)
    # Pooled residuals are centred within each stimulus. Other rows are centred all together.
    together = n_trials or len(rows)
    if n_trials or len(rows) < len(x.rows):
        values = values[:, :, rows].astype(np.float64, copy=False)
        pooled.centre_trials(values, keep[None], together)
    gram = y.grams[0].scatter.matrix[..., rows[:, None], rows].astype(np.float64, order="C")
    pooled.recentre_trials(gram, keep[None], together)
    ours = replace(x, rows=rows, responses=values, counts=counts)
    return ours, replace(y, rows=rows, given_gram=gram)
