import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LinearRegression, RidgeCV

from tests.harness import Reads
from tests.noise import oracles
from tests.noise.recordings import coupled_counts


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    state = rng.normal(size=(8, 12, 3)) @ rng.normal(size=(3, 24))
    values = state + rng.normal(size=(8, 1, 24)) + rng.normal(size=state.shape)
    return xr.DataArray(values, {"trial": np.arange(12)}, ("stimulus", "trial", "neuron"))


@pytest.mark.slow
@pytest.mark.parametrize("n_clusters", [6, 100])
def test_the_papers_recipe_is_scikit_learn_with_statsmodels(x, n_clusters):
    found = x.noise.coupling(n_clusters, split="halves", ridge=False)
    assert found["residual"][:, :6].isnull().all()
    for neuron in range(24):
        residual, r2 = oracles.paper_coupling(x.values, neuron, min(n_clusters, 23))
        np.testing.assert_allclose(found["residual"][:, 6:, neuron], residual, atol=1e-9)
        assert found["r2_total"][neuron] == pytest.approx(r2)


def test_the_default_is_ridge_chosen_by_leave_one_out_on_every_other_trial(x):
    found, rows = x.noise.coupling(10), x.values.reshape(-1, 24)
    assert found["residual"][:, ::2].isnull().all()
    for neuron in range(0, 24, 5):
        sums, y = oracles.cluster_activity(rows, neuron, 10, np.sum), rows[:, neuron]
        sums /= np.sqrt(sums[::2].var(axis=0).mean() * len(y[::2]))
        model = RidgeCV(np.logspace(-6, 4, 31)).fit(sums[::2], y[::2])
        expected = y[1::2] - model.predict(sums[1::2])
        np.testing.assert_allclose(found["residual"][:, 1::2, neuron].values.ravel(), expected)


def test_r2_is_that_of_a_regression_on_the_noise_alone(x):
    found = x.noise.coupling(6, ridge=False)["r2"]
    for neuron in range(0, 24, 5):
        clusters = oracles.cluster_activity(x.values.reshape(-1, 24), neuron, 6, np.sum)
        both = np.dstack([clusters.reshape(8, 12, 6), x.values[..., neuron]])
        train, test = (
            (part - part.mean(axis=1, keepdims=True)).reshape(-1, 7)
            for part in (both[:, ::2], both[:, 1::2])
        )
        model = LinearRegression().fit(train[:, :6], train[:, 6])
        assert found[neuron] == pytest.approx(model.score(test[:, :6], test[:, 6]))


def test_shared_tuning_is_not_coupling():
    rng = np.random.default_rng(0)
    rates = rng.gamma(2, size=(20, 1, 1)) * rng.gamma(9, size=(1, 1, 30))
    x = xr.DataArray(rng.poisson(rates, (20, 20, 30)), dims=("stimulus", "trial", "neuron"))
    found = x.noise.coupling()
    assert found["r2_total"].median() > 0.7
    assert abs(found["r2"].median()) < 0.02


def test_r2_needs_repeats_among_the_test_trials(x):
    with pytest.warns(RuntimeWarning, match="r2: too few repeats"):
        found = x[:, :3].noise.coupling(3)
    assert found["r2"].isnull().all()
    assert found["r2_total"].notnull().all()


@pytest.mark.parametrize("spoil", [lambda counts: counts / 0.3, np.sqrt, lambda x: x.clip(max=1)])
def test_residuals_of_sparse_counts_are_standard_normal_and_not_mixtures(spoil):
    residual = spoil(coupled_counts(0, 0.7, 40)).noise.coupling(5)["residual"]
    np.testing.assert_allclose([residual.mean(), residual.std()], [0, 1], atol=0.05)
    fit = residual.noise.fit("all", n_draws=999)
    assert (fit["best"] == "mixture").mean() <= 0.08
    assert fit["dropout_like"].isnull().all()


def test_dropout_survives_in_the_residuals_of_counts():
    residual = coupled_counts(0, 25, 40, gain=0.3, active=0.5).noise.coupling(5)["residual"]
    assert (residual.noise.fit(n_draws=999)["best"] == "mixture").mean() >= 0.9


def test_the_seed_moves_only_the_residuals_of_counts():
    x = coupled_counts(0, 2, 6)
    first, other = (x.noise.coupling(seed=seed) for seed in (0, 1))
    assert not first["residual"].equals(other["residual"])
    assert first.drop_vars("residual").equals(other.drop_vars("residual"))


@pytest.mark.parametrize("clustering", ["each", "shared"])
def test_a_neurons_test_trials_never_shape_its_prediction(x, clustering):
    changed = x.copy()
    changed[:, 1::2, 3] = 5 * x[:, 1::2, 20]
    before, after = (
        (each - each.noise.coupling(6, clustering=clustering)["residual"])[..., 3].values
        for each in (x, changed)
    )
    np.testing.assert_allclose(after, before)


def test_one_clustering_predicts_as_well(x):
    each, shared = (x.noise.coupling(10, clustering=how)["r2"] for how in ("each", "shared"))
    assert each.median() > 0.3
    assert shared.median() == pytest.approx(each.median().item(), abs=0.05)
    xr.testing.assert_allclose(*(x.noise.coupling(clustering=how) for how in ("each", "shared")))


@pytest.mark.parametrize("split", ["interleaved", "halves"])
def test_padding_constant_neurons_and_trial_order_change_nothing(x, split):
    padded = x.reindex(trial=np.random.default_rng(0).permutation(17) - 1).pad(neuron=(0, 2))
    padded[..., -1] = padded[..., 0] * 0 + 0.1
    with pytest.warns(RuntimeWarning, match="2 of 26"):
        found = padded.noise.coupling(6, split=split)
    assert found["status"].values[-2:].tolist() == [
        "no trials",
        "constant in training or test trials",
    ]
    expected = x.noise.coupling(6, split=split)
    xr.testing.assert_allclose(found.isel(neuron=slice(24)).sel(trial=x["trial"]), expected)


def test_missing_trials_are_skipped_and_cost_little(x):
    gappy = x.where(np.random.default_rng(1).random(x.shape) > 0.05)
    found = gappy.noise.coupling(10)
    assert found["residual"][:, 1::2].isnull().variable.equals(gappy[:, 1::2].isnull().variable)
    assert found["r2"].mean() == pytest.approx(x.noise.coupling(10)["r2"].mean().item(), abs=0.06)


def test_groups_and_other_dims_are_modelled_apart(x):
    x = x.assign_coords(session=("neuron", list("ab" * 12)))
    found = xr.concat([x, x**2], "time").noise.coupling(4, by="session")
    alone = (x**2)[..., 1::2].noise.coupling(4)
    xr.testing.assert_allclose(found.isel(time=1, neuron=slice(1, None, 2)), alone)


def test_a_lone_neuron_has_nothing_to_couple_to(x):
    with pytest.warns(RuntimeWarning, match="no other neuron varies"):
        assert x[..., :1].noise.coupling()["r2"].isnull().all()


def test_residuals_are_fitted_where_the_responses_peak(x):
    residual = x.noise.coupling()["residual"]
    preferred = x.mean("trial").argmax("stimulus")
    fit = residual.noise.fit(n_draws=19)
    np.testing.assert_array_equal(fit["preferred_stimulus"], preferred)
    np.testing.assert_allclose(
        fit["gaussian_mean"], residual.isel(stimulus=preferred).mean("trial")
    )


def test_too_many_neurons_are_refused_at_once(x):
    wide = xr.DataArray(np.broadcast_to(0.0, (8, 12, 20_000)), dims=x.dims)
    with pytest.raises(MemoryError, match=r"needs .* GiB.*clustering='shared'.*20000 neurons"):
        wide.noise.coupling(memory="1GB")


def test_lazy_residuals_feed_the_fit_and_the_shared_noise_unread(x):
    reads = Reads()
    results = []
    for each in (reads.of(x, {"neuron": 10}), x):
        residual = each.noise.coupling(5)["residual"]
        pooled = residual.sim.participation_ratio(dim=("stimulus", "trial"))
        results.append(residual.noise.fit(n_draws=19).assign(pr=pooled))
    assert reads.most == 0
    xr.testing.assert_allclose(results[0].compute(), results[1])


@pytest.mark.parametrize("labels", [pd.Categorical(list("hgfedcba")), pd.interval_range(0, 8)])
def test_residuals_are_fitted_whatever_the_type_of_the_labels(x, labels):
    found, expected = (
        each.noise.coupling(5)["residual"].noise.fit(n_draws=19)
        for each in (x.assign_coords(stimulus=labels), x)
    )
    np.testing.assert_array_equal(found["aic"], expected["aic"])


def test_a_multiindex_is_kept_without_a_warning(x):
    x = x.assign_coords(probe=("neuron", np.arange(24) // 12), unit=("neuron", np.arange(24) % 12))
    x = x.set_index(neuron=["probe", "unit"])
    assert x.noise.coupling(5).indexes["neuron"].equals(x.indexes["neuron"])
