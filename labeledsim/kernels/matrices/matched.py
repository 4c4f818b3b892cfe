"""The measures of subsamples of equal size."""

import numpy as np

from labeledsim.kernels.blocks import pooled
from labeledsim.kernels.blocks.centring import centre_columns
from labeledsim.kernels.matrices.populations import Population, UndefinedError
from labeledsim.kernels.measures.formulas import of_plain_sums
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.types import Array, Center, Ints


def matched(
    size: int,
    n_draws: int,
    seed: int,
    center: Center,
    same_neurons: bool,
    pooled_trials: int,
    x: Population,
    y: Population,
) -> dict[str, Array]:
    """Compare ``size`` neurons of each side, and never a neuron with itself."""
    distinct = len(np.union1d(x.columns, y.columns)) if same_neurons else 2 * size
    if min(x.n_neurons, y.n_neurons) < size or distinct < 2 * size:
        raise UndefinedError(f"too few neurons for two samples of {size}")
    shared = np.isin(x.columns, y.columns) if same_neurons else np.zeros(0, bool)
    sums, chances = [], []
    for draw in range(n_draws):
        # A group's sample does not depend on what it is compared with, unless the two overlap.
        ours = np.random.default_rng([seed, 0, draw]).permutation(x.n_neurons)
        theirs = np.random.default_rng([seed, 1, draw]).permutation(y.n_neurons)
        if shared.any():
            ours = ours[~shared[ours] | (np.cumsum(shared[ours]) <= y.n_neurons - size)]
            theirs = theirs[~np.isin(y.columns[theirs], x.columns[ours[:size]])]
        a, b = _sample(x, ours[:size], center), _sample(y, theirs[:size], center)
        sums.append((*a.sums, *b.sums, a.inner(b)))
        if pooled_trials:
            chances.append(_pooled_chance(a, b, pooled_trials))
    columns = list(np.transpose(sums))
    found = of_plain_sums(columns[:4], columns[4:8], columns[8], len(x.rows))
    found["chance"] = np.array(chances) if pooled_trials else found["chance"]
    failed = found["status"][found["status"] != OK]
    return found | {"status": np.array(f"in some draws, {failed[0]}" if len(failed) else OK)}


def _sample(x: Population, neurons: Ints, center: Center) -> Population:
    values = x.values[:, neurons]
    if center == "neuron":
        centre_columns(values.T[None, None], np.ones((1, len(neurons)), bool))
    return x.with_values(values)


@np.errstate(divide="ignore", invalid="ignore")
def _pooled_chance(x: Population, y: Population, n_trials: int) -> float:
    keep = pooled.in_runs(np.ones(len(x.rows), bool), x.rows, n_trials)
    ours, theirs = (
        pooled.in_runs(np.vecdot(each.values, each.values), x.rows, n_trials)[None, None]
        for each in (x, y)
    )
    mean = pooled.shuffled_product(ours, theirs, pooled.count_trials(keep[None], n_trials))
    return float(mean[0, 0, 0] / np.sqrt(x.squares) / np.sqrt(y.squares))
