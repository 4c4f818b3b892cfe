"""CKA as a function of the numbers of neurons and of stimuli, by theory and by subsampling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from labeledsim.kernels.blocks import pooled
from labeledsim.kernels.blocks.block import Block
from labeledsim.kernels.blocks.centring import centre_columns, recentre_gram
from labeledsim.kernels.blocks.gaps import Census
from labeledsim.kernels.matrices.populations import Population, UndefinedError
from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.measures.formulas import similarity
from labeledsim.kernels.products.product import Scatter, product
from labeledsim.kernels.terms import margins
from labeledsim.kernels.terms.mixed import mixed_terms, shares, wide_terms
from labeledsim.kernels.terms.record import PLAIN, Details, Own
from labeledsim.kernels.terms.stimulus_side import Gram, Grams, diagonals
from labeledsim.kernels.types import Array, Floats, Ints, middle

_PREDICTION_DRAWS = 2000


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

    def __call__(self, x: Population, y: Population) -> dict[str, Array]:
        """Return means and SDs, each (n_stimuli, n_neurons)."""
        assert x.halves is not None
        assert y.grams is not None
        if x.n_neurons < 2:
            raise UndefinedError("x has fewer than 2 neurons")
        draws = np.full((3, len(self.n_stimuli), len(self.n_neurons), self.n_draws), np.nan)
        whole = x.halves[:, None].astype(np.float64, copy=False)
        for at, size in enumerate(self.n_stimuli):
            for which, rows in self._stimulus_draws(len(x.rows), size):
                matrix: Floats = y.grams[:, None, rows[:, None], rows].astype(np.float64)
                values, matrix, counts = (
                    _pooled(whole[:, :, rows], matrix, x.rows[rows], self.pooled_trials)
                    if self.pooled_trials
                    else _centred(whole, matrix, rows)
                )
                wide = {0: Gram(Scatter(matrix), np.array([y.n_neurons]))}
                draws[:, at, :, which.start : which.stop] = self._neuron_draws(
                    values, counts, wide, x.number, which
                )
        # A few neurons may leave a draw with no signal; the rest still say what to expect.
        defined = np.ma.masked_invalid(draws)
        (predicted, observed, denoised), spread = (
            defined.mean(axis=-1),
            defined.std(axis=-1, ddof=1),
        )
        found = {
            "predicted": predicted,
            "observed": observed,
            "observed_std": spread[1],
            "denoised": denoised,
            "denoised_std": spread[2],
        }
        return {name: each.filled(np.nan) for name, each in found.items()}

    def _stimulus_draws(self, available: int, size: int) -> Iterator[tuple[range, Ints]]:
        """Yield the stimuli of each draw; asking for every row means every one that is in use."""
        if size in (self.n_rows, available):
            yield range(self.n_draws), np.arange(available)
        elif size < available:
            for draw in range(self.n_draws):
                rng = np.random.default_rng([self.seed, 0, size, draw])
                yield range(draw, draw + 1), rng.choice(available, size, replace=False)

    def _neuron_draws(
        self, values: Floats, counts: Ints | None, wide: Grams, population: int, which: range
    ) -> Floats:
        """Return predicted, observed and denoised CKA as (3, n_neurons, draw)."""
        found = np.full((3, len(self.n_neurons), len(which)), np.nan)
        own, recorded = wide_terms(wide), values.shape[-1]
        repeats = -(-_PREDICTION_DRAWS * len(which) // self.n_draws)
        rng = np.random.default_rng([self.seed, 1, which.start])
        gram = wide[0].scatter.matrix[PLAIN, 0] / np.sqrt(own.squares[PLAIN, 0, 0])
        found[0] = _predicted(middle(values)[0], gram, self.n_neurons, repeats, rng)[:, None]
        sizes = self.corrections.sizes[0]
        corrections = replace(
            self.corrections, sizes=(sizes if sizes is None else sizes[[population]], None)
        )
        for at, size in enumerate(self.n_neurons):
            for place, draw in enumerate(which if size <= recorded else ()):
                chosen = np.random.default_rng([self.seed, 2, size, draw]).choice(
                    recorded, size, replace=False
                )
                found[1:, at, place] = _measured(
                    values[..., chosen], counts, wide, own, corrections
                )
        return found


def _centred(whole: Floats, gram: Floats, rows: Ints) -> tuple[Floats, Floats, Ints | None]:
    """Centre some rows of x and, in place, the other side's Gram matrix of them."""
    values, every = whole, np.ones((1, len(rows)), bool)
    if len(rows) < whole.shape[2]:
        values = whole[:, :, rows]
        centre_columns(values, every)
    recentre_gram(gram, every)
    return values, gram, None


def _pooled(
    values: Floats, gram: Floats, rows: Ints, n_trials: int
) -> tuple[Floats, Floats, Ints | None]:
    """Centre some rows of pooled residuals within each stimulus, and count its trials."""
    keep = pooled.in_runs(np.ones(len(rows), bool), rows, n_trials)[None]
    values = pooled.in_runs(values, rows, n_trials, 2)
    gram = pooled.in_runs(pooled.in_runs(gram, rows, n_trials, 2), rows, n_trials, 3)
    pooled.centre_runs(values, keep, n_trials)
    pooled.recentre_runs(gram, keep, n_trials)
    return values, gram, pooled.count_trials(keep, n_trials)


def _measured(
    values: Floats, counts: Ints | None, wide: Grams, own: Own, corrections: Corrections
) -> Sequence[Floats]:
    _, _, n_rows, n_columns = values.shape
    census = Census(np.ones((1, n_columns), bool), np.full((1, n_columns), -1))
    block = Block(values, {0: slice(0, n_columns)}, census, counts=counts)
    ours = Details(margins.diagonal(block, 1), margins.membership(block), margins.norms(block))
    terms = replace(
        mixed_terms(block, wide, own), details=(ours, Details(diagonals(wide))), counts=counts
    )
    found = similarity(corrections, terms, np.array([n_rows]))
    return found["naive"][0, 0, 0], np.clip(found["cka"][0, 0, 0], 0, 1)


@np.errstate(divide="ignore", invalid="ignore")
def _predicted(
    x: Floats, gram: Floats, sizes: Sequence[int], repeats: int, rng: np.random.Generator
) -> Floats:
    """Return the mean plain CKA of samples of each size, against a Gram matrix of norm 1.

    A sample's tr K² is its neurons' squared norms, plus its distinct pairs, whose share varies
    little between samples. So only two numbers for each neuron need to be drawn.
    """
    norms, recorded = np.einsum("pn,pn->n", x, x), x.shape[1]
    small = product(x, x) if len(x) < recorded else product(x.T, x.T)
    distinct = (np.vdot(small, small) - norms @ norms) / (norms.sum() ** 2 - norms @ norms)
    aligned, means = shares(x[None, None], gram[None, None])[PLAIN, 0], np.zeros(len(sizes))
    for at, size in enumerate(sizes):
        for _ in range(repeats):
            # Beyond what was recorded, new neurons are taken to be like the recorded ones.
            chosen = rng.choice(recorded, size, replace=size > recorded)
            same, total = norms[chosen] @ norms[chosen], norms[chosen].sum()
            means[at] += aligned[chosen].sum() / np.sqrt(same + (total**2 - same) * distinct)
    return np.minimum(means / repeats, 1)
