import pickle
import tracemalloc
import warnings
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import labeledsim as ls
from labeledsim.io.nwb.series import Traces

pynwb = pytest.importorskip("pynwb")
h5py = pytest.importorskip("h5py")
nan = np.nan


@pytest.mark.parametrize("window", [None, (0.2, 1.7)])
def test_human_clips_against_h5py(data, tmp_path, window):
    path = data / "formats" / "human_clips.nwb"
    with h5py.File(path) as file:
        table = {name: each[:] for name, each in file["intervals/encoding_table"].items()}
        trains = np.split(file["units/spike_times"][:], file["units/spike_times_index"][:-1])
        places = file["general/extracellular_ephys/electrodes/location"].asstr()[:]
        areas = places[file["units/electrodes"][:]]
    starts, stops = table["start_time"], table["stop_time"]
    if window:
        starts, stops = starts + window[0], starts + window[1]
    counts = np.transpose(
        [((starts[:, None] <= t) & (t < stops[:, None])).sum(axis=1) for t in trains]
    )
    x = ls.from_nwb(path, intervals="encoding_table", stimulus="stimCategory", window=window)
    assert dict(x.sizes) == {"stimulus": 3, "trial": 30, "neuron": 35}
    assert_array_equal(x["area"], areas)
    for category in range(3):
        rows = table["stimCategory"] == category
        assert_array_equal(x.sel(stimulus=category), counts[rows])
        assert_array_equal(
            x["Clip_name"].sel(stimulus=category), table["Clip_name"][rows].astype(str)
        )
    ls.save(x, tmp_path / "x.zarr")
    xr.testing.assert_equal(ls.open(tmp_path / "x.zarr"), x)


def test_human_clips_lists_its_tables_and_columns(data):
    path = data / "formats" / "human_clips.nwb"
    for name in (None, "trials"):
        with pytest.raises(ValueError, match="'encoding_table', 'recognition_table', 'timedis"):
            ls.from_nwb(path, intervals=name)
    with pytest.raises(ValueError, match=r"'stimCategory'.*got 'category'"):
        ls.from_nwb(path, intervals="encoding_table", stimulus="category")


@pytest.mark.parametrize("name", ["RoiResponseSeries", "Background_Fluorescence_Response"])
def test_caiman_against_h5py(data, name):
    path = data / "formats" / "caiman_cnmf.nwb"
    with h5py.File(path) as file:
        frames, rois = (
            file[f"processing/ophys/{name}/{name}/{key}"][:] for key in ("data", "rois")
        )
    x = ls.from_nwb(path, series=name)
    assert x.chunks
    assert x.dims == ("stimulus", "neuron")
    assert_array_equal(x, frames)
    assert_array_equal(x["neuron"], rois)
    assert set(x["area"].values) == {"V1"}

    own = pd.DataFrame({"start_time": [0, 10.0], "stop_time": [1, 12.0]})
    means = ls.from_nwb(path, series=name, intervals=own, sampling_rate=30)
    assert_allclose(means, [frames[:30].mean(0, float), frames[300:360].mean(0, float)], 1e-12)
    with pytest.raises(ValueError, match=r"rate of 0\.0.*sampling_rate="):
        ls.from_nwb(path, series=name, intervals=own)
    with pytest.raises(ValueError, match=r"Background_Fluorescence_Response.*RoiResponseSeries"):
        ls.from_nwb(path)


@contextmanager
def written(path, trials=((0, 1, "a"), (1, 2, "b"), (2, 3, "a"))):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pynwb objects to the quirks that are under test.
        nwb = pynwb.NWBFile("test", "test", datetime(2020, 1, 1, tzinfo=UTC))
        nwb.create_device("device")
        if trials:
            nwb.add_trial_column("image", "")
        for start, stop, image in trials:
            nwb.add_trial(float(start), float(stop), image=image)
        yield nwb
        with pynwb.NWBHDF5IO(path, "w") as io:
            io.write(nwb)


def add_electrodes(nwb, locations, **extra):
    group = nwb.create_electrode_group("shank", "", "cortex", nwb.devices["device"])
    for name in extra:
        nwb.add_electrode_column(name, "")
    for row, location in enumerate(locations):
        more = {name: values[row] for name, values in extra.items()}
        nwb.add_electrode(group=group, location=location, id=100 + row, **more)
    return group


def add_series(nwb, data, rois, holder="Fluorescence", **timing):
    if "ophys" not in nwb.processing:
        channel = pynwb.ophys.OpticalChannel("green", "", 500.0)
        plane = nwb.create_imaging_plane(
            name="plane",
            optical_channel=channel,
            description="",
            device=nwb.devices["device"],
            excitation_lambda=900.0,
            indicator="GCaMP",
            location="VISp",
        )
        masks = nwb.create_processing_module("ophys", "").add(pynwb.ophys.ImageSegmentation())
        table = masks.create_plane_segmentation("", plane, "cells")
        for row in range(max(rois) + 1):
            table.add_roi(pixel_mask=[(row, 0, 1.0), (row, 1, 1.0)], id=10 + row)
    table = nwb.processing["ophys"]["ImageSegmentation"]["cells"]
    region = table.create_roi_table_region("", list(rois))
    nwb.processing["ophys"].add(getattr(pynwb.ophys, holder)()).create_roi_response_series(
        name="traces", data=data, rois=region, unit="", **timing
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.nwb"


def test_unobserved_and_invalid_time_is_missing_and_silence_is_zero(path):
    with written(path, [(0, 1, "a"), (1, 2, "b"), (2, 3, "a"), (3, 4, "b")]) as nwb:
        nwb.add_unit(spike_times=[2.2, 0.1, 1.0, 0.2], obs_intervals=[[0.5, 9], [0, 0.5]], id=7)
        nwb.add_unit(spike_times=[0.5, 2.1], obs_intervals=[[0, 1.0], [1.5, 2.5]], id=3)
        nwb.add_unit(spike_times=[], obs_intervals=[[0, 9.0]], id=5)
        nwb.add_invalid_time_interval(3.0, 3.1)
    x = ls.from_nwb(path, stimulus="image")
    assert_array_equal(x["neuron"], [7, 3, 5])
    assert_array_equal(x, [[[2, 1, 0], [1, nan, 0]], [[1, nan, 0], [nan] * 3]])
    binned = ls.from_nwb(path, bin_size=0.5)
    assert_array_equal(binned.sel(neuron=3), [[0, 1], [nan, 0], [1, nan], [nan, nan]])
    assert_array_equal(binned.sel(neuron=5)[3], [nan, 0])


@pytest.mark.parametrize(
    ("units", "options", "expected"),
    [
        ({"electrodes": [[2], [0, 1]]}, {}, ["DG", "CA1"]),
        ({"electrodes": [[2, 0], [1]]}, {}, ["CA1+DG", "CA1"]),
        ({"electrodes": [[0, 1, 2]] * 2, "peak_channel_id": [102, 100]}, {}, ["DG", "CA1"]),
        ({"electrodes": [[2], [0]], "brain_area": ["V1", "V2"]}, {}, ["V1", "V2"]),
        ({"electrodes": [[2], [0]], "location": ["unknown", ""]}, {}, ["DG", "CA1"]),
        ({"electrodes": [[2], [0]], "area": ["unknown", ""]}, {}, ["DG", "CA1"]),
        ({"electrodes": [[2], [0]], "location": ["", ""]}, {"area": "location"}, ["", ""]),
        ({"electrodes": [[2], [0]]}, {"area": "ccf"}, ["z", "x"]),
        ({"area": [b"V1", b"V2"]}, {}, ["V1", "V2"]),
        ({"electrode_group": [None, None]}, {}, ["cortex", "cortex"]),
    ],
)
def test_areas(path, units, options, expected):
    with written(path) as nwb:
        group = add_electrodes(nwb, ["CA1", "CA1", "DG"], ccf="xyz")
        for name in set(units) - {"electrodes", "electrode_group"}:
            nwb.add_unit_column(name, "")
        for row in range(2):
            cells = {
                name: group if each[row] is None else each[row] for name, each in units.items()
            }
            nwb.add_unit(spike_times=[0.5], **cells)
    assert ls.from_nwb(path, **options)["area"].values.tolist() == expected


def test_columns_of_every_kind_and_clashing_names(path):
    with written(path, ()) as nwb:
        table = nwb.create_time_intervals("flashes", "")
        for name in ("stimulus", "time", "quality", "dims", "position", "contrast"):
            table.add_column(name, "")
        for row, tags in enumerate([["x"], ["y"], ["x"]]):
            cells = {"stimulus": "é$"[row % 2], "time": row, "quality": row, "dims": row}
            contrast = [1, nan, 1][row]
            table.add_row(
                start_time=float(row),
                stop_time=nan,
                tags=tags,
                position=[0, 1],
                contrast=float(contrast),
                **cells,
            )
        nwb.add_unit_column("quality", "")
        nwb.add_unit(spike_times=[0.1, 2.1, 2.2], quality="good", waveform_mean=np.ones(9))
    x = ls.from_nwb(path, stimulus="stimulus", window=(0, 1), bin_size=1)
    assert_array_equal(x.sel(stimulus="é").squeeze(), [1, 2])
    assert_array_equal(x["tags"], ["x", "y"])
    assert_array_equal(x["quality"], ["good"])
    for name in ("time_label", "quality_label", "dims"):
        assert_array_equal(x[name], [[0, 2], [1, nan]])
    with pytest.raises(ValueError, match="Pass window="):
        ls.from_nwb(path)
    with pytest.raises(ValueError, match="1 intervals have no 'contrast'"):
        ls.from_nwb(path, stimulus="contrast", window=(0, 1))
    with pytest.raises(ValueError, match=r"\['quality'\]; got 'region'"):
        ls.from_nwb(path, area="region")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("stamped", [False, True])
def test_series_in_any_layout(path, monkeypatch, transposed, stamped):
    monkeypatch.setattr("labeledsim.io.nwb.series.grow_chunk", lambda unit, *_: unit)
    raw = np.random.default_rng(0).integers(30_000, 32_000, (40, 3), np.int16)
    trials = [(0.6, 1.2, "a"), (0.9, 3.3, "b"), (0.3, 4.3, "c"), (4, 5, "d"), (-1, 1, "e")]
    with written(path, trials) as nwb:
        stored = pynwb.H5DataIO(raw.T if transposed else raw, chunks=(2, 2))
        add_series(
            nwb, stored, [4, 0, 2], conversion=0.5, offset=-7.0, rate=10.0, starting_time=0.3
        )
    if stamped:  # As older versions of pynwb allowed, even for a transposed series.
        with h5py.File(path, "r+") as file:
            series = file["processing/ophys/Fluorescence/traces"]
            del series["starting_time"]
            series["timestamps"] = np.arange(3, 43) / 10
    values, x = raw * 0.5 - 7, ls.from_nwb(path)
    expected = [values[3:9].mean(0), values[6:30].mean(0), values.mean(0), [nan] * 3, [nan] * 3]
    assert_allclose(x, expected, 1e-12)
    assert_array_equal(x["neuron"], [14, 10, 12])
    assert_array_equal(x["area"], ["VISp"] * 3)
    binned = ls.from_nwb(path, window=(0, 0.4), bin_size=0.2)
    assert_allclose(binned[0].T, [values[3:5].mean(0), values[5:7].mean(0)], 1e-12)


def test_pauses_and_lost_frames(path):
    times = np.delete(np.arange(60), [5, *range(25, 40)]) / 10
    values = np.where(times == 5.5, nan, times)
    with written(path, [(start, start + 1, "a") for start in range(6)]) as nwb:
        add_series(nwb, values[::-1], [0], timestamps=times[::-1])
    assert_allclose(ls.from_nwb(path)[:, 0], [4 / 9, 1.45, nan, nan, 4.45, nan])
    with pytest.raises(ValueError, match=r"from 0 to 5\.9 s"):
        ls.from_nwb(path, window=(100, 200))


def test_choosing_among_units_and_series(path):
    with written(path) as nwb:
        nwb.add_unit(spike_times=[0.5])
        add_series(nwb, np.arange(9.0).reshape(3, 3), range(3), rate=1.0)
        add_series(nwb, -np.ones((3, 3)), range(3), "DfOverF", rate=1.0)
    assert_array_equal(ls.from_nwb(path, series="units"), [[1], [0], [0]])
    assert_array_equal(ls.from_nwb(path, series="Fluorescence"), np.arange(9).reshape(3, 3))
    assert (ls.from_nwb(path, series="/processing/ophys/DfOverF/traces") == -1).all()
    for series in (None, "traces", "dff"):
        with pytest.raises(ValueError, match=r"DfOverF/traces.*Fluorescence/traces"):
            ls.from_nwb(path, series=series)


@pytest.mark.parametrize("shape", [(50, 4), (4, 50), (50,)])
def test_a_series_without_intervals_is_lazy(path, shape):
    raw = np.random.default_rng(0).random(shape, np.float32)
    frames = (raw.T if shape[0] == 4 else raw).reshape(50, -1)
    with written(path, ()) as nwb:
        add_series(nwb, raw, range(frames.shape[1]), rate=10.0, offset=1.0)
        nwb.add_invalid_time_interval(4.0, 9.0)
    x = pickle.loads(pickle.dumps(ls.from_nwb(path)))
    assert x.chunks
    assert_array_equal(x["time"], np.arange(50) / 10)
    assert_array_equal(x[:40], frames[:40].astype(float) + 1)
    assert x[40:].isnull().all()
    assert_array_equal(x[7, -1], x.values[7, -1])
    with pytest.raises(ValueError, match=r"no table of intervals.*DataFrame"):
        ls.from_nwb(path, stimulus="image")


def test_a_large_series_is_read_in_blocks_and_only_where_needed(path, monkeypatch):
    with written(path, [(start, start + 500, "a") for start in range(0, 2000, 500)]) as nwb:
        empty = pynwb.H5DataIO(
            shape=(400_000, 100), dtype=np.dtype("f4"), chunks=(1000, 100), fillvalue=2
        )
        add_series(nwb, empty, range(100), rate=100.0)
    read, frames = Traces.__getitem__, []
    monkeypatch.setattr(
        Traces, "__getitem__", lambda self, key: frames.append(key[0]) or read(self, key)
    )
    tracemalloc.start()
    x = ls.from_nwb(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (x == 2).all()
    assert peak < 400_000 * 100 * 4 / 3
    assert max(each.start for each in frames) < 200_000


def test_files_that_cannot_be_used(path):
    with pytest.raises(FileNotFoundError):
        ls.from_nwb(path)
    path.write_text("text")
    with pytest.raises(OSError, match="cannot be read as an NWB file"):
        ls.from_nwb(path)
    h5py.File(path, "w").close()
    with pytest.raises(OSError, match="cannot be read as an NWB file"):
        ls.from_nwb(path)
    with written(path):
        pass
    with pytest.raises(ValueError, match="neither units"):
        ls.from_nwb(path)
    with written(path) as nwb:
        add_series(nwb, np.ones((9, 4)), range(3), rate=1.0)
    with pytest.raises(ValueError, match=r"3 ROIs.*\(9, 4\)"):
        ls.from_nwb(path)


@pytest.mark.parametrize("blank", [np.empty((0, 2)), [[nan, nan]]])
def test_blank_obs_intervals(path, blank):
    for first, expected in [([[0, 2.0]], [[1, nan], [0, nan], [nan, nan]]), (blank, np.eye(3, 2))]:
        with written(path) as nwb:
            nwb.add_unit(spike_times=[nan, 0.5], obs_intervals=first)
            nwb.add_unit(spike_times=[1.5], obs_intervals=blank)
        assert_array_equal(ls.from_nwb(path), expected)


def test_a_result_with_no_trial_is_an_error(path):
    with written(path) as nwb:
        nwb.add_unit(spike_times=[0.5], obs_intervals=[[0, 0.9], [1, 1.9]])
    with pytest.raises(ValueError, match=r"Every trial is missing.*shorter window="):
        ls.from_nwb(path)
    assert_array_equal(ls.from_nwb(path, window=(0, 0.9))[:, 0], [1, 0, nan])


def test_units_on_no_electrode_have_no_area(path):
    with written(path) as nwb:
        add_electrodes(nwb, ["CA1", "DG"])
        for electrodes in ([0], [], [0]):
            nwb.add_unit(spike_times=[0.5], electrodes=electrodes)
    with h5py.File(path, "r+") as file:
        file["units/electrodes"][1] = -1
    assert_array_equal(ls.from_nwb(path)["area"], ["CA1", "unknown", "unknown"])


def test_tables_of_one_name_are_told_apart(path):
    with written(path) as nwb:
        nwb.add_unit(spike_times=[0.5])
        for module, start in [("early", 0.0), ("late", 1.0)]:
            table = pynwb.epoch.TimeIntervals(name="trials", description="")
            table.add_row(start_time=start, stop_time=2.0)
            nwb.create_processing_module(module, "").add(table)
    assert_array_equal(ls.from_nwb(path), [[1], [0], [0]])
    assert_array_equal(ls.from_nwb(path, intervals="early/trials"), [[1]])
    assert_array_equal(ls.from_nwb(path, intervals="late/trials"), [[0]])


@pytest.mark.filterwarnings("ignore:Override function:DeprecationWarning")  # Within pynwb 4.0.
def test_a_table_as_pynwb_exports_it(path):
    with written(path) as nwb:
        nwb.add_unit(spike_times=[0.5])
        nwb.add_trial_column("licks", "", data=[[0.1, 0.2], [], [2.1, 2.2, 2.3]], index=True)
    with pynwb.NWBHDF5IO(path) as io:
        own = io.read().trials.to_dataframe()
    expected = ls.from_nwb(path, stimulus="image")
    xr.testing.assert_equal(ls.from_nwb(path, intervals=own, stimulus="image"), expected)
    with pytest.raises(ValueError, match=r"one number or text a row.*got 'licks'"):
        ls.from_nwb(path, stimulus="licks")
    with pytest.raises(ValueError, match="no column stop_time"):
        ls.from_nwb(path, intervals=own[["start_time"]])


def test_a_series_with_nan_for_its_scale_and_timestamps(path):
    with written(path) as nwb:
        add_series(nwb, np.arange(6.0), [0], timestamps=np.full(6, nan), conversion=nan, offset=nan)
    with pytest.raises(ValueError, match="sampling_rate="):
        ls.from_nwb(path)
    assert_array_equal(ls.from_nwb(path, sampling_rate=2)[:, 0], [0.5, 2.5, 4.5])
