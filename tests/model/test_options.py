"""Nothing that a user says is ignored, and nothing that is likely a slip passes in silence."""

import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from tests.oracles import population

X, Y = population(), population(seed=1)
NOISE = xr.DataArray(np.random.default_rng(0).normal(size=(8, 64, 20)), dims=("trial", *X.dims))
REPEATED = (X + NOISE).assign_coords(clip=("stimulus", np.arange(64) // 4))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (ls.sim.cka, {"sampled": "both"}),
        (ls.sim.cka, {"sampled": "self", "correct": "stimuli"}),
        (ls.sim.cka, {"population_size": 100, "kernel": "rbf"}),
        (ls.sim.cka, {"population_size_other": 100, "kernel": "rbf"}),
        (ls.sim.cka, {"sampled": "both", "kernel": "rbf"}),
        (ls.sim.compare, {"seed": 0}),
        (ls.sim.compare, {"sampled": "both", "probes": 32}),
        (ls.sim.plan, {"seed": 1}),
        (ls.sim.overlap, {"seed": 1}),
        (lambda x, _, **options: x.sim.cka(**options), {"join": "inner"}),
    ],
)
def test_an_option_without_effect_is_refused(function, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}= is used only with"):
        function(X, Y, **options)


@pytest.mark.parametrize(
    "correct", [np.True_, "all", ["all"], np.array(["noise", "neurons", "stimuli"])]
)
def test_every_way_to_ask_for_all_corrections(correct):
    assert REPEATED.sim.cka(Y, correct=correct) == REPEATED.sim.cka(Y, correct=True)


def test_numpys_false_asks_for_none():
    assert X.sim.cka(Y, correct=np.False_) == X.sim.cka(Y)


@pytest.mark.parametrize(
    "labels", [("LM", "LM "), ("V 1", "V\N{NO-BREAK SPACE}1"), ("\xe9", "e\u0301"), (1, "1")]
)
def test_groups_that_look_the_same_are_refused(labels):
    x = X.assign_coords(area=("neuron", np.array(labels, object).repeat(10)))
    with pytest.raises(ValueError, match="look the same") as error:
        x.sim.participation_ratio(by="area")
    assert all(repr(label) in str(error.value) for label in labels)


def test_case_tells_groups_apart():
    x = X.assign_coords(area=("neuron", ["CM", "cm"] * 10))
    assert x.sim.participation_ratio(by="area")["area"].values.tolist() == ["CM", "cm"]


@pytest.mark.parametrize("name", ["repeat", "repetition", "Trial", "trials"])
def test_a_dim_that_sounds_like_the_trials_is_kept_with_a_hint(name):
    with pytest.warns(RuntimeWarning, match=f"other.rename\\({{'{name}': 'trial'}}\\)"):
        assert X.sim.cka(REPEATED.rename(trial=name)).dims == (name,)
    assert REPEATED.rename(trial=name).sim.participation_ratio(by=name).dims == (name,)


CALLS = {
    "cka": lambda x: x.sim.cka(Y),
    "denoised": lambda x: Y.sim.cka_denoised(x),
    "resolvable": lambda x: x.sim.resolvable(),
    "power_law": lambda x: x.sim.power_law(),
    "gram": lambda x: x.sim.gram(),
    "rdm": lambda x: x.sim.rdm("crossvalidated"),
    "cca": lambda x: x.sim.cca(Y),
    "summary": lambda x: x.noise.summary(),
    "coupling": lambda x: x.noise.coupling(3),
    "covariate": lambda x: x.noise.covariate(REPEATED),
    "as covariate": lambda x: REPEATED.noise.covariate(x),
}


@pytest.mark.parametrize("scale", [1e200, 1e-200])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_magnitudes_out_of_range_are_refused(call, scale):
    with pytest.raises(ValueError, match="between 1e-60 and 1e60"):
        call(REPEATED * scale)


def test_a_tiny_neuron_among_others_adds_nothing():
    x = X.copy()
    x[:, 0] *= 1e-200
    np.testing.assert_allclose(x.chunk(neuron=1).sim.cka(Y), X[:, 1:].sim.cka(Y), 1e-12)
