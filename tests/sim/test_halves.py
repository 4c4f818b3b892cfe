"""The noise correction uses one split of the trials for every neuron, whatever each one lacks."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard

import labeledsim as ls
from tests import oracles
from tests.harness import ROUTES, Reads, disguised, forced, schedules

pytestmark = pytest.mark.usefixtures("_any_signal")
DIMS = "stimulus", "trial", "neuron"
AREAS = np.array(["a", "b", "a", "b"])
BLOCK, N_BLOCKS, N_SIGNALS = 16, 2, 3
WAVES = hadamard(BLOCK)[:, 1:]


def recording(has, seed):
    """Return responses with the trials ``has`` (block, trial, neuron), and their signal.

    Within each block of stimuli, every trial's noise is orthogonal to every other's and to the
    signal. So a valid split gives the signal's CKA exactly, and any leak shows, as all neurons
    share the noise.
    """
    rng = np.random.default_rng(seed)
    _, n_trials, n_neurons = has.shape
    signal = WAVES[:, :N_SIGNALS] @ rng.normal(size=(N_BLOCKS, N_SIGNALS, n_neurons))
    noise = WAVES[:, N_SIGNALS : N_SIGNALS + n_trials, None] * rng.uniform(3, 6, n_neurons)
    values = np.where(has[:, None], signal[:, :, None] + noise, np.nan)
    coords = {"stimulus": range(BLOCK * N_BLOCKS), "area": ("neuron", AREAS)}
    x = xr.DataArray(values.reshape(-1, n_trials, n_neurons), coords, DIMS)
    return x, signal.reshape(-1, n_neurons)


def can_be_split(has):
    """Try every split of each block's trials."""
    splits = np.array(list(itertools.product([0, 1], repeat=has.shape[1])))
    valid = (splits @ has > 0) & ((1 - splits) @ has > 0)
    return valid.all(axis=-1).any(axis=-1).all()


@st.composite
def trials_present(draw, n_trials):
    """Gaps of a whole side, of an area, of some presentations and of single neurons."""
    has = np.ones((N_BLOCKS, n_trials, len(AREAS)), bool)
    for _ in range(draw(st.integers(0, n_trials))):
        blocks = draw(st.sampled_from([slice(None), 0, 1]))
        neurons = draw(st.sampled_from([slice(None), AREAS == "a", AREAS == "b", 0, 3]))
        has[blocks, draw(st.integers(0, n_trials - 1)), neurons] = False
    # A neuron without any trial would be padding, and a side with just one has nothing to split.
    has[:, :2] |= has.any(axis=0).sum(axis=0) < 2
    return has


@pytest.mark.slow
@settings(max_examples=2 * settings().max_examples)
@given(data=st.data(), n_trials=st.sampled_from([3, 3, 4, 5, 12]), schedule=schedules)
def test_the_correction_is_exact_or_refused_on_any_chunking(data, n_trials, schedule):
    draw, reads = data.draw, Reads()
    has = [draw(trials_present(n_trials)) for _ in "xy"]
    (x, ours), (y, theirs) = map(recording, has, range(2), strict=True)
    labels = draw(st.permutations(range(n_trials)))
    labels = [f"run{each}" for each in labels] if draw(st.booleans()) else labels

    def held(side):
        side = side.assign_coords(trial=labels)
        side = side.isel(trial=draw(st.permutations(range(n_trials))))
        return draw(
            disguised(side.dropna("trial", how="all") if draw(st.booleans()) else side, reads)
        )

    for route in draw(st.lists(st.sampled_from(ROUTES), min_size=2, max_size=2)):
        sides = held(x), held(y)
        with forced(route, **schedule):
            if not can_be_split(np.concatenate(has, axis=-1)):
                with pytest.raises(ValueError, match="same two halves"):
                    sides[0].sim.cka(sides[1], correct="noise", by="area").compute()
                continue
            found = sides[0].sim.cka(sides[1], correct="noise", by="area").compute()
        truth = [oracles.measures(ours[:, area == AREAS], theirs)["cka"] for area in "ab"]
        np.testing.assert_allclose(found, truth, 1e-9)


def noisy_pair(n_stimuli, n_trials, seed):
    """Two populations that share strong noise, and the CKA of their signals."""
    rng = np.random.default_rng(seed)
    latent, state = rng.normal(size=(n_stimuli, 6)), rng.normal(0, 2, (n_stimuli, n_trials, 3))
    signals = [latent[:, at : at + 4] @ rng.normal(size=(4, 20)) for at in (0, 2)]
    coords = {"stimulus": range(n_stimuli), "trial": range(n_trials)}
    x, y = (
        xr.DataArray(signal[:, None] + state @ rng.normal(size=(3, 20)), coords, DIMS)
        for signal in signals
    )
    return x, y, oracles.measures(*signals)["cka"]


@pytest.mark.slow
def test_random_gaps_leave_no_bias():
    errors = []
    for seed in range(30):
        x, y, truth = noisy_pair(400, 4, seed)
        rng = np.random.default_rng([1, seed])
        # Each side rejects two presentations of each stimulus, which no one split survives.
        x, y = (each.where(rng.random((400, 4, 1)).argsort(axis=1) > 1) for each in (x, y))
        errors.append(x.sim.cka(y, correct=("noise", "stimuli")).item() - truth)
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(len(errors)) < 0.05


@pytest.mark.parametrize("n_trials", [3, 6, 14])
@given(data=st.data())
@settings(max_examples=settings().max_examples // 5)
def test_the_split_depends_on_neither_chunks_nor_padding(n_trials, data):
    x, y, _ = noisy_pair(12, n_trials + 1, 0)
    x, y = (each.where(each["trial"] != 1) for each in (x, y))
    x[3, 2, :7] = y[5, 0] = np.nan
    expected = x.drop_sel(trial=1).sim.cka(y.drop_sel(trial=1), correct="noise")
    held = [data.draw(disguised(each, Reads())) for each in (x, y)]
    np.testing.assert_allclose(held[0].sim.cka(held[1], correct="noise"), expected, 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize(("n_trials", "dtype", "looks"), [(2, "f4", 0), (3, "i2", 0), (3, "f4", 1)])
def test_only_trials_that_may_hide_gaps_take_another_pass(route, kept, n_trials, dtype, looks):
    reads = Reads()
    x, y = (
        reads.of(each.astype(dtype), {"stimulus": 6, "trial": 2, "neuron": 10})
        for each in noisy_pair(12, n_trials, 0)[:2]
    )
    with forced(route, kept=kept):
        plain, passes = x.sim.plan(y).passes, x.sim.plan(y, correct="noise").passes
        x.sim.cka(y, correct="noise").compute()
    assert reads.most == passes == plain + looks


def test_counts_follow_the_split_that_the_gaps_of_the_other_side_need():
    has = np.ones((N_BLOCKS, 3, 4), bool)
    y, theirs = recording(has, 1)
    has[0, 1] = has[1, 0, :2] = has[1, 2, 2:] = False
    x, ours = recording(has, 0)
    counts = (y * 2**40).astype(np.int64)
    truth = oracles.measures(ours, theirs)["cka"]
    # Integers are multiplied in float32.
    np.testing.assert_allclose(x.sim.cka(counts, correct="noise"), truth, 1e-5)


def test_neurons_that_have_only_every_other_of_many_trials_get_even_halves():
    x, y, _ = noisy_pair(12, 16, 0)
    odd = x.where(x["trial"] % 2 == 1)
    np.testing.assert_allclose(
        odd.sim.cka(y, correct="noise"), odd.dropna("trial").sim.cka(y, correct="noise"), 1e-10
    )
    gaps = xr.concat([odd, y], "neuron").assign_coords(area=("neuron", [0] * 20 + [1] * 20))
    assert gaps.sim.cka(by="area", correct="noise").notnull().all()


def test_a_stimulus_that_no_split_suits_is_named_or_dropped():
    x, y, _ = noisy_pair(12, 3, 0)
    x[4, 0, 0] = x[4, 1, 1] = y[4, 2, 0] = np.nan
    with pytest.raises(ValueError, match=r"at stimulus 4, neuron .* no split suits them all"):
        x.sim.cka(y, correct="noise")
    np.testing.assert_allclose(
        x.sim.cka(y, correct="noise", missing="drop_stimuli"),
        x.drop_sel(stimulus=4).sim.cka(y, correct="noise", join="inner"),
    )


def test_gaps_that_a_join_leaves_out_do_not_move_the_split():
    x, y, _ = noisy_pair(12, 3, 0)
    binned = xr.concat([x, x.where(x["trial"] != 1)], "time").assign_coords(time=[0, 1])
    binned[0, 4, 1] = np.nan
    other = y.drop_sel(stimulus=4)
    np.testing.assert_allclose(
        binned.chunk(neuron=7).sim.cka(other.expand_dims(time=[0]), correct="noise", join="inner"),
        oracles.corrected(x.drop_sel(stimulus=4), other, ["noise"])["cka"],
    )


ONSETS, DAYS = np.arange(5) * 7.1, pd.date_range("2020", periods=5)
LEVELS = pd.MultiIndex.from_arrays([[1, 1, 2, 2, 2], [3, 2, 0, 1, 4]], names=["day", "run"])
SPELLINGS = {
    "text": (range(1, 6), list("12345")),
    "bytes": (list("abcde"), np.array(list("abcde"), bytes)),
    "dates": (DAYS, DAYS.strftime("%Y-%m-%d").to_numpy()),
    "rounded": (ONSETS, ONSETS.astype("f4")),
    "late": (ONSETS, ONSETS + 0.001),
    "levels": (LEVELS, LEVELS.swaplevel()),
}
UNRELATED = {"unrelated": (DAYS, range(5)), "zones": (DAYS, DAYS.tz_localize("Asia/Tokyo"))}


def with_labels(x, labels):
    if isinstance(labels, pd.MultiIndex):
        return x.assign_coords(xr.Coordinates.from_pandas_multiindex(labels, "trial"))
    return x.assign_coords(trial=labels)


@pytest.mark.parametrize("case", SPELLINGS | UNRELATED)
def test_trials_are_the_same_however_their_labels_are_spelt(case):
    (x, ours), (y, theirs) = (recording(np.ones((N_BLOCKS, 5, 4), bool), seed) for seed in (0, 1))
    x, y = map(with_labels, (x, y), (SPELLINGS | UNRELATED)[case], strict=True)
    for other in [y, y[:, 1:]] if case in SPELLINGS else [y]:
        found = x.sim.cka(other, correct="noise")
        np.testing.assert_allclose(found, oracles.measures(ours, theirs)["cka"], 1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ({}, {"trial": [1, 2, 3, 4]}, "unclear which trials"),
        ({"trial": [1, 1, 2, 2, 3]}, {"trial": [1, 2, 2, 3]}, "unclear which trials"),
        ({"run": [1, 2, 3, 4, 5]}, {"run": [2, 3, 4, 5]}, r"set_index\(trial='run'\)"),
    ],
)
def test_trials_that_cannot_be_matched_are_refused(ours, theirs, message, tmp_path):
    x, y = (each.drop_vars("trial") for each in noisy_pair(12, 5, 0)[:2])
    x, y = (
        each.assign_coords({name: ("trial", labels) for name, labels in coords.items()})
        for each, coords in ((x, ours), (y[:, 1:], theirs))
    )
    with pytest.raises(ValueError, match=message):
        x.sim.cka(y, correct="noise")
    with pytest.raises(ValueError, match=message):
        archive(tmp_path, x, y)


def archive(folder, *recordings):
    paths = [folder / f"{number}.zarr" for number in range(len(recordings))]
    for x, path in zip(recordings, paths, strict=True):
        ls.save(x, path)
    return ls.open(paths)


@pytest.mark.parametrize("case", ["text", "late"])
def test_an_archive_refuses_labels_that_nearly_agree(case, tmp_path):
    with pytest.raises(ValueError, match="is nearly an earlier recording's"):
        archive(tmp_path, *map(with_labels, noisy_pair(6, 5, 0)[:2], SPELLINGS[case], strict=True))


def test_finding_the_gaps_of_many_trials_stays_within_memory():
    x = noisy_pair(8, 2000, 0)[0]
    x[0, ::2, 0] = np.nan
    tracemalloc.start()
    try:
        x.sim.participation_ratio(correct="noise", memory="20MB")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def probes(n_stimuli=5, seed=0):
    """Two probes of one session, each without some presentations, closed up into trials."""
    rng, numbers = np.random.default_rng(seed), np.arange(200)
    shown = rng.permutation(numbers % n_stimuli)
    rows = ls.from_array(rng.random((200, 4)), stimulus=shown, onset=("stimulus", numbers * 1.5))
    return ls.to_trials(rows[5:]), ls.to_trials(rows[:-5])


def test_trials_that_a_coordinate_shows_to_differ_are_never_paired(tmp_path):
    x, y = probes()
    width = min(x.sizes["trial"], y.sizes["trial"])
    x, y = x[:, :width], y[:, :width]
    for call in (
        lambda: x.sim.cka(y, dim=("stimulus", "trial")),
        lambda: x.sim.cka(y, dim="trial"),
        lambda: x.sim.cka(y, correct="noise"),
        lambda: x.noise.covariate(y[..., 0]),
        lambda: ls.from_layers({"x": x, "y": y}),
        lambda: archive(tmp_path, x, y),
    ):
        with pytest.raises(ValueError, match=r"same presentations in different trials.* onset="):
            call()
    assert x.sim.cka(y) > 0.5  # Means over trials do not pair them.


def test_separate_sessions_may_have_the_same_onsets():
    x, y = probes(seed=0)[0], probes(seed=1)[1]
    x, y = (each + 5 * each["stimulus"] for each in (x, y))
    np.testing.assert_allclose(
        x.sim.cka(y, correct="noise"), x.drop_vars("onset").sim.cka(y, correct="noise")
    )


def test_an_archive_keeps_the_labels_of_trials_beside_a_store_that_has_none(tmp_path):
    x, y, _ = noisy_pair(6, 3, 0)
    found = archive(tmp_path, x.drop_sel(trial=1), y, y.drop_vars("trial"))
    np.testing.assert_array_equal(found, xr.concat([x.where(x["trial"] != 1), y, y], "neuron"))
