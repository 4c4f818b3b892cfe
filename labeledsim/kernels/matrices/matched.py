"""The measures of subsamples of equal size."""

from collections.abc import Iterator

import numpy as np

from labeledsim.kernels.blocks.centring import centre_columns
from labeledsim.kernels.blocks.pooled import with_all_trials
from labeledsim.kernels.matrices.populations import Representation, UndefinedError
from labeledsim.kernels.matrices.terms import in_stacks, measures, terms_of
from labeledsim.kernels.measures.corrections import Corrections
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Center, Ints


def matched(
    size: int,
    n_draws: int,
    seed: int,
    center: Center,
    same_neurons: bool,
    pooled_trials: int,
    x: Representation,
    y: Representation,
) -> dict[str, Array]:
    """Compare ``size`` neurons of each side, and never a neuron with itself.

    The samples are centred here, so the sides need not be.
    """
    shared = np.isin(x.columns, y.columns) if same_neurons else np.zeros(0, bool)
    distinct = x.n_neurons + y.n_neurons - shared.sum()
    if min(x.n_neurons, y.n_neurons) < size or distinct < 2 * size:
        raise UndefinedError(f"too few neurons for two samples of {size}")

    def candidates(side: Representation, key: list[int]) -> Ints:
        # Keeping the samples apart passes over fewer than twice their size.
        count = min(side.n_neurons, 3 * size)
        return np.random.default_rng(key).choice(side.n_neurons, count, replace=False)

    def choices() -> Iterator[Ints]:
        for draw in steps(range(n_draws), n_draws):
            # A group's sample does not depend on what it is compared with, unless the two overlap.
            ours, theirs = candidates(x, [seed, 0, draw]), candidates(y, [seed, 1, draw])
            if shared.any():
                ours = ours[~shared[ours] | (np.cumsum(shared[ours]) <= y.n_neurons - size)]
                theirs = theirs[~np.isin(y.columns[theirs], x.columns[ours[:size]])]
            yield np.array([ours[:size], theirs[:size]])

    def sample(side: Representation, neurons: Ints) -> Representation:
        values = side.values.T[neurons][None].mT
        if center == "neuron":
            centre_columns(values.mT, np.ones(neurons.shape, bool))
        elif center == "stimulus":
            centre_columns(values, np.ones((len(neurons), len(side.rows)), bool))
        if not pooled_trials:
            return Representation.of(values)
        counts = np.unique_counts(x.rows // pooled_trials).counts
        return Representation.of(with_all_trials(values, x.rows, pooled_trials, 2), counts[None])

    stacks = in_stacks(choices(), len(x.rows) * size)
    terms = (terms_of(sample(x, each[:, 0]), sample(y, each[:, 1])) for each in stacks)
    found = measures(terms, len(x.rows), Corrections())
    failed = found["status"][found["status"] != OK]
    if center and len(failed) == n_draws:  # A whole side may be constant, and not yet centred.
        for name, side in ("x", x), ("other", y):
            if not np.ptp(side.values, axis=int(center == "neuron")).any():
                raise UndefinedError(f"{name} has no variance")
    return found | {"status": np.array(f"in some draws, {failed[0]}" if len(failed) else OK)}
