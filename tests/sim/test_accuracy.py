"""How close the estimates come to the truth. Limits are widened by three Monte Carlo errors."""

import numpy as np
import pytest

from tests.benchmarks import populations
from tests.benchmarks.populations import coverage, estimates, rmse

STAGE_3 = "resnet50_stage3", "dinov2_block6"


@pytest.fixture(scope="module")
def gaussian():
    return populations.gaussian()


@pytest.fixture(scope="module")
def real(recording):
    return populations.real_pairs(recording)


def assert_rmse(values, truth, limit):
    squares = ((values - truth) ** 2).values
    assert squares.mean() <= limit**2 + 3 * squares.std() / len(squares) ** 0.5


def assert_bias(values, truth, limit):
    assert abs(values.mean() - truth) <= limit + 3 * values.std() / len(values) ** 0.5


def assert_covers(share, n_draws):
    """So few draws cannot show coverage to be too high; the accuracy benchmark does."""
    assert share >= 0.88 - 3 * (0.88 * 0.12 / n_draws) ** 0.5


@pytest.mark.thorough
@pytest.mark.parametrize(("n_neurons", "limit"), [(20, 0.05), (50, 0.02), (168, 0.007)])
def test_gaussian_power_law(gaussian, n_neurons, limit):
    results = estimates(gaussian, n_neurons, 40)
    assert_rmse(results["cka"], gaussian.truth(), limit)
    assert rmse(results["naive"], gaussian.truth()) > 2 * limit


@pytest.mark.parametrize(("n_neurons", "limit", "bias"), [(50, 0.085, 0.05), (168, 0.042, 0.03)])
def test_real_layers_and_areas(real, n_neurons, limit, bias):
    ratios, covered = [], []
    for name, pair in real.items():
        if pair.size == n_neurons:  # All of IT, which needs no estimate.
            continue
        results = estimates(pair, n_neurons, 20)
        if name == STAGE_3:
            assert_rmse(results["cka"], pair.truth(), limit)
        assert_bias(results["cka"], pair.truth(), bias)
        ratios.append(
            rmse(results["cka"], pair.truth()) / rmse(results["published"], pair.truth(None))
        )
        covered.append(coverage(results, pair.truth()))
    logs = np.log(ratios)
    assert logs.mean() <= np.log(0.85) + 3 * logs.std(ddof=1) / len(logs) ** 0.5
    assert_covers(np.mean(covered), 20 * len(covered))


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["Poisson", "low-rank"])
def test_intervals_cover_under_trial_noise(gaussian, kind):
    shares = [
        populations.on_stimuli_shown(gaussian, 50, 15, (kind, repeats), seed)
        for seed, repeats in enumerate([2, 4, 10, "ragged"])
    ]
    assert_covers(np.mean(shares), 60)


def test_shuffled_stimuli_score_zero(recording):
    assert_bias(populations.shuffled(recording("allen_movie"), 40), 0, 0.02)


@pytest.mark.thorough
def test_spectral_on_a_gaussian_power_law(gaussian):
    assert_bias(estimates(gaussian, 50, 12, method="spectral")["cka"], gaussian.truth(None), 0.02)


def test_spectral_on_a_real_layer(real):
    results = estimates(real[STAGE_3], 500, 6, method="spectral")
    assert_bias(results["cka"], real[STAGE_3].truth(None), 0.03)


def assert_predicts(pair, limit):
    curve = pair.population.sim.cka_curve(pair.model, n_neurons=[20, 50, 168, 500], n_draws=40)
    assert (
        abs(curve["predicted"] - curve["observed"]) <= limit + 3 * curve["observed_std"] / 40**0.5
    ).all()


@pytest.mark.thorough
def test_curve_of_a_gaussian_population():
    assert_predicts(populations.gaussian(size=3000), 0.01)


def test_curve_of_a_real_layer(real):
    assert_predicts(real["resnet50_stage4", "dinov2_block12"], 0.025)


@pytest.mark.slow
@pytest.mark.parametrize("n_neurons", [50, 168])
def test_resolvable_against_simulated_self_overlaps(n_neurons):
    simulated, predicted = populations.self_overlaps(n_neurons, 200, 4)
    error = 3 * (simulated.std(axis=0) / 200**0.5).mean()
    assert abs(simulated.mean(axis=0) - predicted.mean(axis=0)).mean() <= 0.05 + error
