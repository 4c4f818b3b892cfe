"""The permutation test, the surrogates and the shuffled control of ``.noise.subspaces``."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import labeledsim as ls
from labeledsim.kernels.noise.subspaces import surrogates
from labeledsim.kernels.noise.subspaces.masks import Responses
from tests.benchmarks import shared_noise
from tests.benchmarks.subspaces_calibration import SCENARIOS, SIZES, rejections
from tests.noise.test_subspaces import assert_same, continuous, counts, labelled, literal_sets

N_SIMULATIONS = 100
MOST_REJECTED = stats.binom.ppf(0.99, N_SIMULATIONS, 0.08) / N_SIMULATIONS
"""A rate of 8%, with its Monte Carlo margin."""


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", ["gaussian", "exponential", "flat-poisson", "flat-ragged", "poisson", "sparse"]
)
def test_true_nulls_are_seldom_rejected(name):
    found = rejections(SCENARIOS[name], SIZES["tiny"], N_SIMULATIONS, n_draws=99)
    assert (found.drop_vars("ks_p_value", errors="ignore").to_dataarray() <= MOST_REJECTED).all()


@pytest.mark.thorough
def test_skewed_noise_does_not_pass_for_an_excess_in_a_large_population():
    x, _ = ls.datasets.aligned_noise(12_000, 6, 5, 20, family="exponential", alignment=0)
    assert (x.noise.subspaces(masks=False)["p_excess"] > 0.005).all()


@pytest.mark.thorough
@pytest.mark.parametrize(("rate", "standardise"), [(0.3, True), (3, False), (3, True)])
def test_counts_less_a_baseline_count_show_no_excess(rate, standardise):
    x, _ = ls.datasets.aligned_noise(3000, 6, 5, 20, family="poisson", alignment=0, mean=rate)
    x = x.compute() - np.random.default_rng(0).poisson(rate, x.shape)
    if standardise:
        x = (x - x.mean(["stimulus", "trial"])) / x.std(["stimulus", "trial"])
    assert (x.noise.subspaces(masks=False)["p_excess"] > 0.005).all()


@pytest.mark.thorough
def test_a_shared_gain_does_not_pass_for_an_excess():
    options = {"gain": 0.5, "n_neurons": 400, "n_trials": 8}
    found = shared_noise.simulate(shared_noise.excess, options, 50)
    assert found.sum().to_dataarray().max() <= stats.binom.ppf(0.99, 50, 0.05)


@pytest.mark.slow
def test_choosing_reliable_neurons_does_not_link_the_halves():
    size = 150, *SIZES["tiny"][1:]
    found = rejections(SCENARIOS["flat-poisson"], size, N_SIMULATIONS, min_reliability=0.02)
    assert (found[["p_value", "p_excess"]].to_dataarray() <= MOST_REJECTED).all()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["poisson", "sparse", "sparser", "ragged", "signed", "gamma"])
def test_surrogates_have_the_effect_of_the_noise_that_made_the_data(name):
    """With this many neurons, a small bias would stand far outside the surrogates' spread."""
    scenario = SCENARIOS[name]
    x, truth = ls.datasets.aligned_noise(3000, 6, 5, 20, **scenario.options)
    if scenario.alter:
        mean = np.broadcast_to(truth["signal"].values[:, None], x.shape)
        x = x.copy(data=scenario.alter(np.random.default_rng(0), x.values, mean))
    result = x.noise.subspaces(masks=False).compute()
    assert (result["effect"] > 0.005).all()
    np.testing.assert_allclose(result["surrogate_effect"], result["effect"], atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_both_tests_find_aligned_noise_at_the_size_of_the_paper(family):
    x, _ = ls.datasets.aligned_noise(family=family)
    result = x.noise.subspaces(masks=False).sel(subspace="clip_variance").compute()
    assert result["p_value"] == result["p_excess"] == 1 / 200
    assert result["effect"] > result["surrogate_effect"]


def test_both_tests_are_one_sided():
    x, truth = ls.datasets.aligned_noise(200, 6, 5, 20, alignment=0)
    quieter = truth["signal"] + (x - truth["signal"]) * (1 - 0.3 * truth["clip_variance_mask"])
    result = quieter.noise.subspaces(masks=False).sel(subspace="clip_variance").compute()
    assert result["p_value"] == result["p_excess"] == 1


def test_independent_noise_explains_the_effect_in_visual_cortex(recording):
    x = recording("allen_movie")
    result = x.sel(neuron=x["area"] == "VISp").noise.subspaces().sel(subspace="clip_variance")
    assert result["p_value"] < 0.05 < result["p_excess"]
    assert result["surrogate_effect"] == pytest.approx(0.033, abs=0.001)


@pytest.mark.filterwarnings("ignore:.*p_excess")
def test_the_p_value_is_that_of_all_permutations_of_the_held_out_noise():
    clips = [0, 0, 0, 1, 1]
    values = np.random.default_rng(0).normal(size=(5, 8, 30))
    _, _, coding, _ = literal_sets(values[:, ::2], clips)
    noise, *_ = literal_sets(values[:, 1::2], clips)

    def effect(order):
        sign = {True: -1, False: 1}
        return sum(
            sign[k == clips[j]] * len(noise[source, t] ^ coding[k])
            for j, source in enumerate(order)
            for t in range(4)
            for k in coding
        )

    exact = np.mean([effect(order) >= effect(range(5)) for order in permutations(range(5))])
    result = labelled(values, clips).noise.subspaces(n_draws=9999)
    assert result["p_value"].sel(subspace="clip_coding") == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("fano", [1, 2.5])
def test_the_chances_of_counts_given_their_total_are_exact(fano):
    totals, n, threshold = np.array([[1.0, 3, 14, 90, 20_000]]), 7, 1.3
    found, _ = surrogates._chances(
        totals, np.full((1, 5), n), np.full(1, threshold), np.full(1, float(fano))
    )
    for total, chance in zip(totals[0].astype(int), found[0], strict=True):
        share = stats.binom(total, 1 / n)
        if fano > 1:
            shape = total / n / (fano - 1)
            share = stats.betabinom(total, shape, (n - 1) * shape)
        k = np.arange(total + 1)
        assert chance == pytest.approx(share.pmf(k)[abs(k - total / n) > threshold].sum())


@pytest.mark.parametrize(("n", "chance"), [(1, 0.3), (20, 0.01), (98, 0.32), (5000, 0.999)])
def test_mask_counts_are_binomial(n, chance):
    uniforms = np.random.default_rng(0).random((1, 2000), np.float32)
    drawn = np.zeros((1, 2001))
    surrogates._draw(np.array([n]), np.array([chance]), np.ones((1, 1)), uniforms, drawn)
    drawn = drawn[:, 1:]
    np.testing.assert_allclose(drawn + n * chance, stats.binom.ppf(uniforms, n, chance), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("mean", "n_trials"), [(0.2, 20), (3, 20), (3, 2)])
def test_surrogates_vary_about_as_much_as_poisson_data_do(mean, n_trials):
    x, _ = ls.datasets.aligned_noise(2000, 6, 5, n_trials, family="poisson", alignment=0, mean=mean)
    responses = Responses.of(np.array(x.transpose("neuron", ...), float, order="C"))
    found = np.array([*surrogates._excesses(responses, responses, x["clip"].values, 9, 0)])
    assert 0.75 < found[..., 0].std() / found[..., 1:10].std() < 1.05


def test_the_seed_changes_only_the_p_values():
    # With many draws, p_excess is often that of the test over trials, which draws nothing.
    first, second = (counts().noise.subspaces(n_draws=19, seed=seed) for seed in (0, 1))
    assert not first["p_value"].equals(second["p_value"])
    assert not first["p_excess"].equals(second["p_excess"])
    assert_same(second, first.drop_vars(["p_value", "p_excess"]))
    assert set(first) - set(counts().noise.subspaces(n_draws=0)) == {
        *("p_value", "surrogate_effect", "p_excess")
    }


def test_tests_that_cannot_be_made_are_nan_with_the_reason():
    with pytest.warns(RuntimeWarning, match="p_value: too few trials"):
        result = counts(lost=0).isel(trial=[0, 1]).noise.subspaces()
    assert result[["p_value", "p_excess"]].to_dataarray().isnull().all()
    assert result["surrogate_effect"].notnull().all()

    two_clips = {"clip": ("stimulus", [0, 1] * 9)}
    assert (counts().assign_coords(two_clips).noise.subspaces()["status"] == "ok").all()
    with pytest.warns(RuntimeWarning, match="p_excess: too few trials, stimuli or clips"):
        result = continuous().assign_coords(two_clips).noise.subspaces()
    assert result["p_excess"].isnull().all()
    assert result["p_value"].notnull().all()


def test_shuffling_exemplars_between_clips_removes_the_effect():
    x = ls.datasets.aligned_noise(200, n_trials=20)[0].compute()
    real, control = (x.noise.subspaces(shuffle=shuffle) for shuffle in (False, True))
    dealt = control["shuffled_clip"].values
    assert sorted(dealt) == sorted(x["clip"].values)
    assert_same(control, x.assign_coords(clip=("stimulus", dealt)).noise.subspaces())
    assert_same(x[::-1].noise.subspaces(shuffle=True), control)
    effects = [each["effect"].sel(subspace="clip_variance") for each in (real, control)]
    assert abs(effects[1]) < effects[0] / 3
