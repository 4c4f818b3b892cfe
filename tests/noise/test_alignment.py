import numpy as np
import pytest
import xarray as xr
from scipy import stats

from tests.benchmarks import shared_noise
from tests.harness import Reads
from tests.noise import oracles
from tests.noise.recordings import UNEQUAL, recording

either = pytest.mark.parametrize("group", [None, "clip"])


@pytest.fixture(scope="module")
def x():
    x = recording(0, 48, 9, (3, 5, 4, 3), gain=0.3, along_clip=0.3, lost=0.05)
    areas = "neuron", list("uv" * 24)
    return x.assign_coords(trial=np.arange(9), neuron=np.arange(48), area=areas)


@either
def test_the_sums_give_what_whole_covariance_matrices_give(group):
    x = recording(1, 12, 10, (3, 5, 4), gain=0.3, factors=0.5, along_clip=0.3)
    x = x.assign_coords(clip=x["clip"] * (group is not None))
    table, own = oracles.alignments(x.values, x["clip"].values), np.eye(3 if group else 1) > 0
    if group:
        found = x.noise.alignment(group)
        np.testing.assert_allclose(found["alignment"], [table[own].mean(), table[~own].mean()])
        assert found["null"] == pytest.approx(table.mean())
        orders = (0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)
        exact = np.mean([table[range(3), order].sum() >= table.trace() for order in orders])
        assert found["p_value"] == pytest.approx(exact, abs=0.02)
    else:
        with pytest.warns(RuntimeWarning, match="p_value: too few neurons"):
            assert x.noise.alignment()["alignment"] == pytest.approx(table.item())


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["independent", "factors", "messy"])
def test_noise_that_is_not_aligned_is_seldom_found_so(name):
    options = shared_noise.SCENARIOS[name][1] | {"n_neurons": 64, "n_trials": 12}
    found = shared_noise.simulate(shared_noise.alignment, options, 30)
    assert found[["p", "p by clip"]].sum().to_dataarray().max() <= stats.binom.ppf(0.99, 30, 0.05)


def test_a_gain_leaves_no_alignment_in_a_large_population():
    """Whatever is left of a gain grows with the neurons, and the plain trace here is over 10."""
    x = recording(0, 2000, gain=0.3)
    assert abs(x.noise.alignment()["alignment"]) < 0.1
    assert abs(x.noise.alignment("clip")["alignment"]).max() < 0.2


@pytest.mark.parametrize(
    ("options", "test"), [({"along_clip": 0.2}, "p by clip"), ({"along_all": 0.2}, "p")]
)
def test_aligned_noise_is_found(options, test):
    found = shared_noise.simulate(shared_noise.alignment, options | {"sizes": UNEQUAL}, 10)
    assert found[test].mean() >= 0.9


@either
def test_layout_units_and_padding_change_nothing(x, group):
    reads, rng, expected = Reads(), np.random.default_rng(0), x.noise.alignment(group)
    shuffled = x.isel({dim: rng.permutation(size) for dim, size in x.sizes.items()})
    lazy = reads.of(shuffled.T, {"neuron": 7, "trial": 4}).noise.alignment(group)
    assert reads.most == 0
    xr.testing.assert_allclose(lazy.compute(), expected)
    assert reads.most == 1
    for other in x * 1e-12, x * 1e12, x + 20, x.astype("f4"), x.reindex(trial=np.arange(14)):
        xr.testing.assert_allclose(other.noise.alignment(group), expected)
    idle = x.reindex(neuron=np.arange(50)).noise.alignment(group)
    xr.testing.assert_allclose(idle["alignment"], expected["alignment"])


@either
def test_each_population_equals_its_subset_alone(x, group):
    both = xr.concat([x, x**2], "time").noise.alignment(group, by="area")
    alone = (x**2).sel(neuron=x["area"] == "v").noise.alignment(group)
    xr.testing.assert_allclose(both.isel(time=1).sel(area="v", drop=True), alone)


def test_a_clip_of_two_exemplars_is_left_out(x):
    with pytest.warns(RuntimeWarning, match="1 of 4 'clip' classes have fewer than 3"):
        found = x[1:].noise.alignment("clip")
    # It still counts towards each neuron's overall noise, which is a twentieth of its scale.
    xr.testing.assert_allclose(found, x[3:].noise.alignment("clip"), atol=0.02)


@either
def test_what_is_undefined_is_explained(x, group):
    for bad, reason in (x[..., :3], "fewer than 4 neurons"), (x.where(x.trial < 3), "few trials"):
        with pytest.warns(RuntimeWarning, match=reason):
            assert bad.noise.alignment(group)["alignment"].isnull().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x[:, :5].noise.alignment(), "at least 6 trials"),
        (lambda x: x[:2].noise.alignment(), "at least 3 stimuli"),
        (lambda x: x[:5].noise.alignment("clip"), "Two 'clip' classes must have"),
        (lambda x: x.noise.alignment("movie"), "group must name a coordinate"),
        (lambda x: x.noise.alignment(seed=1), "only with group="),
        (lambda x: x.noise.alignment("clip", n_draws=0), "n_draws takes whole numbers"),
        (lambda x: x.noise.residuals().noise.alignment(), "holds residuals"),
    ],
)
def test_bad_arguments_are_explained(x, call, message):
    with pytest.raises(ValueError, match=message):
        call(x)
