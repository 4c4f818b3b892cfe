import json
from pathlib import Path

import numpy as np
import pytest
import scipy
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import labeledsim as ls
from tests.benchmarks import whitening_calibration as calibration
from tests.harness import Reads, disguised
from tests.noise import whitening_reference as reference

DIMS = "stimulus", "trial", "neuron"
each_method = pytest.mark.parametrize("method", ["shrinkage", "diagonal"])


def recording(shape, *, ragged=False):
    rng = np.random.default_rng(0)
    n_stimuli, n_trials, n_neurons = shape
    values = rng.normal(size=shape) + rng.normal(size=(*shape[:2], 2)) @ rng.random((2, n_neurons))
    values += rng.normal(size=(n_stimuli, 1, n_neurons)) + rng.normal(5, size=shape[1:])
    if ragged:
        values[0, 1] = values[1, n_trials - 2 :] = values[-1, 0] = np.nan
    return xr.DataArray(values, dict(zip(DIMS, map(np.arange, shape), strict=True)), DIMS)


def inverse_root(values, method):
    """Return the map that whitens the noise of (stimulus, trial, neuron), from the definition."""
    stimulus, trial = np.nonzero(~np.isnan(values[..., 0]))
    design = np.c_[np.eye(len(values))[stimulus], np.eye(values.shape[1])[trial]]
    rows = values[stimulus, trial]
    residuals = rows - design @ np.linalg.pinv(design) @ rows
    freedom = len(rows) - np.linalg.matrix_rank(design)
    spread = np.sqrt(np.sum(residuals**2, axis=0) / freedom)
    if method == "diagonal":
        return np.diag(1 / spread)
    z, pairs = residuals / spread, ~np.eye(len(spread), dtype=bool)
    correlations = z.T @ z / freedom
    variances = len(z) / freedom**2 * (z.T**2 @ z**2 / freedom - correlations**2)
    shrinkage = np.clip(variances[pairs].sum() / np.sum(correlations[pairs] ** 2), 1 / freedom, 1)
    root = scipy.linalg.sqrtm(np.where(pairs, (1 - shrinkage) * correlations, 1))
    return np.linalg.inv(root) / spread[:, None]


def by_definition(values, method, *, held_out=True):
    if not held_out:
        return values @ inverse_root(values, method)
    folds, mean = np.arange(values.shape[1]) % 2, np.nanmean(values, axis=(0, 1))
    maps = [inverse_root(values[:, folds != fold], method) for fold in np.unique(folds)]
    trials = [(values[:, trial] - mean) @ maps[fold] for trial, fold in enumerate(folds)]
    return np.stack(trials, axis=1) + mean @ np.mean(maps, axis=0)


@pytest.fixture
def _two_passes(monkeypatch):
    monkeypatch.setattr("labeledsim.engine.routes.mixing._LARGEST_BLOCK", 1)
    monkeypatch.setattr("labeledsim.noise.recording.BLOCK_VALUES", 500)
    # Keep no chunks between the passes.
    monkeypatch.setattr("labeledsim.engine.planning.search.BLOCK_VALUES", 1)


@each_method
@pytest.mark.parametrize("held_out", [True, False])
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("shape", [(6, 5, 60), (12, 4, 7), (4, 11, 50)])
def test_it_follows_the_definition(shape, ragged, held_out, method):
    x = recording(shape, ragged=ragged)
    expected = by_definition(x.values, method, held_out=held_out)
    assert_allclose(x.noise.whiten(method, held_out=held_out), expected, atol=1e-10)


@pytest.mark.usefixtures("_two_passes")
@pytest.mark.parametrize("direct", [False, True])
def test_large_populations_are_streamed_twice(direct):
    x, reads = recording((6, 5, 120), ragged=True), Reads()
    x = x.assign_coords(area=x["neuron"] % 2)
    found = reads.of(x, {"neuron": 10}, direct=direct).noise.whiten(by="area", memory="100MB")
    assert reads.most == 0
    found = found.compute()
    assert reads.most == 2
    for area in (slice(0, None, 2), slice(1, None, 2)):
        expected = by_definition(x.values[..., area], "shrinkage")
        assert_allclose(found[..., area], expected, atol=1e-10)


@each_method
@settings(max_examples=8)
@given(data=st.data())
def test_time_bins_are_whitened_apart_in_any_layout(method, data):
    values = recording((5, 6, 18), ragged=True).values.reshape(5, 6, 6, 3)
    x, reads = xr.DataArray(values, {"stimulus": list("cabed")}, (*DIMS, "time")), Reads()
    other = data.draw(disguised(x, reads))
    found = other.noise.whiten(method)
    assert (reads.most, found.dims, found.chunks is None) == (0, other.dims, other.chunks is None)
    expected = np.stack([by_definition(values[..., at], method) for at in range(3)], axis=-1)
    assert_allclose(found.reindex_like(x).transpose(*x.dims), expected, atol=1e-10)
    assert reads.most <= 1


@each_method
def test_units_padding_constants_and_the_order_of_trials_change_nothing(method):
    x = recording((4, 10, 45), ragged=True)
    x = x.assign_coords(trial=2 * x["trial"], depth=x["neuron"] / 2)
    expected = x.noise.whiten(method)
    xr.testing.assert_identical(expected.coords.to_dataset(), x.coords.to_dataset())
    rescaled = x * 10.0 ** (x["neuron"] - 20)
    changed = rescaled.reindex(trial=np.arange(22)[::-1], neuron=np.arange(48))
    changed[..., 46] = 0.1 + 0 * changed[..., 0]
    changed[..., 47] = np.arange(4)[:, None] / 10 + 0 * changed[..., 0]
    found = changed.noise.whiten(method).sel(trial=x["trial"])
    assert_allclose(found[..., :45], expected, atol=1e-10)
    assert_allclose(found[..., 46], 0 * x[..., 0])
    assert found[..., [45, 47]].isnull().all()


@each_method
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_dtype_changes_nothing(method, dtype):
    x = (10 * recording((6, 5, 40)) + 60).round()
    assert_allclose(x.astype(dtype).noise.whiten(method), x.noise.whiten(method), atol=1e-5)


@each_method
@pytest.mark.parametrize("ragged", [False, True])
def test_the_baselines_of_runs_are_not_noise(method, ragged):
    x = recording((6, 5, 60), ragged=ragged)
    baselines = np.random.default_rng(1).normal(1e4, 100, x.shape[1:])
    # Within a run, they cancel.
    found, expected = (each.noise.whiten(method).diff("stimulus") for each in (x + baselines, x))
    assert_allclose(found, expected, atol=1e-9)


def test_neurons_may_have_gaps_of_their_own_if_they_are_not_mixed():
    x = recording((7, 10, 6))
    x = x.where(np.random.default_rng(0).random(x.shape) > 0.1)
    x[:, 7:, 0] = np.nan
    found = x.noise.whiten("diagonal")
    assert_allclose(found[:, :7, :1], by_definition(x.values[:, :7, :1], "diagonal"))
    for neuron in range(1, 6):
        assert_allclose(found[..., [neuron]], by_definition(x.values[..., [neuron]], "diagonal"))
    assert_allclose(x.noise.whiten(by="neuron"), found)
    with pytest.raises(ValueError, match="lack responses that others"):
        x.noise.whiten()


@pytest.mark.usefixtures("_two_passes")
def test_gaps_that_differ_only_between_blocks_are_refused():
    x = recording((5, 5, 40))
    x[0, 0, 20:] = np.nan
    with pytest.raises(ValueError, match="lack responses that others"):
        x.chunk(neuron=20).noise.whiten(memory="100MB").compute()


def test_copies_of_a_neuron_stay_finite():
    signs = np.outer([1, -1, 1, -1], [1, -1, 1, -1])
    x = xr.DataArray(np.stack([signs] * 3, axis=-1), dims=DIMS)
    assert np.isfinite(x.noise.whiten(held_out=False)).all()


@pytest.mark.slow
@each_method
@pytest.mark.parametrize("kind", ["shared", "sparse counts", "ragged runs"])
def test_equal_stimuli_are_no_distance_apart(method, kind):
    held_out, same = (
        calibration.null_distances(kind, (5, 6, 300), method, 30, held_out=each)
        for each in (True, False)
    )
    assert abs(held_out.mean()) < 3 * scipy.stats.sem(held_out)
    assert np.mean(same - held_out) > 3 * scipy.stats.sem(same - held_out)


@each_method
def test_the_bias_is_exactly_zero_between_the_halves(method):
    """Two equal stimuli are as likely swapped in half of the trials, which reverses this sum."""
    x = recording((5, 6, 40)) ** 3
    swapped = x.copy()
    swapped.values[[0, 1], ::2] = x.values[[1, 0], ::2]

    def between_halves(responses):
        gaps = np.diff(responses.noise.whiten(method).values[:2], axis=0)[0]
        return gaps[::2].sum(axis=0) @ gaps[1::2].sum(axis=0)

    assert between_halves(swapped) == pytest.approx(-between_halves(x), rel=1e-9)


def test_it_can_be_saved(tmp_path):
    x = recording((6, 5, 8)).assign_attrs(units="mV", subject="a").rename("response")
    ls.save(x.chunk(neuron=3).noise.whiten(), tmp_path / "whitened.nc")
    found = ls.open(tmp_path / "whitened.nc")
    assert_allclose(found, x.noise.whiten())
    assert found.attrs == {
        "subject": "a",
        "whitened": "shrinkage",
        "held_out": 1,
        "whitened_dims": "neuron",
        "whitened_neurons": 8,
    }


def test_groups_that_were_whitened_together_are_refused():
    x = recording((6, 5, 8))
    x = x.assign_coords(area=x["neuron"] // 4, probe=x["neuron"] // 2, layer=x["neuron"] % 2)
    by_probe = x.noise.whiten(by="probe")
    for whitened, by in [(x.noise.whiten(), "area"), (by_probe, "layer"), (by_probe, "neuron")]:
        with pytest.raises(ValueError, match="whitened across these groups"):
            whitened.sim.rdm("crossvalidated", by=by)
    apart = [x[..., at : at + 2].noise.whiten() for at in range(0, 8, 2)]
    joined = xr.concat(apart, "neuron").sim.rdm("crossvalidated", by="area")
    assert_allclose(by_probe.sim.rdm("crossvalidated", by="area"), joined, atol=1e-10)


def test_dims_that_were_whitened_together_are_not_parted():
    x = xr.concat([recording((6, 5, 8)), recording((6, 5, 8)) ** 2], "time")
    x, both = x.assign_coords(area=x["neuron"] // 4), ("neuron", "time")
    together, apart = x.noise.whiten(feature=both), x.noise.whiten()
    for call in (
        together.sim.rdm,
        lambda: together.sim.rdm(by="time"),
        x.stack(unit=both).noise.whiten().unstack().sim.rdm,
        lambda: apart.sim.rdm(feature=both, by="area"),
    ):
        with pytest.raises(ValueError, match="whitened across these groups"):
            call()
    assert together.sim.rdm(feature=both).ndim == 2
    assert_allclose(x.noise.whiten(feature=both, by="time").sim.rdm(), apart.sim.rdm())


def test_corrections_take_only_diagonal_whitening():
    rng = np.random.default_rng(0)
    model = ls.from_array(rng.normal(size=(40, 4)))
    signal = model.values @ rng.normal(size=(4, 200)) / 3
    x = calibration.noise(rng, "shared", (40, 6, 200)) + signal[:, None]
    assert x.noise.whiten("diagonal").sim.cka_denoised(model)["cka"] == pytest.approx(1, abs=0.03)
    mixed = x.noise.whiten()
    for call in (
        lambda: mixed.sim.cka_denoised(model),
        lambda: model.sim.cka(mixed, correct="noise"),
        lambda: mixed.noise.whiten("diagonal").sim.participation_ratio(correct="neurons"),
        mixed.sim.power_law,
    ):
        with pytest.raises(ValueError, match="assume that they do not"):
            call()


X = recording((6, 5, 8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: X.noise.whiten("full"), "method must be one of"),
        (lambda: X.noise.whiten(held_out="no"), "True or False"),
        (lambda: X.noise.whiten("diagonal", by="neuron"), "Leave by out"),
        (lambda: X[:, :3].chunk().noise.whiten(), "too few repeats"),
        (lambda: X[0].noise.whiten(), "too few repeats"),
        (lambda: X.where(X["trial"] < 1).noise.whiten(), "too few repeats"),
        (lambda: X.where(X["trial"] < 2 + X["neuron"]).noise.whiten("diagonal"), "too few repeats"),
        (lambda: X.noise.residuals().noise.whiten(), "holds residuals"),
        (lambda: X.where(X < 9, np.inf).noise.whiten(), "infinite"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@each_method
@pytest.mark.parametrize("form", ["same trials", "held out"])
def test_crossnobis_of_fingers_is_rsatoolboxs(data, method, form):
    known = json.loads(Path(reference.__file__).with_suffix(".json").read_text())
    voxels = slice(reference.FEW_VOXELS if form == "held out" else None)
    for values, expected in zip(reference.subjects(data), known[f"{method}, {form}"], strict=True):
        x = xr.DataArray(values[..., voxels], dims=DIMS)
        found = x.noise.whiten(method, held_out=form == "held out").sim.rdm("crossvalidated")
        assert_allclose(found.values[np.triu_indices(5, 1)], expected, rtol=1e-8)
