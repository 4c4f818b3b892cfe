"""A searchlight equals a loop over its groups."""

import re
import warnings
from functools import partial
from unittest.mock import patch

import dask
import numpy as np
import pytest
import xarray as xr
from scipy import sparse
from scipy.spatial.distance import cdist

import labeledsim as ls
from labeledsim.engine.blocks import regions
from labeledsim.engine.routes import searchlights
from tests import oracles
from tests.harness import Reads
from tests.sim.test_bounds import named_memory, peak


def volume(n_stimuli=24, shape=(4, 3, 2), n_trials=0, dtype=np.float64):
    points = np.indices(shape).reshape(3, -1)
    coords = dict(zip("xyz", points, strict=True))
    x = oracles.population(n_stimuli, points.shape[1], dtype=dtype, **coords)
    x = x.assign_coords(neuron=np.arange(x.sizes["neuron"]) + 100)
    return with_trials(x, n_trials) if n_trials else x


def with_trials(x, count):
    noise = np.random.default_rng(count).normal(size=(count, *x.shape)).astype(x.dtype)
    return x + xr.DataArray(noise / 2, dims=("trial", *x.dims))


def model(n_stimuli=24, n_neurons=12):
    return oracles.population(n_stimuli, n_neurons, seed=1, layer=np.arange(n_neurons) % 2)


@pytest.fixture(autouse=True)
def _small_regions_and_stacks(request):
    """Let small data meet the edges that only large data would."""
    if "at_real_size" in request.node.name:
        yield
        return
    with (
        patch.object(regions, "_REGION_VALUES", 1),
        patch.object(searchlights, "_STACK_BYTES", 240_000),
    ):
        yield


def assert_equals_a_loop(call, x, by, groups=(0, 7, 23), rtol=1e-9):
    members = sparse.csr_array(getattr(by, "members", by)).toarray() > 0
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = call(x, by=by).compute()
        for group in groups:
            expected = call(x.isel(neuron=members[group])).compute()
            ours = found.isel(searchlight=group, drop=True)
            if "component" in ours.dims:
                ours = ours.isel(component=slice(expected.sizes["component"]))
            if isinstance(found, xr.Dataset):
                assert (ours["status"] == expected["status"]).all()
                ours, expected = ours.drop_vars("status"), expected.drop_vars("status")
            xr.testing.assert_allclose(ours, expected, rtol=rtol, atol=rtol)
    return found


CALLS = [
    ("participation_ratio", {}),
    ("participation_ratio", {"correct": True, "population_size": 50}),
    ("participation_ratio", {"center": "neuron"}),
    ("cka", {"kernel": "rbf"}),
    ("compare", {}),
    ("compare", {"center": None}),
    ("compare", {"center": "neuron"}),
    ("compare", {"correct": True}),
    ("compare", {"correct": ("neurons", "stimuli"), "sampled": "both"}),
    ("compare", {"dim": ("stimulus", "trial")}),
    ("compare", {"interval": True, "sampled": "both"}),
    ("cka_denoised", {}),
    ("cka_denoised", {"block": "clip"}),
    ("cka_denoised", {"correct": ("neurons", "noise")}),
    ("cka_denoised", {"method": "spectral"}),
    ("rdm", {"metric": "crossvalidated"}),
    ("rsa", {}),
    ("rsa", {"metric": "crossvalidated", "method": "cosine"}),
    ("rsa", {"metric": "crossvalidated", "method": "whitened_cosine"}),
    ("rsa", {"metric": "correlation", "method": "spearman"}),
]


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_a_searchlight_equals_a_loop(name, options):
    x = volume(n_trials=4).assign_coords(clip=("stimulus", np.arange(24) % 12))
    call = partial(getattr(ls.sim, name), **options)
    if name not in ("participation_ratio", "rdm"):
        other = with_trials(model(), 4) if {"sampled", "dim"} & set(options) else model()
        call = partial(call, other=other, by_other="layer")
    found = assert_equals_a_loop(call, x, ls.searchlights(x, radius=1.5))
    assert np.isfinite(found["cka"] if isinstance(found, xr.Dataset) else found).mean() > 0.5


@pytest.mark.parametrize("other", [model(24, 4), model(24, 60), model(24, 60).sim.gram()])
@pytest.mark.parametrize("unit", [1, 2.0**34, 2.0**-50])
def test_each_form_of_the_model_gives_the_definition(other, unit):
    x = (volume(dtype="f4") + 1000) * unit
    other = other * unit
    lights = ls.searchlights(x, n_neighbours=6)
    found = x.sim.compare(other, by=lights)
    values = model(24, other.sizes.get("neuron", 60)).values
    for group, members in enumerate(lights.members.toarray()):
        expected = oracles.measures(x.values[:, members], values)
        oracles.assert_measures(found.isel(searchlight=group), expected, 1e-5)


def test_large_integers_are_centred_across_neurons_before_they_are_rounded():
    x = (10 * volume()).round()
    call = partial(ls.sim.rsa, other=model(), metric="correlation", by=ls.searchlights(x, radius=2))
    np.testing.assert_allclose(call(x.astype("i4") + 2**27), call(x), atol=1e-5)


@pytest.mark.parametrize("name", ["compare", "cka_denoised", "rsa"])
@pytest.mark.parametrize("shared", [True, False])
def test_other_dims_padding_and_gaps(name, shared):
    x = xr.concat([volume(n_trials=2), volume(n_trials=2) ** 2], "time")
    x[{"neuron": 1}] = np.nan
    x[{"neuron": 8, "stimulus": 3, "time": 0}] = np.nan
    other = xr.concat([model(), model() ** 3], "time") if shared else model()
    call = partial(getattr(ls.sim, name), other=other, missing="drop_neurons")
    if name == "rsa":
        call = partial(call, metric="correlation")
    assert_equals_a_loop(call, x.chunk(neuron=5), ls.searchlights(x, radius=1.5), (0, 8))


@pytest.mark.parametrize("method", ["pearson", "tau_a"])
def test_crossnobis_against_dissimilarities(method):
    x, rdms = volume(n_trials=4), model().sim.rdm(by="layer")

    def call(x, **options):
        whitened = x.noise.whiten("diagonal")
        return whitened.sim.rsa(rdms, metric="crossvalidated", method=method, **options)

    assert_equals_a_loop(call, x, ls.searchlights(x, radius=1.5))


def test_a_gap_is_named_or_its_stimulus_dropped():
    x = volume()
    x[5, 17] = np.nan
    lights = ls.searchlights(x, radius=1)
    with pytest.raises(ValueError, match="neuron 117"):
        x.sim.cka(model(), by=lights)
    xr.testing.assert_allclose(
        x.sim.cka(model(), by=lights, missing="drop_stimuli"),
        x.dropna("stimulus").sim.cka(model(), by=lights, join="inner"),
    )


def test_a_searchlight_of_padding_says_so():
    x = volume()
    x[:, :12] = np.nan
    with pytest.warns(RuntimeWarning, match="no neurons"):
        found = x.sim.compare(model(), by=ls.searchlights(x, radius=1))
    assert found["status"].values.tolist() == ["x has no neurons"] * 6 + ["ok"] * 18


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix, sparse.csc_array])
def test_a_matrix_of_groups_of_any_size(kind):
    x, other = volume(6), model(6)
    members = np.random.default_rng(0).random((30, 24)) < np.linspace(0.2, 1, 30)[:, None]
    found = assert_equals_a_loop(partial(ls.sim.cka, other=other), x, kind(members * 1.0), (0, 29))
    assert found.sizes == {"searchlight": 30}


@pytest.mark.parametrize("direct", [False, True])
def test_order_and_chunks_change_nothing_and_each_chunk_is_read_once(direct):
    x, reads = volume(shape=(8, 3, 2)), Reads()
    lights = ls.searchlights(x, radius=1)
    rng = np.random.default_rng(0)
    mixed = x.isel(neuron=rng.permutation(48), stimulus=rng.permutation(24)).T
    for each in x, mixed:
        lazy = reads.of(each, {"neuron": 7, "stimulus": 10}, direct).sim.cka(model(), by=lights)
        xr.testing.assert_allclose(lazy.compute(), x.sim.cka(model(), by=lights))
    assert reads.most == 1


def test_an_array_can_be_its_own_model():
    x = volume().chunk(neuron=5)
    assert_equals_a_loop(partial(ls.sim.cka, other=x), x, ls.searchlights(x, radius=1))


def test_workers_give_the_same(client):
    x = volume()
    lights = ls.searchlights(x, radius=1)
    found = x.chunk(neuron=5).sim.cka(model(), by=lights).compute()
    xr.testing.assert_allclose(found, x.sim.cka(model(), by=lights))


def test_neighbours_are_those_within_the_radius_or_the_nearest():
    points = np.random.default_rng(0).normal(size=(50, 2))
    x = oracles.population(5, 50, u=points[:, 0], v=points[:, 1])
    distances = cdist(points, points)
    within = ls.searchlights(x, ("u", "v"), radius=0.7).members.toarray()
    np.testing.assert_array_equal(within, distances <= 0.7)
    nearest = ls.searchlights(x, ("u", "v"), n_neighbours=4).members.toarray()
    np.testing.assert_array_equal(nearest, distances.argsort().argsort() < 4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounded_coordinates_give_whole_spheres(dtype):
    x = volume(4, (6, 5, 4))
    moved = x.assign_coords({at: (x[at] * 2.4 - 71.3).astype(dtype) for at in "xyz"})
    ours, exact = ls.searchlights(moved, radius=4.8), ls.searchlights(x, radius=2)
    np.testing.assert_array_equal(ours.members.toarray(), exact.members.toarray())


def test_ties_among_neighbours_do_not_follow_the_order_of_the_neurons():
    x, order = volume(4, (6, 5, 4)), np.random.default_rng(0).permutation(120)
    ours, theirs = (ls.searchlights(at, n_neighbours=4).members for at in (x, x[:, order]))
    np.testing.assert_array_equal(ours.toarray()[np.ix_(order, order)], theirs.toarray())


@pytest.mark.slow
def test_a_planted_patch_is_found_and_the_map_unstacks(tmp_path):
    rng, features = np.random.default_rng(0), model(30, 4)
    values = rng.normal(size=(30, 9, 8, 7))
    values[:, 4:7, 1:4, 2:5] += (features.values @ rng.normal(size=(4, 27))).reshape(30, 3, 3, 3)
    grid = xr.DataArray(values, {"stimulus": features["stimulus"]}, ("stimulus", *"xyz"))
    found = grid.chunk(y=3, z=4).sim.rsa(features, by=ls.searchlights(grid, radius=1)).compute()
    ls.save(found, tmp_path / "map.zarr")
    whole = found.unstack()
    inside = whole[4:7, 1:4, 2:5]
    assert inside.max() == whole.max()
    assert inside.min() > whole[:2].max()

    flat = grid.stack(neuron=[*"xyz"])
    for x in flat, flat.reset_index("neuron"):
        again = x.sim.rsa(features, by=ls.searchlights(x, radius=1))
        np.testing.assert_allclose(again.set_index(searchlight=[*"xyz"]).unstack(), whole)


def test_results_have_the_coordinates_of_the_neurons():
    x = volume().assign_coords(area=("neuron", ["V1", "V2"] * 12))
    found = x.sim.cka(model(), by=ls.searchlights(x, radius=1))
    assert found.attrs["radius"] == 1
    for name in "neuron", "area", "x":
        assert found[name].dims == ("searchlight",)
        np.testing.assert_array_equal(found[name], x[name])


def _misuses():
    x, y = volume(), model()
    lights, eye = ls.searchlights(x, radius=1), sparse.eye_array(24, format="csr")
    unlabelled = x.drop_vars("neuron")
    return {
        "either radius": lambda: ls.searchlights(x),
        "radius is a distance": lambda: ls.searchlights(x, radius=-1),
        "n_neighbours takes": lambda: ls.searchlights(x, n_neighbours=25),
        "different coordinates": lambda: ls.searchlights(x, "depth", radius=1),
        "not positions": lambda: ls.searchlights(x, np.zeros((24, 3)), radius=1),
        "along the neurons": lambda: ls.searchlights(x, "stimulus", radius=1),
        "finite number": lambda: ls.searchlights(x.assign_coords(x=x["x"] * np.nan), radius=1),
        "the limit": lambda: ls.searchlights(volume(2, (30, 30, 30)), radius=100),
        "made for 24": lambda: x[:, 1:].sim.cka(y, by=lights),
        "lacks the 'neuron'": lambda: x.assign_coords(neuron=range(24)).sim.cka(y, by=lights),
        "not that of the searchlights": lambda: unlabelled[:, ::-1].sim.cka(y, by=lights),
        "Pass a model": lambda: x.sim.cka(by=lights),
        "Pass the responses": lambda: x.sim.gram().sim.cka(y, by=lights),
        "by_other= cannot be": lambda: y.sim.cka(x, by_other=lights),
        "by= cannot be": lambda: x.sim.contrast(y, by=lights),
        "neither probes": lambda: x.sim.compare(y, by=lights, probes=32),
        "nor missing": lambda: x.sim.cka(y, by=lights, missing="per_group"),
        "alone": lambda: x.sim.cka(y, by=("x", lights)),
        "searchlights here": lambda: volume(n_trials=4).noise.fit(by=lights),
        "'diagonal'": lambda: volume(n_trials=4).noise.whiten().sim.rsa(y, by=lights),
        "transpose": lambda: x.sim.cka(y, by=eye[:, :5]),
        "0 or 1": lambda: x.sim.cka(y, by=eye / 2),
        "Row 23": lambda: x.sim.cka(y, by=sparse.eye_array(24, k=1)),
    }


@pytest.mark.parametrize("message", _misuses())
def test_misuse_is_explained(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        _misuses()[message]()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "options", "n_stimuli", "side"),
    [
        ("compare", {"correct": True}, 200, 12),
        ("rsa", {}, 20, 16),
        ("cka_denoised", {}, 150, 5),
        ("rsa", {"metric": "correlation", "method": "spearman"}, 150, 6),
    ],
)
def test_memory_at_real_size_is_within_the_estimate(name, options, n_stimuli, side):
    x = volume(n_stimuli, (side,) * 3, n_trials=2, dtype="f4")
    call = partial(getattr(x.sim, name), model(n_stimuli), by=ls.searchlights(x, radius=2))
    memory = named_memory(call, options)
    assert peak(partial(call, memory=memory, **options)) <= memory


def test_a_plan_names_the_memory_that_the_call_needs():
    x = volume()
    options = {"other": model(), "by": ls.searchlights(x, radius=1), "by_other": "layer"}
    assert named_memory(x.sim.plan, options) == named_memory(x.sim.compare, options)


def test_stacks_at_real_size_shrink_to_fit_in_memory():
    x = volume(100, (10, 10, 10), dtype="f4")
    call = partial(x.sim.cka, model(100), by=ls.searchlights(x, radius=2))
    with dask.config.set(num_workers=2):
        assert peak(partial(call, memory="40MB")) <= 40e6
        xr.testing.assert_allclose(call(memory="40MB"), call())


@pytest.mark.slow
def test_a_refusal_names_an_amount_even_if_the_regions_would_be_too_many():
    x = volume(4, (22, 22, 22), dtype="f4").chunk()
    call = partial(x.sim.plan, model(4), by=ls.searchlights(x, radius=1))
    with patch.object(regions, "_REGION_VALUES", 2**24), patch.object(regions, "_FEWEST_VALUES", 1):
        memory = named_memory(call, {})
        assert call(memory=memory).peak_memory <= memory


def test_scattered_neurons_at_real_size_still_share_regions():
    x = volume(4, (20, 20, 20)).isel(neuron=np.random.default_rng(0).permutation(8000))
    members = ls.searchlights(x, radius=2).members
    found = regions._best(regions.Members(members.indices, members.indptr), 2000, 1)
    assert len(found.visits) < 6 * 8000
