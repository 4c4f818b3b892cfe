"""Long loops run in pieces, between which they can be interrupted."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from labeledsim.kernels.noise import clustering, pieces, variability
from labeledsim.kernels.noise.distributions import bootstrap, tables, verdicts
from labeledsim.kernels.noise.subspaces import permutation, surrogates
from tests.noise.test_memory import method, recording

LOOPS = {
    bootstrap: (method("fit", n_draws=199), {"counts": True}),
    tables: (method("fit", n_draws=99), {}),
    verdicts: (method("fit", n_draws=99), {}),
    permutation: (method("subspaces", n_draws=49), {}),
    surrogates: (method("subspaces", n_draws=49), {}),
    clustering: (method("coupling", n_clusters=4), {"gaps": True}),
    variability: (method("summary"), {"gaps": True}),
}


@pytest.mark.parametrize("module", LOOPS, ids=lambda module: module.__name__.split(".")[-1])
def test_the_size_of_the_pieces_changes_nothing(module, monkeypatch):
    analyse, options = LOOPS[module]
    x, lengths = recording((15, 12, 20), **options), []
    expected = analyse(x)

    def in_threes(length, size):
        lengths.append(length)
        return pieces.pieces(length, 3)

    monkeypatch.setattr(module, "pieces", in_threes)
    tables._kept.clear()
    xr.testing.assert_identical(analyse(x), expected)
    assert max(lengths) > 3


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(
    "start",
    [
        lambda: tables.table_p_values(np.ones(1), np.zeros(1), np.zeros(1, bool), 30, 10**6, 0),
        lambda: bootstrap.bootstrap_p_values(
            np.arange(30.0)[None],
            np.array([3]),
            np.array([[0, 15.0, 0]]),
            np.ones(1),
            np.ones(1, bool),
            10**6,
            np.nan,
            np.uint64(0),
        ),
        lambda: permutation.permuted_gains(np.ones((4, 99, 99)), np.arange(99) // 9, 10**6, 0),
    ],
    ids=["table", "bootstrap", "permutations"],
)
def test_a_million_draws_can_stop_after_a_few_thousand(start, monkeypatch):
    def first_only(items, count):
        yield (first := next(items))
        raise Interrupted(first.stop)

    monkeypatch.setattr(pieces, "steps", first_only)
    for _ in range(2):  # What was interrupted is not left locked, or taken for finished.
        with pytest.raises(Interrupted) as stop:
            start()
        assert stop.value.args[0] < 5000


@pytest.mark.parametrize("lost", [np.s_[:, 0], np.s_[:, 0, ::2], np.s_[:, 1::2, ::3]])
def test_reliability_visits_trials_in_proportion_to_their_number(lost, monkeypatch):
    def visits(n_trials):
        responses = np.random.default_rng(0).normal(size=(1, 6, n_trials))
        responses[lost], seen = np.nan, []
        compiled, comoments = variability.reliabilities(responses), variability._comoments.py_func
        with monkeypatch.context() as patch:
            for name in ("_add_correlations", "_sum_units", "_dot"):
                patch.setattr(variability, name, getattr(variability, name).py_func)
            patch.setattr(variability, "_comoments", lambda *ab: seen.append(0) or comoments(*ab))
            np.testing.assert_allclose(variability.reliabilities(responses), compiled)
        return len(seen)

    assert visits(300) == 10 * visits(30) > 0


@pytest.mark.parametrize("share", [0, 0.05, 0.4])
def test_reliability_by_groups_is_the_mean_over_pairs(share):
    rng = np.random.default_rng(0)
    responses = rng.poisson(0.5, (8, 5, 60)) + rng.integers(2, size=(8, 5, 1)) * 1.0
    responses[rng.random(responses.shape) < share] = responses[:, 0, ::2] = np.nan
    pairs = np.triu_indices(60, 1)
    expected = [np.nanmean(pd.DataFrame(each).corr().to_numpy()[pairs]) for each in responses]
    np.testing.assert_allclose(variability.reliabilities(responses), expected, atol=1e-12)
