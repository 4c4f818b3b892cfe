import numpy as np
import pytest

from tests.noise import oracles


def test_reliabilities(recording, expected):
    x = recording("allen_movie")
    found = x.noise.summary()["reliability"]
    for name, neurons in {"all": found, "VISp": found[found["area"] == "VISp"]}.items():
        known = expected[f"allen_movie_reliability_{name}"]
        assert neurons.mean() == pytest.approx(known["mean"], rel=1e-10)
        assert (neurons > 0.1).sum() == known["n_above_0p1"]


@pytest.mark.parametrize("name", ["allen_movie", "v1_clips", "v4_images"])
def test_spike_counts_are_recognised_and_mostly_not_mixtures(recording, name):
    x = recording(name)
    fit = x.noise.fit()
    assert (fit["status"] == "ok").all()
    assert (fit["step"] == 1).all()
    assert np.isfinite(fit["aic"]).all()
    assert (fit["best"] == "mixture").mean() < 0.2
    trials = x.sel(stimulus=x.noise.summary()["preferred_stimulus"])
    np.testing.assert_allclose(fit["poisson_mean"], trials.mean("trial"), rtol=1e-6)
    assert fit["best"].equals((x / np.float32(0.3)).noise.fit()["best"])


def test_calcium_is_continuous_and_its_mixtures_are_at_least_scikit_learns(recording):
    x = recording("allen_dff").rename(sweep="trial")[:, ::2]
    fit = x.noise.fit(n_draws=19)
    assert fit["step"].isnull().all()
    assert (fit["best"] == "mixture").mean() > 0.9
    assert fit["dropout_like"].mean() <= 0.05
    assert (fit["lognormal_shift"] > 0).all()
    theirs = [oracles.sklearn_mixture(sample) for sample in x.values.T.astype(float)]
    assert (fit["loglik"].sel(family="mixture") >= theirs).mean() >= 0.99


def test_fractions_by_area_are_a_groupby(recording):
    fit = recording("allen_movie").noise.fit(n_draws=199)
    fractions = (fit["best"] == fit["family"]).groupby("area").mean()
    np.testing.assert_allclose(fractions.sum("family"), np.ones(18))


def test_coupling_survives_drift_only_by_default(recording):
    x = recording("allen_movie")
    paper = x.noise.coupling(split="halves", ridge=False)
    for neuron in range(0, 555, 111):
        residual, r2 = oracles.paper_coupling(x.values, neuron, 100)
        np.testing.assert_allclose(paper["raw_residual"][:, 10:, neuron], residual, 1e-5, 1e-5)
        assert paper["r2_total"][neuron] == pytest.approx(r2)
    assert paper["r2_total"].median() == pytest.approx(-1.34, abs=0.005)
    default = x.noise.coupling()
    assert default["r2_total"].median() > 0.35 > default["r2"].median() > 0
    assert (default["residual"].noise.fit(n_draws=199)["status"] == "ok").all()


def test_coupling_with_trials_missing_for_single_neurons(recording):
    assert recording("v1_clips").noise.coupling()["r2_total"].median() > 0.2
