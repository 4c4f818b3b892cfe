"""``compare(probes=)``: one answer however the data is held, and honest standard errors."""

import subprocess
import sys
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cloudpickle import dumps
from hypothesis import given, settings
from hypothesis import strategies as st

import labeledsim as ls
from labeledsim.engine import resources, terms_routes
from labeledsim.engine.planning.search import choose
from labeledsim.kernels.measures.sketch_errors import ESTIMATED
from labeledsim.kernels.terms.sketch.probes import Probes, draw
from labeledsim.model.options import CorrectedPairOptions, with_defaults
from labeledsim.model.probes import describe_probed
from tests import oracles
from tests.engine.test_routes import sides
from tests.harness import Reads, disguised, forced, schedules


@pytest.fixture
def _always():
    """Sketch small data too, for which the exact route is cheaper."""
    with patch("labeledsim.model.probes.sketch_is_cheaper", return_value=True):
        yield


always = pytest.mark.usefixtures("_always")
both_ways = pytest.mark.parametrize("basis", ["stimulus", "neuron"])


def sketched(a, b, center="stimulus", n_probes=32, seed=0):
    """Apply the definition to whole matrices, whose rows are in the order of their labels."""
    z = draw(Probes(n_probes, seed), np.ones((1, len(a)), bool)).at()[0].astype(float)
    grams = [gram / np.trace(gram) for gram in (oracles.gram(a, center), oracles.gram(b, center))]
    sums = np.zeros((2, 2))
    for fold in np.array_split(np.arange(n_probes), 4):
        used, tested = np.delete(z, fold, axis=1), z[:, fold]
        ridge = 1e-4 * np.eye(used.shape[1])
        near = [g @ used @ np.linalg.solve(used.T @ g @ used + ridge, used.T @ g) for g in grams]
        for i, j in np.ndindex(2, 2):
            rest = tested.T @ (grams[i] @ grams[j] - near[i] @ near[j]) @ tested
            sums[i, j] += (len(fold) * np.trace(near[i] @ near[j]) + np.trace(rest)) / n_probes
    exact, (pr, pr_other) = oracles.measures(a, b, center), 1 / np.diag(sums)
    return exact | {
        "ensd": sums[0, 1] * pr * pr_other,
        "cka": sums[0, 1] * np.sqrt(pr * pr_other),
        "tau": sums[0, 1],
        "pr": pr,
        "pr_other": pr_other,
        "upper_bound": np.sqrt(pr * pr_other),
        "chance": exact["chance"] * np.sqrt(pr * pr_other) / exact["upper_bound"],
    }


def power_laws(exponent, size=400):
    rng, decay = np.random.default_rng(0), np.arange(1, size + 1) ** (-exponent / 2)
    shared, private = rng.normal(size=(2, size, size)) * decay
    return [ls.from_array(each.astype("f4")) for each in (shared, 0.8 * shared + 0.6 * private)]


@always
@both_ways
@settings(max_examples=20)
@given(data=st.data(), schedule=schedules)
def test_any_form_of_the_data_gives_the_definition(basis, data, schedule):
    draw, reads = data.draw, Reads()
    center = draw(st.sampled_from(["stimulus", "neuron", None]))
    missing = draw(st.sampled_from(["raise", "drop_neurons", "drop_stimuli"]))
    by = draw(st.sampled_from([None, "area"]))
    size = draw(st.integers(40, 50)), draw(st.integers(1, 2))

    def wide():
        """Give each area more neurons than there are probes, so that nothing is exact."""
        x = draw(sides(*size, missing))
        more = [x.fillna(9).roll(stimulus=shift) for shift in range(2, 12)]
        return xr.concat([x, *more], "neuron").astype(x.dtype)

    x, alone = wide(), draw(st.booleans())
    y = x if alone else wide()
    options = {"by": by, "by_other": by, "center": center, "missing": missing, "probes": 32}
    held = draw(disguised(x, reads)), None if alone else draw(disguised(y, reads))
    with forced(basis, **schedule):
        plan, result = held[0].sim.plan(held[1], **options), held[0].sim.compare(held[1], **options)
    assert not reads.counts
    result = result.compute()
    if all(each is None or each.chunks for each in held):
        assert reads.most == plan.passes

    tolerance = 1e-9 if x.dtype == y.dtype == np.float64 else 1e-5
    for time in range(size[1]):
        pair = [each.isel(time=time).astype(float) for each in (x, y)]
        pair = [each.mean("trial") if "trial" in each.dims else each for each in pair]
        how = "any" if missing == "drop_neurons" else "all"
        pair = [each.dropna("neuron", how=how).dropna("stimulus") for each in pair]
        a, b = xr.align(*pair, exclude="neuron")
        found = result.isel(time=time)
        if by:
            a, b = a[:, a["area"] == "V4"], b[:, b["area"] == "IT"]
            found = found.sel(area="V4", area_other="IT")
        oracles.assert_measures(found, sketched(a, b, center), tolerance)


def assert_covers(x, y, n_probes, n_seeds=100):
    exact = oracles.measures(x, y)
    exact["distance"] = 2 / np.pi * np.arccos(exact["cka"])
    runs = [x.sim.compare(y, probes=n_probes, seed=seed) for seed in range(n_seeds)]
    covered = []
    for name in ESTIMATED:
        errors = np.array([run[name].item() - exact[name] for run in runs])
        stderrs = np.array([run[f"{name}_stderr"].item() for run in runs])
        covered.append(np.mean(abs(errors) < 2 * stderrs))
        assert 0.6 < errors.std() / np.sqrt(np.mean(stderrs**2)) < 1.2, name
        assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(n_seeds), name
    assert min(covered) >= 0.9


@pytest.mark.thorough
@always
@pytest.mark.parametrize("exponent", [0, 0.5, 1])
def test_two_standard_errors_cover_the_exact_value(exponent):
    assert_covers(*power_laws(exponent), 64)


@always
def test_they_cover_it_for_real_layers(recording):
    layers = recording("vision_layers")
    x, y = (layers[:, layers["layer"] == name] for name in ("resnet50_stage3", "dinov2_block6"))
    assert_covers(x, y, 64)


def test_data_simulated_from_the_same_seed_is_no_special_case():
    tuning = np.random.default_rng(1).normal(size=(64, 600))
    features = np.random.default_rng(0).integers(0, 2, (1000, 64), bool)
    x = ls.from_array(features @ tuning)
    result = x.sim.compare(probes=64, seed=0)
    assert result.attrs["method"] == "sketch"
    assert result["pr"].item() == pytest.approx(oracles.measures(x, x)["pr"], rel=0.1)


@always
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("rank", [1, 5])
def test_a_low_rank_is_captured_whole(dtype, rank):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(300, rank + 1))
    x, y = (
        ls.from_array((part @ rng.normal(size=(rank, 200))).astype(dtype))
        for part in (latent[:, 1:], latent[:, 1:] + latent[:, :-1])
    )
    result = x.sim.compare(y, probes=64)
    oracles.assert_measures(result, oracles.measures(x, y), 1e-5)
    assert result["cka_stderr"] < 1e-5


@always
@pytest.mark.parametrize("scale", [1e-12, 1e12, 1e-30, 1e30])
@pytest.mark.parametrize("center", ["stimulus", "neuron", None])
@both_ways
def test_units_change_nothing(basis, scale, center):
    x, y = power_laws(1, 100)
    with forced(basis):
        ours, scaled = (
            (x * np.float32(factor)).sim.compare(y, probes=32, center=center)
            for factor in (1, scale)
        )
    xr.testing.assert_allclose(ours, scaled, rtol=1e-4)


@always
@both_ways
def test_an_offset_changes_nothing_and_extreme_values_are_refused(basis):
    x, y = power_laws(0, 100)
    far = x + np.float32(1000)
    with forced(basis):
        oracles.assert_measures(far.sim.compare(y, probes=32), sketched(far, y), 1e-5)
    for scale in (1e-100, 1e100, 1e200):
        with pytest.raises(ValueError, match="too large or too small"), forced(basis):
            (x.astype(float) * scale).sim.compare(y, probes=32)


@always
def test_identical_sides_are_identical():
    x, _ = power_laws(0.5)
    for other in (None, x, 3 * x.chunk(neuron=70)):
        result = x.sim.compare(other, probes=32).compute()
        assert result["cka"].item() == pytest.approx(1, abs=1e-6)
        assert result["cka_stderr"] < 1e-6 < result["pr_stderr"]
        assert 0 <= result["distance_stderr"] < 1e-3


@always
@both_ways
def test_a_group_without_variance_is_nan_alone(basis):
    x = oracles.population(60, 90, area=np.arange(90) % 3)
    x[:, ::3], x[:, 1::3] = 0.1, np.nan
    y = oracles.population(60, 70)
    with pytest.warns(RuntimeWarning, match="no variance"), forced(basis):
        result = x.sim.compare(y, by="area", probes=32)
    assert result["status"].values.tolist() == ["x has no variance", "x has no neurons", "ok"]
    for name in ESTIMATED:
        np.testing.assert_array_equal(result[name].isnull(), result[f"{name}_stderr"].isnull())
    oracles.assert_measures(result.sel(area=2), sketched(x[:, 2::3], y), 1e-9)
    alone = x[:, 2::3].sim.compare(y, probes=32)
    oracles.assert_measures(result.sel(area=2), alone.drop_vars("status"), 1e-9)


_NAMES = [f"image{number}" for number in range(60)]


@always
@pytest.mark.parametrize(
    "labels",
    [
        _NAMES,
        pd.Categorical(_NAMES, _NAMES[::-1]),
        pd.date_range("2020", periods=60),
        pd.interval_range(0, 60),
        np.array([*range(20), *_NAMES[:20], *pd.date_range("2020", periods=20).date], object),
        pd.MultiIndex.from_product([list("cab"), range(20)], names=["clip", "frame"]),
    ],
    ids=["text", "categories", "dates", "intervals", "mixed", "levels"],
)
def test_the_order_of_stimuli_and_of_the_sides_changes_nothing(labels):
    coords = {"stimulus": labels}
    if isinstance(labels, pd.MultiIndex):
        coords = xr.Coordinates.from_pandas_multiindex(labels, "stimulus")
    x, y = (oracles.population(60, n).drop_vars("stimulus").assign_coords(coords) for n in (70, 80))
    shuffled = y[np.random.default_rng(0).permutation(60)]
    if isinstance(labels, pd.MultiIndex):
        shuffled = shuffled.reorder_levels(stimulus=["frame", "clip"])
    cka = x.sim.compare(y, probes=32)["cka"].item()
    assert shuffled.sim.compare(x, probes=32)["cka"].item() == pytest.approx(cka, abs=1e-10)
    assert x.sim.compare(y, probes=32, seed=1)["cka"].item() != pytest.approx(cka, abs=1e-6)


@always
def test_pooled_trials_may_be_padded_and_named_in_any_order():
    values = np.random.default_rng(0).normal(size=(2, 20, 3, 70))
    x, y = (ls.from_array(each, ("stimulus", "trial", "neuron")) for each in values)
    pooled = sketched(*values.reshape(2, 60, 70))
    for dim in (("stimulus", "trial"), ("trial", "stimulus")):
        result = x.pad(trial=(0, 2)).sim.compare(y.pad(trial=(0, 2)), dim=dim, probes=32)
        oracles.assert_measures(result, pooled, 1e-9)


@always
@pytest.mark.parametrize("center", ["stimulus", "neuron", None])
def test_a_gram_matrix_stands_in_for_its_data(center):
    x, y = oracles.population(60, 70), oracles.population(60, 80)
    gram = y[::-1].sim.gram(center=center)
    result = x[5:].sim.compare(gram, probes=32, center=center, join="inner")
    oracles.assert_measures(result, sketched(x[5:], y[5:], center), 1e-9)


def test_the_exact_route_is_taken_when_it_is_cheaper():
    x, y = oracles.population(64, 500), oracles.population(64, 600)
    assert x.sim.plan(y, probes=32) == x.sim.plan(y)
    result = x.sim.compare(y, probes=32)
    assert result.attrs["method"] == "exact"
    oracles.assert_measures(result, oracles.measures(x, y))
    assert all(result[f"{name}_stderr"] == 0 for name in ESTIMATED)


@always
@both_ways
@pytest.mark.parametrize("stimuli", [[13], list(range(20, 40))])
def test_a_gap_is_named_wherever_blocks_end(basis, stimuli):
    x = oracles.population(60, 70)
    x[stimuli, 4] = np.nan
    with forced(basis), pytest.raises(ValueError, match="x is NaN or infinite at stimulus"):
        x.sim.compare(probes=32)


@pytest.mark.parametrize(
    ("chunks", "passes"), [((50_000, 100), 1), ((5000, 250), 1), ((100, 50_000), 2)]
)
def test_two_of_fifty_thousand_squared_are_planned_within_two_gigabytes(chunks, passes):
    x, y = (
        xr.DataArray(
            da.full((50_000, 50_000), value, dtype="f4", chunks=chunks), dims=("stimulus", "neuron")
        )
        for value in (1, 2)
    )
    with dask.config.set(num_workers=2), patch.object(resources, "_machine_memory", lambda: 2**36):
        plan = x.sim.plan(y, probes=512)
    assert (plan.route, plan.passes) == ("sketch", passes)
    assert plan.peak_memory < 1.75e9


def test_threads_are_not_idled_to_save_memory():
    x, y, _ = ls.datasets.shared_dimensions(50_000, 50_000)
    options = with_defaults({"memory": "32GB"}, CorrectedPairOptions)
    with dask.config.set(num_workers=16):
        comparison = describe_probed(x, y, options, 512, 0)
        routes = terms_routes(comparison.job, comparison.wanted, comparison.probes)
        assert choose(comparison.job, routes)[1].rounds == 1


def test_chunks_are_not_read_again_to_save_a_little_memory():
    x = xr.DataArray(
        da.ones((50_000, 50_000), dtype="f4", chunks=2000), dims=("stimulus", "neuron")
    )
    with dask.config.set(num_workers=2):
        assert x.sim.plan(x + 1, probes=512, memory="32GB").passes == 1


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [(-1, 100), (100, 100), (50, -1)])
def test_large_data_is_sketched_in_one_pass(chunks, tmp_path):
    reads, (x, y) = Reads(), power_laws(1, 600)
    lazy = [reads.of(each, dict(zip(each.dims, chunks, strict=True))) for each in (x, y)]
    plan = lazy[0].sim.plan(lazy[1], probes=32)
    assert (plan.route, plan.passes) == ("sketch", 1)
    assert plan.flops < x.sim.plan(y).flops / 3
    result = lazy[0].sim.compare(lazy[1], probes=32).compute()
    assert reads.most == 1
    oracles.assert_measures(result, sketched(x, y), 1e-5)
    ls.save(result, tmp_path / "result.nc")
    saved = ls.open(tmp_path / "result.nc").attrs
    assert (saved["method"], saved["probes"], saved["seed"]) == ("sketch", 32, 0)


@pytest.mark.slow
@both_ways
def test_a_cluster_computes_two_seeds_together(basis, client):
    x, y = power_laws(1)
    with forced(basis):
        lazy = [x.chunk(200).sim.compare(y.chunk(200), probes=32, seed=seed) for seed in range(2)]
    for seed, result in enumerate(dask.compute(*lazy)):
        oracles.assert_measures(result, sketched(x, y, seed=seed), 1e-5)


@always
@both_ways
def test_two_groupings_of_one_array_share_its_reads(basis):
    reads = Reads()
    x = oracles.population(60, 140, area=np.arange(140) % 2, layer=np.arange(140) // 70)
    lazy, options = reads.of(x, {"stimulus": 20, "neuron": 35}), {"by": "area", "by_other": "layer"}
    with forced(basis):
        plan, result = (call(lazy, probes=32, **options) for call in (ls.sim.plan, ls.sim.compare))
    found = result.compute().sel(area=0, layer=1)
    oracles.assert_measures(found, sketched(x[:, ::2], x[:, 70:]), 1e-9)
    assert reads.most == plan.passes


def test_the_graph_does_not_carry_the_probes():
    x, _ = ls.datasets.power_law(20_000, 20_000, n_dims=10)
    few, many = (len(dumps(x.sim.compare(probes=k)["cka"].data.dask)) for k in (32, 512))
    assert many < few + 100_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"probes": 64, "correct": "stimuli"}, "correct= cannot be used with probes="),
        ({"probes": 64, "correct": True}, "correct= cannot be used with probes="),
        ({"probes": 64, "correct": "noise"}, "correct= cannot be used with probes="),
        ({"probes": 8}, "probes takes whole numbers, from 32 to 100000"),
        ({"probes": 64.5}, "probes takes whole numbers"),
        ({"probes": 64, "seed": -1}, "seed takes whole numbers"),
    ],
)
@pytest.mark.parametrize("method", [ls.sim.compare, ls.sim.plan])
def test_bad_arguments_are_refused(method, arguments, message):
    with pytest.raises(ValueError, match=message):
        method(oracles.population(), **arguments)


def test_other_methods_say_which_takes_probes():
    with pytest.raises(TypeError, match="Only compare and plan take probes="):
        oracles.population().sim.cka(probes=64)


def test_a_sketch_too_large_for_memory_is_refused():
    x, _ = ls.datasets.power_law(20_000, 20_000, n_dims=10)
    with pytest.raises(MemoryError, match="fewer probes"):
        x.sim.compare(probes=512, memory="50MB")


_MEASURE = """
import sys, dask, dask.array as da, xarray as xr, labeledsim
dask.config.set(num_workers=2)
def resident(field):
    return 1024 * int(open("/proc/self/status").read().split(field)[1].split()[0])
shape, chunks, memory = eval(sys.argv[1])
sides = (da.random.default_rng(seed).random(shape, "f4", chunks=chunks) for seed in range(2))
x, y = (xr.DataArray(side, dims=("stimulus", "neuron")) for side in sides)
x[:500, :500].sim.compare(y[:500, :500], probes=32).compute()
plan, lazy = x.sim.plan(y, probes=128, memory=memory), x.sim.compare(y, probes=128, memory=memory)
before = resident("VmRSS:")
lazy.compute()
print(plan.route, plan.passes, plan.peak_memory, resident("VmHWM:") - before)
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("shape", "chunks", "passes"), [((40_000, 2000), (-1, 100), 1), ((3000, 40_000), (100, -1), 2)]
)
def test_measured_peak_stays_within_the_plan(shape, chunks, passes):
    command = [sys.executable, "-c", _MEASURE, repr((shape, chunks, "500MB"))]
    route, reads, planned, measured = subprocess.check_output(command, text=True).split()
    assert (route, int(reads)) == ("sketch", passes)
    assert int(measured) <= int(planned)
