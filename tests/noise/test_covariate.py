import numpy as np
import pytest
import xarray as xr
from scipy import stats

from labeledsim.kernels.noise.family_tests import compare_families, trial_influence
from tests.noise import samples
from tests.noise.recordings import two_families


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    values = samples.assorted(rng, (60, 90)).T.reshape(3, 30, 60)
    eye = rng.normal(size=(3, 30)) + np.array([[0], [5], [9]])
    values += eye[..., None] * (np.arange(60) % 6 == 0)
    values[rng.random(values.shape) < 0.05] = eye[1, 4] = np.nan
    coords = {"stimulus": list("abc"), "trial": np.arange(30), "eye": (("stimulus", "trial"), eye)}
    return xr.DataArray(values, coords, ("stimulus", "trial", "neuron"))


def test_correlations_are_xarrays(x):
    each = xr.corr(x, x["eye"], "trial")
    xr.testing.assert_allclose(x.noise.covariate("eye", "all")["correlation"], each)
    preferred = each.sel(stimulus=x.mean("trial").idxmax("stimulus"))
    np.testing.assert_allclose(x.noise.covariate("eye", "preferred")["correlation"], preferred)
    sides = x.where(x["eye"].notnull()), x["eye"].where(x.notnull())
    pooled = xr.corr(*(side - side.mean("trial") for side in sides), ("stimulus", "trial"))
    found = x.noise.covariate("eye")
    np.testing.assert_allclose(found["correlation"], pooled)
    np.testing.assert_array_equal(found["n_trials"], sides[0].count(("stimulus", "trial")))


def test_the_covariate_is_matched_by_label(x):
    shuffled = x["eye"][::-1, ::-1].T.reindex(trial=np.arange(35)[::-1])
    assert x.noise.covariate(shuffled).identical(x.noise.covariate("eye"))


def test_the_covariate_may_lack_stimuli_or_differ_between_neurons(x):
    drift = x.noise.covariate("trial", "all")["correlation"]
    np.testing.assert_allclose(drift, xr.corr(x, x["trial"], "trial"))
    np.testing.assert_allclose(x.noise.covariate(-x.T)["correlation"], -1)


@pytest.mark.parametrize("chunks", [None, {"neuron": 25}])
def test_families_are_compared_by_kolmogorov_smirnov(x, chunks):
    x = (x.chunk(chunks) if chunks else x).assign_coords(neuron=np.arange(60))
    fit = x.noise.fit(n_draws=99, families=("gaussian", "mixture", "lognormal"))
    found = x.noise.covariate("eye", fit=fit.isel(neuron=slice(None, None, -1)))
    assert (found["ks_p_value"].chunks is None) == (chunks is None)
    found, best = found.compute(), fit["best"].values
    a, b = (found["correlation"].values[best == name] for name in ("gaussian", "mixture"))
    pair = found.sel(family="gaussian", family_other="mixture")
    assert pair["ks_statistic"] == pytest.approx(stats.ks_2samp(a, b).statistic)
    assert 1 >= pair["ks_p_value"] >= stats.ks_2samp(a, b).pvalue
    assert [pair["n_neurons"], pair["mean_correlation"]] == pytest.approx([len(a), a.mean()])


def p_between_families(seed, at="pooled", **options):
    x, fit = two_families(seed, **options)
    return x.noise.covariate("eye", at, fit=fit)["ks_p_value"][..., 0, 1]


@pytest.mark.thorough
@pytest.mark.parametrize("memory", [1, 20])
def test_noise_that_a_family_shares_does_not_set_it_apart(memory):
    """By itself, the KS test rejects most of these."""
    options = {"n_neurons": 40, "shared": 1, "memory": memory}
    rejected = sum(p_between_families(seed, **options) <= 0.05 for seed in range(200))
    assert rejected <= stats.binom.ppf(0.99, 200, 0.05)


@pytest.mark.thorough
@pytest.mark.parametrize("repeats", [[60] + [8] * 29, [60] + [3] * 59, [3] * 60])
def test_families_are_calibrated_with_few_or_unequal_repeats(repeats):
    rng, second, rejected = np.random.default_rng(0), np.arange(20) % 2 == 1, 0
    lost = np.where(np.arange(max(repeats)) < np.array(repeats)[:, None], 0, np.nan)
    for _ in range(300):
        eye, state = rng.normal(size=(2, 1, *lost.shape)) + lost
        values = 0.1 * rng.normal(size=(20, *lost.shape)) + state * second[:, None, None]
        a, b = (np.nan_to_num(each - np.nanmean(each, -1, keepdims=True)) for each in (values, eye))
        r = (a * b).sum(axis=(1, 2)) / np.linalg.norm(a, axis=(1, 2)) / np.linalg.norm(b)
        by_trial = (each[:, 0] for each in trial_influence(values, eye, pooled=True).values())
        rejected += compare_families(r, *by_trial, np.array([~second, second]))[3][0, 1] <= 0.05
    assert rejected <= stats.binom.ppf(0.99, 300, 0.05)


def test_two_trials_cannot_show_what_a_family_shares():
    assert p_between_families(0, shape=(200, 2)).isnull()


def test_trials_that_are_only_padding_change_no_comparison():
    x, fit = two_families(0)
    padded = x.pad(trial=(0, 30))
    found, expected = (each.noise.covariate("eye", fit=fit) for each in (padded, x))
    xr.testing.assert_allclose(found["ks_p_value"], expected["ks_p_value"])


def test_families_are_also_calibrated_at_each_stimulus():
    assert (p_between_families(0, "all") <= 0.05).sum() <= stats.binom.ppf(0.99, 20, 0.05)


def test_families_that_follow_the_covariate_differently_are_told_apart():
    assert all(p_between_families(seed, effect=0.2) <= 0.05 for seed in range(5))


def test_a_covariate_fixed_by_the_stimulus_is_undefined(x):
    with pytest.warns(RuntimeWarning, match="constant covariate"):
        found = x.noise.covariate(x["eye"] * 0 + x["eye"].mean("trial"))
    assert found["correlation"].isnull().all()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: "pupil", ValueError, "not a coordinate"),
        (lambda x: x["eye"].values, TypeError, "Label it"),
        (lambda x: x["eye"].mean("trial"), ValueError, "vary from trial to trial"),
        (lambda x: x["eye"][:2], ValueError, "lacks 1 of the 'stimulus' labels"),
        (lambda x: x["eye"].drop_vars("trial"), ValueError, "Only x has 'trial' labels"),
        (lambda x: x["eye"].expand_dims(axis_=2), ValueError, "has the dim 'axis_'"),
        (lambda x: x["eye"].fillna(np.inf), ValueError, "infinite"),
    ],
)
def test_a_bad_covariate_is_explained(x, make, error, message):
    with pytest.raises(error, match=message):
        x.noise.covariate(make(x))


@pytest.mark.parametrize("n_trials", [1, 2])
def test_two_trials_are_no_perfect_correlation(x, n_trials):
    with pytest.warns(RuntimeWarning, match="too few trials"):
        found = x.fillna(0)[:, :n_trials].noise.covariate("eye", "preferred")
    assert found["correlation"].isnull().all()
