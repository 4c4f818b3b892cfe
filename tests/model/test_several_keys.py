"""``by=("step", "layer")`` gives what one coordinate of the joined labels gives."""

import warnings

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import labeledsim as ls

KEYS = "step", "layer"
RNG = np.random.default_rng(0)
LATENT = RNG.normal(size=(40, 1, 6))
X = ls.from_array(
    LATENT @ RNG.normal(size=(6, 96)) + RNG.normal(size=(40, 4, 96)),
    ("stimulus", "trial", "neuron"),
    step=np.tile([500, 0], 48),
    layer=np.repeat(["b", "c", "a"], 32),
    mouse=np.tile([1, 1, 2, 2], 24),
    clip=np.repeat(range(4), 10),
)
X["both"] = X["step"].astype(str).str.cat(X["layer"])
Y = ls.from_array(LATENT[:, 0] @ RNG.normal(size=(6, 12)))
CALLS = {
    "participation_ratio": lambda x, by: x.sim.participation_ratio(by=by),
    "compare": lambda x, by: x.sim.compare(Y, by=by, correct=True, interval=True)["cka_stderr"],
    "by_other": lambda x, by: Y.sim.ensd(x, by_other=by),
    "lazy": lambda x, by: x.chunk(neuron=20).sim.cka(Y, by=by).compute(),
    "probes": lambda x, by: x.sim.compare(Y, by=by, probes=32)["cka"],
    "cka_denoised": lambda x, by: x.sim.cka_denoised(Y, by=by)["cka"],
    "contrast": lambda x, by: x.sim.contrast(Y, by=by)["stderr"],
    "contrast of other": lambda x, by: Y.sim.contrast(x, by_other=by)["value"],
    "subjects": lambda x, by: x.sim.contrast(Y, by=by, subject="mouse")["subject_value"],
    "resolvable": lambda x, by: x.sim.resolvable(by=by).to_dataarray()[0],
    "cka_curve": lambda x, by: x.sim.cka_curve(Y, by=by, n_neurons=[4, 50])["predicted"],
    "compare_matched": lambda x, by: x.sim.compare_matched(Y, by=by, n_neurons=12)["cka"],
    "spectrum": lambda x, by: x.sim.spectrum(by=by).to_dataarray()[0],
    "overlap": lambda x, by: x.sim.overlap(Y, by=by).to_dataarray()[0],
    "null_test": lambda x, by: x.sim.null_test(Y, by=by, n_draws=9)["p_value"],
    "cca": lambda x, by: x.sim.cca(Y, by=by).to_dataarray()[0],
    "rrr": lambda x, by: x.sim.rrr(Y, by=by).to_dataarray()[0],
    "predictivity": lambda x, by: x.sim.predictivity(Y, by=by)["score"],
    "power_law": lambda x, by: x.sim.power_law(by=by)["exponent"],
    "loadings": lambda x, by: x.sim.spectrum(2, neurons=True, by=by)["neuron_loading"],
    "rdm": lambda x, by: x.sim.rdm(by=by),
    "rsa": lambda x, by: x.sim.rsa(Y, by=by),
    "procrustes": lambda x, by: x.sim.procrustes(Y, by=by),
    "gram": lambda x, by: x.sim.gram(by=by).sim.cka(Y),
    "subspaces": lambda x, by: x.noise.subspaces(by=by, n_draws=0)["effect"],
    "alignment": lambda x, by: xr.concat([x, x**2], "trial").noise.alignment("clip", by)["null"],
}


def numbers(result):
    return result.astype(float).compute()


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_each_method(name):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result, expected = (numbers(CALLS[name](X, by)) for by in (KEYS, "both"))
    assert (result["step"].values.tolist(), result["layer"].values.tolist()) == ([500, 0], [*"bca"])
    for both in expected["both"].values:
        own = result.sel(step=int(both[:-1]), layer=both[-1])
        assert own.notnull().any()
        assert_allclose(own, expected.sel(both=both).transpose(*own.dims), 1e-6, 1e-9)


def test_coupling():
    result, expected = (X.noise.coupling(by=by, n_clusters=2) for by in (KEYS, "both"))
    assert_allclose(result["r2"], expected["r2"])


def test_with_itself_saved_and_with_a_dim_for_a_key(tmp_path):
    result = X.sim.cka(by=list(KEYS))
    assert result.dims == (*KEYS, "step_other", "layer_other")
    parts = [X.isel(neuron=X["both"] == both) for both in ("0a", "500c")]
    picked = result.sel(step=0, layer="a", step_other=500, layer_other="c")
    assert_allclose(picked, parts[0].sim.cka(parts[1]))
    ls.save(result, tmp_path / "cka.nc")
    assert ls.open(tmp_path / "cka.nc").attrs["by"] == "step, layer"
    halves = [X.isel(neuron=slice(at, None, 2)).drop_vars(["step", "both"]) for at in (0, 1)]
    stacked = xr.concat(halves, "step", coords="minimal", compat="override")
    assert_allclose(stacked.sim.cka(Y, by=KEYS[::-1]).transpose(*KEYS), X.sim.cka(Y, by=KEYS))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*too little signal")  # Groups of 16 neurons.
@pytest.mark.parametrize("other", [None, Y])
def test_groups_that_saw_different_stimuli(other):
    x = X.where((X["both"] != "0a") | (X["clip"] > 0))
    result = x.sim.cka(other, by=KEYS, missing="per_group")
    expected = x.sim.cka(other, by="both", missing="per_group")
    picks = {"step": X["step"][[0, 1, 64, 65]], "layer": X["layer"][[0, 1, 64, 65]]}
    picks = {name: each.variable for name, each in picks.items()}
    both = {"both": X["both"][[0, 1, 64, 65]].variable}
    if other is None:
        picks |= {"step_other": 500, "layer_other": "c"}
        both |= {"both_other": "500c"}
    assert_allclose(result.sel(picks), expected.sel(both))
    assert (result["step"].values.tolist(), result["layer"].values.tolist()) == ([500, 0], [*"bca"])
    tested = [x.sim.contrast(other, by=by, missing="per_group")["value"] for by in (KEYS, "both")]
    assert_allclose(tested[0].sel(picks), tested[1].sel(both))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="takes no by_other="):
        X.sim.cka(by=KEYS, by_other="layer", missing="per_group")
    with pytest.raises(ValueError, match="every combination, and none has step=0 and layer='c'"):
        X.isel(neuron=X["both"] != "0c").sim.cka(by=KEYS)
    with pytest.raises(ValueError, match="has a name twice"):
        X.sim.cka(by=("step", "step"))
    with pytest.raises(ValueError, match="pass a DataArray with those dims"):
        X.sim.cka(Y, by=KEYS, correct="neurons", population_size={(0, "a"): 99})


def test_keys_that_are_levels_of_an_index():
    x = X.isel(neuron=X["layer"] != "a")
    result = x.set_index(neuron=KEYS).sim.cka(by=KEYS, missing="per_group")
    assert_allclose(result, x.sim.cka(by=KEYS))
