"""Each pair of groups uses the stimuli that both have."""

from itertools import product

import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from labeledsim.sim.per_group import per_group, split_pairs
from tests.harness import Reads
from tests.oracles import assert_measures, corrected, measures, population

compare, cka, denoised = map(per_group, (ls.sim.compare, ls.sim.cka, ls.sim.cka_denoised))
PER_GROUP = {"missing": "per_group"}
SEEN = {"c": range(30), "a": range(10, 40), "b": [*range(15), *range(25, 40)]}
LAYERS = {"late": range(40), "early": range(3, 38)}


def with_gaps(x, name, seen):
    shown = [np.isin(x["stimulus"], seen[label]) for label in x[name].values]
    return x.where(xr.DataArray(shown, dims=("neuron", "stimulus")))


def cut(x, name, label, *seen):
    shared = sorted(set.intersection(*map(set, seen)))
    return x.isel(neuron=(x[name] == label).values).sel(stimulus=shared)


WHOLE = population(40, 12, subject=list("cab" * 3 + "ccc"))
X = with_gaps(WHOLE, "subject", SEEN)
Y = with_gaps(population(40, 9, seed=1, layer=["late"] * 4 + ["early"] * 5), "layer", LAYERS)
BY = {"by": "subject", "by_other": "layer"}
PAIRS = [
    ({"subject": s, "layer": t}, cut(X, "subject", s, a, b), cut(Y, "layer", t, a, b))
    for (s, a), (t, b) in product(SEEN.items(), LAYERS.items())
]


@pytest.mark.parametrize("form", ["memory", "dask", "gram", "shuffled"])
def test_each_pair_has_the_measures_of_its_own_stimuli(form, tmp_path):
    reads, options = Reads(), BY
    x, y = reads.of(X, {"neuron": 5}) if form == "dask" else X, Y[::-1] if form == "shuffled" else Y
    if form == "gram":
        y, options = Y.sim.gram(by="layer", **PER_GROUP), {"by": "subject"}
    result = compare(x, y, **options, **PER_GROUP)
    assert not reads.most
    assert bool(result.chunks) == (form == "dask")
    assert result.attrs["missing"] == "per_group"
    assert {each.dims for each in result.values()} == {("subject", "layer")}
    assert result["subject"].values.tolist() == list(SEEN)
    ls.save(result, tmp_path / "result.zarr")
    result = ls.open(tmp_path / "result.zarr").compute()
    for at, ours, theirs in PAIRS:
        assert_measures(result.sel(at), measures(ours, theirs) | {"n_stimuli": len(ours)})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*NaN or unreliable")
@pytest.mark.parametrize("form", ["memory", "dask", "gram"])
def test_predictivity_fits_each_pair_on_its_own_stimuli(form, tmp_path):
    reads, x = Reads(), xr.concat([X, X**2], "time")
    x = reads.of(x, {"neuron": 5}) if form == "dask" else x
    y = Y.sim.gram(by="layer", **PER_GROUP) if form == "gram" else xr.concat([Y, Y], "time")
    result = x.sim.predictivity(y, **({"by": "subject"} if form == "gram" else BY), **PER_GROUP)
    assert (reads.most, result.attrs["missing"]) == (0, "per_group")
    ls.save(result, tmp_path / "result.zarr")
    result = ls.open(tmp_path / "result.zarr").compute()
    for (at, ours, theirs), time in product(PAIRS, range(2)):
        found = result.sel(at).isel(time=time, neuron=(X["subject"] == at["subject"]).values)
        expected = (ours ** (time + 1)).sim.predictivity(theirs)
        assert found["status"] == expected["status"]
        assert_measures(found, expected.drop_vars("status"), 1e-7)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rsa", {"method": "spearman"}),
        ("rsa", {"metric": "correlation"}),
        ("procrustes", {}),
        ("cca", {}),
        ("overlap", {"n_components": 2}),
        ("null_test", {"n_draws": 19}),
    ],
)
def test_analyses_equal_those_of_each_pair_alone(name, options):
    analysis = getattr(ls.sim, name)
    result = analysis(X, other=Y, **BY, **PER_GROUP, **options)
    for at, ours, theirs in PAIRS:
        found, expected = result.sel(at, drop=True), analysis(ours, theirs, **options)
        if isinstance(found, xr.Dataset):
            found, expected = (
                e.drop_vars("p_adjusted", errors="ignore") for e in (found, expected)
            )
        xr.testing.assert_allclose(found.reindex_like(expected), expected)


@pytest.mark.parametrize(
    ("name", "args"), [("spectrum", [2]), ("rdm", ["correlation"]), ("gram", [])]
)
def test_analyses_of_one_side_use_the_stimuli_of_each_group(name, args):
    result = getattr(X.sim, name)(*args, by="subject", **PER_GROUP)
    for subject, seen in SEEN.items():
        expected = getattr(cut(X, "subject", subject, seen).sim, name)(*args)
        found = result.sel(subject=subject).drop_vars("subject").reindex_like(expected)
        xr.testing.assert_allclose(found, expected)


def test_xarray_can_save_a_lazy_result_without_a_warning(tmp_path):
    compare(X.chunk(), Y, **BY, **PER_GROUP).to_netcdf(tmp_path / "result.nc")
    assert (xr.load_dataset(tmp_path / "result.nc")["status"] == "ok").all()


def test_a_gram_matrix_may_have_the_centring_that_a_metric_implies():
    gram = Y.sim.gram(by="layer", center="neuron", **PER_GROUP)
    found = X.sim.rsa(gram, metric="correlation", by="subject", **PER_GROUP)
    xr.testing.assert_allclose(found, X.sim.rsa(Y, metric="correlation", **BY, **PER_GROUP))


DEPTHS = WHOLE.assign_coords(depth=("neuron", np.arange(12) // 6))
CUBE = xr.concat([WHOLE, WHOLE**2], "time").assign_coords(time=[0.1, 0.2], animal="m1")
SESSIONS = CUBE.rename(time="session")
PIXELS = xr.DataArray(
    WHOLE.values.reshape(40, 3, 4),
    {"stimulus": range(40), "patch": (("row", "column"), np.arange(12).reshape(3, 4) % 5 // 2)},
    ("stimulus", "row", "column"),
)
COMPLETE = population(40, 9, seed=1)
SIZES = {"correct": "neurons", "population_size": {"a": 9, "b": 20, "c": 30}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "other", "options"),
    [
        (WHOLE, COMPLETE, {}),
        (WHOLE, COMPLETE, {"by": "subject", **SIZES}),
        (WHOLE, None, {"by": "subject", **SIZES}),
        (
            DEPTHS,
            None,
            {"by": "subject", "by_other": "depth", "population_size_other": 50, **SIZES},
        ),
        (DEPTHS, None, {"by_other": "depth", "correct": "neurons"}),
        (CUBE, None, {"by": "subject"}),
        (CUBE, CUBE[::-1, 5:], {"by": "subject", "by_other": "subject", "join": "inner"}),
        (CUBE, SESSIONS.drop_vars("session"), {"by": "subject"}),
        (SESSIONS, None, {"by": "session", "correct": "neurons"}),
        (SESSIONS.sim.gram(by="session"), None, {}),
        (PIXELS, COMPLETE, {"by": "patch", "feature": ("row", "column")}),
        (PIXELS, None, {"by": "patch", "by_other": "row", "feature": ("row", "column")}),
        (COMPLETE[:, :3], WHOLE, {"by": "neuron", "feature": "neuron"}),
    ],
)
def test_without_gaps_nothing_changes_but_the_dims(x, other, options):
    found, expected = compare(x, other, **options, **PER_GROUP), x.sim.compare(other, **options)
    dims = expected["cka"].dims
    assert {each.dims for each in found.values()} == {dims}
    xr.testing.assert_allclose(found, xr.broadcast(expected)[0].transpose(*dims), atol=1e-7)
    assert found.attrs == expected.attrs | PER_GROUP


@pytest.mark.usefixtures("_any_signal")
def test_groups_of_one_array_share_their_neurons():
    x = with_gaps(DEPTHS[:9], "subject", {"c": range(8), "a": range(1, 9), "b": range(9)})
    x = x.assign_coords(depth=("neuron", np.where(x["subject"] == "a", 0, x["depth"])))
    result = compare(x, by="subject", by_other="depth", correct="neurons", **PER_GROUP)
    for subject, depth in product(SEEN, (0, 1)):
        ours, theirs = np.flatnonzero(x["subject"] == subject), np.flatnonzero(x["depth"] == depth)
        rows = x[:, [*ours, *theirs]].notnull().all("neuron").values
        shared = ours[:, None] == theirs
        expected = corrected(x[rows, ours], x[rows, theirs], ["neurons"], [np.inf] * 2, shared)
        assert_measures(result.sel(subject=subject, depth=depth), expected)


@pytest.mark.usefixtures("_any_signal")
def test_trials_are_split_within_each_pair():
    noise = np.random.default_rng(0).normal(scale=0.3, size=(4, *X.shape))
    x = X + xr.DataArray(noise, dims=("trial", *X.dims))
    with pytest.raises(ValueError, match="missing='per_group'"):
        x.sim.cka_denoised(COMPLETE, by="subject")
    result = denoised(x, COMPLETE, by="subject", **PER_GROUP)
    for subject, seen in SEEN.items():
        expected = cut(x, "subject", subject, seen).sim.cka_denoised(COMPLETE, join="inner")
        xr.testing.assert_allclose(result.sel(subject=subject, drop=True), expected)


@pytest.mark.parametrize("function", [compare, cka])
def test_pairs_with_no_stimuli_in_common_are_nan_with_one_warning(function):
    x = with_gaps(WHOLE, "subject", {"c": range(20), "a": range(20, 40), "b": range(40)})
    with pytest.warns(RuntimeWarning, match="NaN.*no stimuli.*subject=c") as caught:
        result = function(x, by="subject", **PER_GROUP)
    assert [each.filename for each in caught] == [__file__]
    values = result["cka"] if function is compare else result
    assert np.argwhere(values.isnull().values).tolist() == [[0, 1], [1, 0]]


def test_other_warnings_come_once():
    with pytest.warns(RuntimeWarning, match="'repeat' of x is kept") as caught:
        cka(CUBE.rename(time="repeat"), COMPLETE, by="subject", **PER_GROUP)
    assert len(caught) == 1


def test_what_is_an_error_for_a_lone_pair_is_nan_among_several():
    x = WHOLE.assign_coords(subject=("neuron", ["a"] + ["b"] * 11))
    with pytest.warns(RuntimeWarning, match="1 of 2 results"):
        result = compare(x, COMPLETE, by="subject", correct="neurons", **PER_GROUP)
    assert result["cka"].isnull().values.tolist() == [True, False]
    for name, options in {"cca": {}, "rrr": {"n_folds": 2, "penalties": 0}}.items():
        with pytest.warns(RuntimeWarning, match="1 of 2 results"):
            result = getattr(x[:14].sim, name)(COMPLETE[:14], by="subject", **options, **PER_GROUP)
        assert result["n_dims"].isnull().values.tolist() == [False, True]


def test_parts_come_in_order_with_all_rows():
    parts = list(split_pairs(X, Y, {**BY, **PER_GROUP, "alpha": 0.1}))
    assert [part[:2] for part in parts] == list(product(range(3), range(2)))
    for part, (at, _, _) in zip(parts, PAIRS, strict=True):
        xr.testing.assert_identical(part.x, X[:, X["subject"] == at["subject"]])
        xr.testing.assert_identical(part.other, Y[:, Y["layer"] == at["layer"]])
        assert (part.options["missing"], part.options["alpha"]) == ("drop_stimuli", 0.1)


def test_the_error_for_a_gap_suggests_it_only_for_groups():
    with pytest.raises(ValueError, match="missing='per_group'"):
        X.sim.cka(by="subject")
    with pytest.raises(ValueError, match=r"what is incomplete\.$"):
        X.sim.cka()


def test_what_cannot_be_split_is_refused():
    with pytest.raises(ValueError, match="which this method cannot do"):
        X.sim.plan(Y, **BY, **PER_GROUP)
    with pytest.raises(ValueError, match="Stack those dims"):
        compare(SESSIONS, by="session", by_other="subject", **PER_GROUP)
    with pytest.raises(TypeError, match="Unknown option 'by_other'"):
        X.sim.rdm(**BY, **PER_GROUP)


def test_a_refusal_names_memory_that_does_for_every_pair():
    x = population(60, 110).assign_coords(area=("neuron", np.repeat([0, 1, 2], [10, 30, 70])))
    options = {"by": "area", "missing": "per_group"}
    with pytest.raises(MemoryError, match=r"memory is 0\.98 kiB") as refusal:
        x.sim.cka_denoised(population(60), memory=1000, **options)
    needed = str(refusal.value).partition("memory=")[2].split()[0]
    assert x.sim.cka_denoised(population(60), memory=int(needed), **options)["cka"].notnull().all()


def test_a_group_that_is_left_with_one_block_says_so():
    x = population(80, 40).assign_coords(
        area=("neuron", np.arange(40) // 20), clip=("stimulus", np.arange(80) // 5)
    )
    x[5:, 20:] = np.nan
    with pytest.warns(RuntimeWarning, match="only one block of stimuli is left, area=1"):
        x.sim.cka_denoised(population(80, seed=1), by="area", block="clip", missing="per_group")
