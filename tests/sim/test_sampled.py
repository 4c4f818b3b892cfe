"""Which side counts as a sample of neurons."""

import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from labeledsim.model.corrections import describe_corrected
from labeledsim.model.options import CorrectedPairOptions, with_defaults
from tests.harness import ROUTES, forced
from tests.oracles import assert_measures, corrected, population


def side(kind, seed):
    x = population(9, 12, seed=seed)
    if "trials" in kind:
        noise = np.random.default_rng(seed).normal(scale=0.1, size=(4, *x.shape))
        x = x + xr.DataArray(noise, dims=("trial", *x.dims))
    if "captured" in kind:
        x = x.assign_attrs(made_by="capture")
    if "layers" in kind:
        x = x.assign_coords(layer=("neuron", np.arange(12) // 6))
    return x.sim.gram() if "gram" in kind else x


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("trials", "plain", "self"),
        ("plain", "trials", "other"),
        ("trials", "trials", "both"),
        ("plain", "plain", "self"),
        ("layers", "plain", "self"),
        ("trials", "captured trials", "self"),
        ("captured trials", "trials", "other"),
        ("captured trials", "plain", "other"),
        ("plain", "captured trials", "self"),
        ("captured", "captured trials", "self"),
        ("gram", "plain", "other"),
        ("gram", "captured", "other"),
        ("captured", "gram", "self"),
    ],
)
def test_auto_finds_the_recordings(ours, theirs, expected):
    x, y = side(ours, 0), side(theirs, 1)
    found = x.sim.compare(y, correct="neurons")
    assert found.attrs["sampled"] == expected
    for sampled in ("auto", expected):
        xr.testing.assert_identical(found, x.sim.compare(y, correct="neurons", sampled=sampled))


@pytest.mark.parametrize("route", ROUTES)
def test_only_other_is_corrected_as_the_oracle_says(route):
    x, y = side("plain", 0), side("trials", 1)
    with forced(route):
        found = x.sim.compare(y, correct=True, population_size_other=30)
    assert_measures(found, corrected(x, y, ["neurons", "stimuli", "noise"], [None, 30]), 1e-9)
    assert found.attrs["population_size_other"] == "30"


@pytest.mark.usefixtures("_any_signal")
def test_the_order_of_the_arguments_changes_neither_value_nor_interval():
    model, recording = side("plain", 0), side("trials", 1)
    names = ["unclipped", "stderr", "low", "high"]
    one, other = recording.sim.cka_denoised(model), model.sim.cka_denoised(recording)
    xr.testing.assert_allclose(one[names], other[names], rtol=1e-9)


def test_a_size_for_a_side_that_is_no_sample_is_refused():
    model, recording = side("plain", 0), side("trials", 1)
    with pytest.raises(ValueError, match=r"is for x, but only other .* population_size_other="):
        model.sim.cka(recording, correct=True, population_size=100)
    with pytest.raises(ValueError, match=r"is for other, but only x .*sampled='other'"):
        recording.sim.cka(model, correct=True, population_size_other=100)
    with pytest.raises(ValueError, match="Both sides are the same groups"):
        recording.sim.cka(correct=True, population_size_other=100)


@pytest.mark.parametrize(("given", "expected"), [({}, "self"), ({"sampled": "both"}, "both")])
def test_a_method_may_say_what_auto_stands_for(given, expected):
    options = with_defaults({"correct": True, **given}, CorrectedPairOptions)
    sides = side("plain", 0), side("trials", 1)
    comparison, _ = describe_corrected(*sides, options, paired=True, auto="self")
    assert comparison.attrs["sampled"] == expected


def test_the_mark_of_a_capture_survives(tmp_path):
    torch = pytest.importorskip("torch")
    batches = [np.random.default_rng(0).normal(size=(9, 6)).astype("f")]
    model = ls.capture(torch.nn.Dropout(), batches, tmp_path / "a.zarr", "", trials=2)
    plain = ls.from_array(np.ones(model.shape), model.dims)
    ls.save(model, tmp_path / "b.nc")
    ls.save(plain, tmp_path / "c.nc")

    def sampled(x):
        return x.sim.cka(ls.from_array(batches[0]), correct="neurons").attrs["sampled"]

    assert sampled(model.isel(neuron=[0, 2, 3])) == "other"
    assert sampled(ls.open(tmp_path / "b.nc")) == "other"
    assert sampled(ls.from_layers({"a": model, "b": model})) == "other"
    assert sampled(ls.open([tmp_path / "a.zarr", tmp_path / "b.nc"])) == "other"
    assert sampled(ls.from_layers({"a": model, "b": plain})) == "self"
    assert sampled(ls.open([tmp_path / "a.zarr", tmp_path / "c.nc"])) == "self"
