"""Real recordings against values computed independently from the definitions."""

import dask
import pytest

import labeledsim as ls
from tests.oracles import assert_measures

FLY = {"dim": "glomerulus", "join": "inner"}


def cases(load):
    """Yield the name of each reference, the result that should match it, and its tolerance."""
    fly = {
        "mb": load("fly_mb") >= 3,
        "lh": load("fly_lh") >= 3,
        "fafb": load("fly_mb_fafb"),
        "odours": load("fly_odours"),
    }
    for pair in ("mb_lh", "mb_fafb", "fafb_lh", "mb_odours", "lh_odours"):
        x, y = (fly[name] for name in pair.split("_"))
        for name, center in (("rows", "neuron"), ("columns", "stimulus")):
            yield f"fly_{pair}_{name}_centred", x.sim.compare(y, center=center, **FLY), 1e-5
    v1_v2 = load("v1_v2").sim.compare(dim="sample", by="area")
    for a, b in (("V1_source", "V1_target"), ("V1_source", "V2"), ("V1_target", "V2")):
        yield f"v1_v2_{a}_{b}", v1_v2.sel(area=a, area_other=b), 1e-10
    for name, a, b in (("v4_it", "V4", "IT"), ("allen_movie", "VISp", "VISl")):
        yield f"{name}_{a}_{b}", load(name).sim.compare(by="area").sel(area=a, area_other=b), 1e-5
    layers = load("v4_images").sim.compare(load("v4_images_resnet50"), by_other="layer")
    for layer in layers["layer"].values:
        yield f"v4_images_resnet50_{layer}", layers.sel(layer=layer), 1e-5


@pytest.mark.parametrize("held", ["memory", "zarr", "cluster"])
def test_every_reference_value(held, recording, expected, tmp_path, request):
    def load(name):
        if held == "memory":
            return recording(name)
        ls.save(recording(name), tmp_path / f"{name}.zarr")
        return ls.open(tmp_path / f"{name}.zarr")

    if held == "cluster":
        request.getfixturevalue("client")
    names, results, tolerances = zip(*cases(load), strict=True)
    assert set(names) == {name for name, values in expected.items() if "ensd" in values}
    ours = {"pr_x": "pr", "pr_y": "pr_other", "ensd": "ensd", "cka": "cka", "distance": "distance"}
    for name, result, tolerance in zip(names, dask.compute(*results), tolerances, strict=True):
        assert_measures(result, {ours[key]: expected[name][key] for key in ours}, tolerance)
