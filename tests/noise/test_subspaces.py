"""The distances and masks of ``.noise.subspaces``, and its handling of labels and bad input."""

import tracemalloc
from fractions import Fraction
from statistics import mean, pvariance

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp

import labeledsim as ls
from tests.harness import Reads, disguised

DIMS = ("stimulus", "trial", "neuron")
KINDS = ("clip_variance", "clip_coding", "exemplar_coding", "sibling_coding")
MASKS = ["noise_mask", "clip_variance_mask", "clip_coding_mask", "exemplar_coding_mask"]


def labelled(values, clips):
    coords = {dim: np.arange(size) for dim, size in zip(DIMS, np.shape(values), strict=True)}
    return xr.DataArray(values, coords | {"clip": ("stimulus", list(clips))}, DIMS)


def counts(n_neurons=24, lost=0.1):
    """Tuned counts in clips of unequal size, with areas interleaved and some trials missing."""
    rng, clips = np.random.default_rng(0), "abcdabcdabcabcabaa"
    values = rng.poisson(rng.gamma(2, size=(len(clips), 1, n_neurons)), (len(clips), 9, n_neurons))
    x = labelled(np.where(rng.random(values.shape) < lost, np.nan, values), clips)
    return x.assign_coords(area=("neuron", np.resize(["V4", "IT", "IT"], n_neurons)))


def continuous():
    x = counts()
    return x + np.random.default_rng(1).normal(size=x.shape)


def assert_same(found, wanted):
    found = found.compute().reindex_like(wanted)
    for name, variable in wanted.items():
        values = found[name].transpose(*variable.dims)
        if variable.dtype.kind == "f":
            np.testing.assert_allclose(values, variable, rtol=1e-6, atol=1e-9, err_msg=name)
        else:
            np.testing.assert_array_equal(values, variable, err_msg=name)


def literal_sets(a, clips):
    """Follow the paper's formulas in exact arithmetic. Variances stand in for their roots."""
    stimuli, trials, neurons = map(range, a.shape)
    members = {k: [j for j in stimuli if clips[j] == k] for k in clips}
    noise = {(j, t): set() for j in stimuli for t in trials}
    variance, coding = {k: set() for k in members}, {k: set() for k in members}
    exemplar = {j: set() for j in stimuli}
    for i in neurons:
        seen = {at: Fraction(float(a[*at, i])) for at in noise if not np.isnan(a[*at, i])}
        s = [mean(value for at, value in seen.items() if at[0] == j) for j in stimuli]
        n = {at: value - s[at[0]] for at, value in seen.items()}
        noise_variance, grand_mean = pvariance(n.values()), mean(s)
        for at in (at for at in n if n[at] ** 2 > noise_variance):
            noise[at].add(i)
        for j in (j for j in stimuli if s[j] > grand_mean):
            exemplar[j].add(i)
        for k, own in members.items():
            if pvariance([s[j] for j in own]) > pvariance(s):
                variance[k].add(i)
            if 2 * sum(s[j] > grand_mean for j in own) >= len(own):
                coding[k].add(i)
    return noise, variance, coding, exemplar


def literal_distances(a, clips):
    """Return the lists of Hamming distances and projections, by subspace and relation."""
    noise, variance, coding, exemplar = literal_sets(a, clips)
    several = {k for k in clips if clips.count(k) > 1}
    found = {(kind, relation): ([], []) for kind in KINDS for relation in ("in", "out")}
    for (j, t), ours in noise.items():
        own, recorded = clips[j], set(np.flatnonzero(~np.isnan(a[j, t])))
        pairs = [("clip_coding", k, coding[k]) for k in coding]
        pairs += [("exemplar_coding", k, exemplar[e]) for e, k in enumerate(clips) if k != own]
        pairs += [("exemplar_coding", own, exemplar[j])]
        if own in several:
            pairs += [("clip_variance", k, variance[k]) for k in several]
            pairs += [
                ("sibling_coding", k, exemplar[e])
                for e, k in enumerate(clips)
                if e != j and k in several
            ]
        for kind, k, subspace in pairs if recorded else []:
            hamming, projection = found[kind, "in" if k == own else "out"]
            theirs = subspace & recorded
            hamming.append(len(ours ^ theirs) / len(recorded))
            if ours and theirs:
                projection.append(len(ours & theirs) / (len(ours) * len(theirs)) ** 0.5)
    return found


@st.composite
def recordings(draw):
    """Small counts, which tie often, or continuous values; any clips; any trials missing."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    clips = [0, 1, *draw(st.lists(st.integers(0, 2), min_size=2, max_size=6))]
    shape = len(clips), draw(st.integers(2, 5)), draw(st.sampled_from([3, 8, 70]))
    values = rng.poisson(0.8, shape) if draw(st.booleans()) else rng.normal(size=shape)
    lost = rng.random(shape if draw(st.booleans()) else (*shape[:2], 1))
    lost = lost < draw(st.sampled_from([0, 0.3]))
    lost[:, 0] = lost[0] = False
    return labelled(np.where(lost, np.nan, values), clips)


@settings(max_examples=25)
@given(recordings())
@pytest.mark.filterwarnings("ignore:.*(one exemplar|results are NaN)")
def test_a_literal_loop_over_the_sets_agrees(x):
    clips, result = x["clip"].values.tolist(), x.noise.subspaces(n_draws=0)
    for name, sets in zip(MASKS, literal_sets(x.values, clips), strict=True):
        for at, neurons in sets.items():
            assert set(np.flatnonzero(result[name].loc[at])) == neurons, name

    distances = literal_distances(x.values, clips)
    for kind in KINDS:
        found = result.sel(subspace=kind)
        if not distances[kind, "out"][0]:
            assert found["effect"].isnull()
            assert found["status"] == "fewer than two clips have several exemplars"
            continue
        for relation in ("in", "out"):
            own, samples = found.sel(relation=relation), distances[kind, relation]
            assert own["n_pairs"] == len(samples[0])
            for name, sample in zip(("hamming", "projection"), samples, strict=True):
                below = np.array(sample or [np.nan])[:, None] - own["at_most"].values
                cdf = np.heaviside(-below, 1).mean(axis=0)
                np.testing.assert_allclose(own[name], np.mean(sample or np.nan))
                np.testing.assert_allclose(own[f"{name}_cdf"], cdf)
        inside, outside = distances[kind, "in"][0], distances[kind, "out"][0]
        ks = ks_2samp(inside, outside, method="asymp")
        np.testing.assert_allclose(found["effect"], np.mean(outside) - np.mean(inside), atol=1e-12)
        np.testing.assert_allclose([found["ks_statistic"], found["ks_p_value"]], ks, atol=1e-12)


@pytest.mark.parametrize("name", ["allen_movie_VISp", "v1_clips"])
def test_real_recordings_give_the_expected_distances(name, recording, expected):
    if name == "v1_clips":
        result = recording(name).noise.subspaces(n_draws=0)
    else:
        result = recording("allen_movie").noise.subspaces(by="area", n_draws=0).sel(area="VISp")
    entries = ("clip_variance", "clip_coding", "exemplar_own", "exemplar_siblings")
    for kind, entry in zip(KINDS, entries, strict=True):
        found, wanted = result.sel(subspace=kind), expected[f"{name}_hamming_{entry}"]
        np.testing.assert_allclose(
            found["hamming"], [wanted["in_clip"], wanted["out_of_clip"]], 1e-12
        )
        assert found["n_pairs"].values.tolist() == [wanted["n_in"], wanted["n_out"]]


@pytest.mark.parametrize("unit", [1, 0.1, 1 / 0.3, 1e-12, 1e12])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore:.*results are NaN")
def test_ties_stay_ties(unit, dtype):
    noise_at_its_sd = [[0, 0, 0, 2, 2, 2], [1, 1, 1, 3, 3, 3]] * 3
    thirds = [[1] * n + [0] * (6 - n) for n in (1, 2, 3)] * 2
    constant = np.full((6, 6), 7)
    values = np.stack([noise_at_its_sd, thirds, constant], axis=-1)
    x = labelled(((values + 3) * unit).astype(dtype), "aaabbb")
    result = x.chunk(stimulus=4, trial=5, neuron=1).noise.subspaces(n_draws=0).compute()
    assert not result["noise_mask"].sel(neuron=[0, 2]).any()
    assert not result["clip_variance_mask"].sel(neuron=[1, 2]).any()
    assert result["exemplar_coding_mask"].sel(neuron=1).values.tolist() == [0, 0, 1] * 2
    assert not result["exemplar_coding_mask"].sel(neuron=2).any()


def test_continuous_clips_that_repeat_each_other_have_no_variance_subspace():
    clip = np.random.default_rng(0).normal(size=(7, 5, 200))
    x = labelled(np.concatenate([clip, clip[::-1, ::-1], clip]), np.repeat([0, 1, 2], 7))
    with pytest.warns(RuntimeWarning, match="a set is empty in every pair"):
        assert not x.noise.subspaces(n_draws=0)["clip_variance_mask"].any()


@pytest.mark.slow
@pytest.mark.parametrize("make", [counts, continuous])
def test_storage_and_label_order_change_nothing(make):
    x = make()
    wanted = x.noise.subspaces(by="area", n_draws=39)

    @settings(max_examples=12)
    @given(st.data())
    def check(data):
        reads, rng = Reads(), np.random.default_rng(data.draw(st.integers(0, 99)))
        mixed = x.isel({dim: rng.permutation(size) for dim, size in x.sizes.items()})
        result = data.draw(disguised(mixed, reads)).noise.subspaces(by="area", n_draws=39)
        assert reads.most == 0
        assert_same(result, wanted)
        # Tasks read a store for themselves: for the statistics, and again for the masks.
        assert reads.most <= 1 + reads.direct

    check()


@pytest.mark.parametrize("make", [counts, continuous])
def test_units_and_padding_change_nothing(make):
    x = make()
    wanted = x.noise.subspaces()
    padded = x.reindex(trial=np.arange(-1, 10, 0.5), neuron=np.arange(-3, 30))
    for other in (x * 1e-12, x * 1e12, x * 1e-110, x / 0.3 + 2000, padded):
        assert_same(other.noise.subspaces(), wanted)
    with pytest.raises(ValueError, match="too large or too small"):
        (x * 1e-170).noise.subspaces()


@pytest.mark.parametrize("offset", [100, 2000, -2000])
def test_float32_rates_with_an_offset_are_still_counts(offset):
    x = counts()
    assert_same((x / 0.3 + offset).astype(np.float32).noise.subspaces(), x.noise.subspaces())


def test_a_huge_offset_does_not_turn_continuous_values_into_counts():
    x = continuous()
    assert_same((x + 1e7).noise.subspaces(n_draws=0), x.noise.subspaces(n_draws=0))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float32])
def test_dtype_changes_nothing(dtype):
    x = counts(lost=0)
    assert_same(x.astype(dtype).noise.subspaces(), x.noise.subspaces())


def test_each_population_equals_its_subset_alone():
    x = xr.concat([counts(), continuous()], xr.DataArray([10, 20], dims="time", name="time"))
    result = x.chunk(neuron=7).noise.subspaces(by="area").compute()
    for time, area in [(10, "V4"), (20, "IT")]:
        alone = x.sel(time=time, neuron=x["area"] == area).noise.subspaces()
        assert_same(result.sel(time=time, area=area), alone)


def test_areas_and_clips_may_be_dims():
    x = counts(lost=0).isel(stimulus=slice(8))
    wanted = x.noise.subspaces(by="area", masks=False, n_draws=0)
    grid = x.assign_coords(exemplar=("stimulus", [0] * 4 + [1] * 4))
    grid = grid.set_index(stimulus=["clip", "exemplar"], neuron="neuron")
    assert_same(grid.noise.subspaces(by="area", n_draws=0), wanted)
    grid = grid.unstack("stimulus")
    areas = xr.DataArray(["V4", "IT"], dims="area")
    padded = grid.drop_vars("area").where(grid["area"].variable == areas).assign_coords(area=areas)
    result = padded.noise.subspaces(by="area", dim=("clip", "exemplar"), n_draws=0)
    assert_same(result, wanted)
    assert set(result["clip_coding_mask"].dims) == {"clip", "area", "neuron"}


@pytest.mark.slow
def test_counts_do_not_wrap_in_a_large_population():
    x = labelled(np.random.default_rng(0).normal(size=(4, 3, 70_000)), "aabb")
    result = x.noise.subspaces(n_draws=0)
    distances = cdist(
        result["noise_mask"].values.reshape(12, -1), result["clip_coding_mask"], "hamming"
    )
    own = np.equal.outer(np.repeat([0, 1], 6), [0, 1])
    wanted = [distances[own].mean(), distances[~own].mean()]
    np.testing.assert_allclose(result["hamming"].sel(subspace="clip_coding"), wanted)


def test_the_filters_are_those_of_the_paper():
    x = counts(60)
    reliable = (x.noise.summary()["reliability"] >= 0.45).values
    n_left = {area: reliable[x["area"] == area].sum() for area in ("V4", "IT")}
    assert 0 < n_left["V4"] < n_left["IT"] < 40
    with pytest.warns(
        RuntimeWarning, match=f"{n_left['V4']} neurons, fewer than min_neurons, area=V4"
    ):
        result = x.noise.subspaces(by="area", min_reliability=0.45, min_neurons=n_left["IT"])
    assert result["n_neurons"].to_series().to_dict() == n_left
    assert (
        result[["hamming", "p_value", "p_excess"]]
        .sel(area="V4")
        .isnull()
        .all()
        .to_dataarray()
        .all()
    )
    np.testing.assert_array_equal(result["included"], reliable)
    assert not result["noise_mask"][..., ~reliable].any()
    alone = x[..., reliable & (x["area"] == "IT")].noise.subspaces()
    assert_same(result.sel(area="IT"), alone.drop_vars("p_value"))


def test_a_filter_that_leaves_no_neuron_gives_nan():
    with pytest.warns(RuntimeWarning, match="no neurons"):
        result = continuous().noise.subspaces(min_reliability=1)
    assert result["n_neurons"] == 0
    assert result["effect"].isnull().all()


def test_a_silent_or_empty_area_is_nan_alone():
    x = counts()
    for fill, reason in [(0.1, "no neuron varies from trial to trial"), (np.nan, "no neurons")]:
        with pytest.warns(RuntimeWarning, match=reason):
            result = x.where(x["area"] == "IT", fill).noise.subspaces(by="area")
        assert result["effect"].sel(area="V4").isnull().all()
        assert_same(result.sel(area="IT"), x[..., x["area"] == "IT"].noise.subspaces())


def test_a_lone_exemplar_is_left_out_with_a_warning():
    x = counts().assign_coords(clip=("stimulus", list("abcdabcdabcabcabaz")))
    with pytest.warns(RuntimeWarning, match=r"1 of 5 'clip' classes have one exemplar \('z'\)"):
        result = x.chunk().noise.subspaces().compute()
    n_trials = 9 * np.array([17, 18, 18, 6 * 5 + 5 * 4 + 4 * 3 + 2 * 1])
    np.testing.assert_array_equal(result["n_pairs"].sel(relation="in"), n_trials)
    assert (result["status"] == "ok").all()


def test_a_stimulus_without_trials_is_named_or_its_neuron_dropped():
    x = counts()
    x.loc[5, :, 7] = np.nan
    with pytest.raises(ValueError, match=r"no trial at stimulus 5, neuron 7.*drop_neurons"):
        x[::-1].noise.subspaces()
    result = x.noise.subspaces(missing="drop_neurons")
    assert not result["included"].sel(neuron=7)
    assert_same(result, x.drop_sel(neuron=7).noise.subspaces())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x.mean("trial"), {}, "no 'trial' dim.*to_trials"),
        (lambda x: x.isel(trial=[0]), {}, "at least 2 trials"),
        (
            lambda x: x,
            {"group": "movie"},
            r"got 'movie', and the stimuli have \['stimulus', 'clip'\]",
        ),
        (lambda x: x, {"group": "area"}, "each stimulus's class; got 'area'"),
        (lambda x: x[x["clip"] == "a"], {}, "same 'clip', so there is no other"),
        (
            lambda x: x.assign_coords(clip=x["stimulus"].where(x["stimulus"] > 1)),
            {},
            "2 stimuli have no",
        ),
        (lambda x: x.expand_dims(relation=2), {}, "'relation' is a dim of the result"),
        (lambda x: x.noise.residuals(), {}, "holds residuals"),
        (lambda x: x, {"by": "layer"}, "by='layer' is not a coordinate"),
        (lambda x: x, {"n_draws": -1}, "n_draws takes whole numbers"),
        (lambda x: x, {"n_draws": 10**20}, "n_draws .* from 0 to 10000000; got"),
        (lambda x: x, {"min_neurons": 0.5}, "min_neurons takes whole numbers"),
        (lambda x: x, {"seed": None}, "seed takes whole numbers"),
        (lambda x: x, {"min_reliability": 10}, "a correlation, from -1 to 1"),
        (lambda x: x, {"missing": "drop_stimuli"}, "missing must be one of"),
    ],
)
def test_bad_input_is_refused_before_reading(change, options, message):
    reads = Reads()
    x = reads.of(change(counts()), {})
    with pytest.raises(ValueError, match=message):
        x.noise.subspaces(**options)
    assert reads.most == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_neurons", 1e3), ("n_trials", 0), ("seed", None), ("seed", -1), ("alignment", np.nan)],
)
def test_the_generator_names_a_bad_argument_at_once(name, value):
    with pytest.raises(ValueError, match=name):
        ls.datasets.aligned_noise(**{name: value})


def test_too_many_pairs_are_refused_with_the_size():
    x, _ = ls.datasets.aligned_noise(10, 100, 100, 50)
    with pytest.raises(MemoryError, match=r"needs at least [\d.]+ [GT]iB"):
        x.noise.subspaces(memory="2GB")


@pytest.mark.parametrize("suffix", ["zarr", "nc"])
def test_results_can_be_saved(suffix, tmp_path):
    result = counts().chunk(neuron=10).noise.subspaces(by="area", shuffle=True, seed=3)
    assert {"group": "clip", "by": "area", "seed": 3, "shuffle": 1}.items() <= result.attrs.items()
    ls.save(result, tmp_path / f"result.{suffix}")
    with ls.open(tmp_path / f"result.{suffix}") as stored:
        xr.testing.assert_identical(stored.compute(), result.compute())


def test_the_masks_of_an_unloaded_file_stay_lazy(tmp_path):
    counts().to_netcdf(tmp_path / "x.nc")
    with xr.open_dataarray(tmp_path / "x.nc") as x:
        result = x.noise.subspaces()
        assert result["effect"].chunks is None
        assert all(result[name].chunks for name in MASKS)
        assert_same(result, counts().noise.subspaces())


@pytest.mark.thorough
def test_memory_does_not_grow_with_the_neurons():
    def peak(n_neurons):
        x, _ = ls.datasets.aligned_noise(n_neurons, 4, 4, 256)
        result = x.noise.subspaces(n_draws=9)["p_excess"]
        tracemalloc.start()
        with dask.config.set(scheduler="synchronous"):
            result.compute()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(3072) < 1.3 * peak(512)
