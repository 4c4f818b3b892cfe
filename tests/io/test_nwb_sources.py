"""NWB files that are open, in Zarr or at a URL, and the quirks of published ones."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import labeledsim as ls
from labeledsim.cli import main
from labeledsim.io.nwb import units
from tests.io.test_nwb import add_electrodes, add_series, h5py, pynwb, written
from tests.io.test_times import ONSETS, TRAINS, plain

nan = np.nan
TRIALS = [(start, start + 0.5, "ab"[int(start) % 2]) for start in ONSETS]
COUNTS = plain(TRAINS, ONSETS)[..., 0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.nwb"


@pytest.fixture
def site(tmp_path):
    """Serves ranges of the files in ``tmp_path``, and counts the bytes."""
    pytest.importorskip("aiohttp")
    site = SimpleNamespace(sent=[], most_replies=np.inf)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            file = Path(self.translate_path(self.path))
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if len(site.sent) >= site.most_replies:
                return self.send_error(503)
            if not asked or not file.is_file():
                site.sent.append(file.stat().st_size if file.is_file() else 0)
                return super().do_GET()
            content = np.memmap(file, mode="r")[int(asked[1]) : int(asked[2]) + 1].tobytes()
            site.sent.append(len(content))
            self.send_response(206)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


def add_session(nwb, samples=10):
    group = add_electrodes(nwb, ["CA1", "DG", "V1"])
    sites = nwb.create_electrode_table_region([0, 1, 2], "")
    raw = np.ones((samples, 3), np.int16)
    nwb.add_acquisition(pynwb.ecephys.ElectricalSeries("raw", raw, sites, rate=3e4))
    for row, train in enumerate(TRAINS):
        nwb.add_unit(spike_times=train, electrodes=[row], electrode_group=group)


def test_only_the_units_are_fetched_from_a_url(path, site):
    with written(path, TRIALS) as nwb:
        add_session(nwb, samples=4_000_000)
    x = ls.from_nwb(f"{site.url}/{path.name}")
    assert_array_equal(x, COUNTS)
    assert_array_equal(x["area"], ["CA1", "DG", "V1"])
    assert sum(site.sent) < 0.05 * path.stat().st_size
    assert len(site.sent) < 20

    site.sent, site.most_replies = [], 2
    with pytest.raises(OSError, match=r"session\.nwb cannot be read.*503"):
        ls.from_nwb(f"{site.url}/{path.name}")
    site.most_replies = np.inf
    with pytest.raises(FileNotFoundError, match="absent"):
        ls.from_nwb(f"{site.url}/absent")


def test_a_file_on_s3(path, s3_endpoint):
    with written(path, TRIALS) as nwb:
        add_session(nwb)
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": s3_endpoint}
    s3 = pytest.importorskip("s3fs").S3FileSystem(**options)
    s3.mkdir("sessions")
    s3.put_file(path, "sessions/blob")
    assert_array_equal(ls.from_nwb("s3://sessions/blob", storage_options=options), COUNTS)


def test_a_file_that_is_open_or_not_yet_written(path, monkeypatch):
    monkeypatch.setattr("labeledsim.io.nwb.tables._RUN", 3100)
    with written(path, TRIALS) as nwb:
        add_session(nwb)
        unwritten = ls.from_nwb(nwb, stimulus="image")
    expected = ls.from_nwb(path, stimulus="image")
    assert_array_equal(expected.sel(stimulus="b"), COUNTS[::2])
    xr.testing.assert_identical(unwritten, expected)
    with pynwb.NWBHDF5IO(path) as io:
        with pytest.raises(TypeError, match=r"what its read\(\) returns"):
            ls.from_nwb(io)
        nwb = io.read()
        for _ in range(2):
            xr.testing.assert_identical(ls.from_nwb(nwb, stimulus="image"), expected)
    with pytest.raises(OSError, match=r"session\.nwb cannot be read.*has been closed"):
        ls.from_nwb(nwb)


def test_frames_outlast_the_file_that_they_came_from(path, site):
    frames = np.arange(20.0).reshape(10, 2)
    with written(path, ()) as nwb:
        add_series(nwb, frames, range(2), rate=1.0)
        results = [ls.from_nwb(nwb, series="processing/ophys/Fluorescence/traces")]
    with pynwb.NWBHDF5IO(path) as io:
        results += [ls.from_nwb(io.read()), ls.from_nwb(f"{site.url}/{path.name}")]
    for x in results:
        assert_array_equal(x, frames)


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")  # From writing the store.
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
def test_zarr(path, site, tmp_path):
    store = tmp_path / "folder.nwb"
    hdmf_zarr = pytest.importorskip("hdmf_zarr")
    with written(path, TRIALS) as nwb:
        add_session(nwb)
        add_series(nwb, np.arange(1200.0).reshape(600, 2), range(2), rate=10.0)
        nwb.add_invalid_time_interval(3.0, 4.0, tags=["shank"])
    with pynwb.NWBHDF5IO(path) as source, hdmf_zarr.NWBZarrIO(str(store), "w") as io:
        io.export(src_io=source, write_args={"link_data": False})
    for series, place in [("units", store), ("traces", store), ("units", f"{site.url}/folder.nwb")]:
        options = {"series": series, "stimulus": "image"}
        xr.testing.assert_identical(ls.from_nwb(place, **options), ls.from_nwb(path, **options))
    shutil.rmtree(store / "units" / "spike_times" / "c")
    with pytest.raises(OSError, match=r"folder\.nwb has spike times .* lost"):
        ls.from_nwb(store, series="units")


def test_spike_times_in_milliseconds(path, capsys):
    with written(path, TRIALS) as nwb:
        for train in TRAINS:
            nwb.add_unit(spike_times=train * 1e3, obs_intervals=[[0, 60.0]])
    with pytest.raises(ValueError, match="sampling_rate=1000"):
        ls.from_nwb(path)
    out, edges = str(path.with_suffix(".zarr")), ["0", "0.1", "0.7"]
    main(["convert", str(path), "--out", out, "--sampling-rate", "1000", "--bin-edges", *edges])
    assert_array_equal(ls.open(out), plain(TRAINS, ONSETS, [0, 0.1, 0.7]))


@pytest.mark.parametrize("unit", [1, 1e3])
def test_observations_in_seconds_or_in_the_unit_of_the_spikes(path, unit, monkeypatch):
    monkeypatch.setattr(units, "cells", cells := Mock(wraps=units.cells))
    with written(path, TRIALS) as nwb:
        nwb.add_unit(
            spike_times=TRAINS[0] * 1e3, obs_intervals=unit * np.array([[0, 20], [40, 60.0]])
        )
    expected = np.where((ONSETS >= 20) & (ONSETS < 40), nan, COUNTS[:, 0])
    assert_array_equal(ls.from_nwb(path, sampling_rate=1000)[:, 0], expected)
    assert [call.args[1] for call in cells.call_args_list].count("spike_times") == 1


def test_timestamps_in_milliseconds(path):
    with written(path, TRIALS) as nwb:
        add_series(nwb, np.ones(1800), [0], timestamps=np.arange(1800) * 1e3 / 30)
    with pytest.raises(ValueError, match="frames' times seem to be in a smaller unit"):
        ls.from_nwb(path)


def test_trials_that_all_start_at_zero(path):
    with written(path, [(0, 1, "a"), (0, 2, "b")]) as nwb:
        add_series(nwb, np.ones(9), [0], rate=1.0)
    with pytest.raises(ValueError, match="All 2 trials start at 0"):
        ls.from_nwb(path)


def test_float32_trials_beside_float64_observations(path):
    spans = np.add.outer(100.1 + 1.3 * np.arange(20), [0, 0.7])
    with written(path, [(*each, "a") for each in spans]) as nwb:
        nwb.add_unit(spike_times=spans[:, 0], obs_intervals=spans)
    with h5py.File(path, "r+") as file:
        for name in ("start_time", "stop_time"):
            old = file["intervals/trials"].pop(name)
            file[f"intervals/trials/{name}"] = old[:].astype("f4")
            file[f"intervals/trials/{name}"].attrs.update(old.attrs)
    assert_array_equal(ls.from_nwb(path), np.ones((20, 1)))


@pytest.mark.parametrize("link", ["peak_channel_id", "electrode_group"])
def test_invalid_times_of_one_probe(path, link):
    with written(path, [(start, start + 1, "a") for start in range(5)]) as nwb:
        nwb.add_unit_column("peak_channel_id", "") if link == "peak_channel_id" else None
        for at, name in enumerate(["probeA", "probeB"]):
            group = nwb.create_electrode_group(name, "", "V1", nwb.devices["device"])
            nwb.add_electrode(group=group, location="V1", id=50 + at)
            nwb.add_unit(spike_times=[9.0], **{link: 50 + at if "peak" in link else group})
        nwb.add_invalid_time_interval(0.2, 0.3, tags=["EcephysProbe", "810755797", "probeB"])
        nwb.add_invalid_time_interval(1.2, 1.3, tags=["EcephysSession", "all_probes"])
        nwb.add_invalid_time_interval(3.5, nan, tags=["probeA"])
        nwb.add_invalid_time_interval(nan, nan, tags=["blank"])
    assert_array_equal(ls.from_nwb(path).T, [[0, nan, 0, nan, nan], [nan, nan, 0, 0, 0]])


@pytest.mark.parametrize(
    ("electrodes", "peaks", "expected"),
    [
        ([[1, 2, 0], [2, 1, 3]], [2, 3], ["CA1", "VISp"]),
        ([[1, 2, 0], [2, 1, 3]], [1, 2], ["CA1", "VISp"]),
        ([[0, 1, 2, 3]] * 2, [101, 102], ["CA1", "VISp"]),
        ([[0, 1, 2, 3]] * 2, [0, 2], ["CA1", "VISp"]),
        ([[0, 1, 2, 3]] * 2, [2, 4], ["CA1", "VISp"]),
        ([[0, 1, 2, 3]] * 2, [2, 3], ["CA1+VISp", "VISp"]),
        ([[0, 1], [1, 2]], [70, 80], ["CA1", "CA1+VISp"]),
    ],
)
def test_peak_channels_are_counted_as_the_file_shows(path, electrodes, peaks, expected):
    with written(path) as nwb:
        add_electrodes(nwb, ["CA1", "CA1", "VISp", "VISp"])
        nwb.add_unit_column("peak_channel", "")
        for own, peak in zip(electrodes, peaks, strict=True):
            nwb.add_unit(spike_times=[0.5], electrodes=own, peak_channel=np.array([peak]))
    x = ls.from_nwb(path)
    assert (x["area"].values.tolist(), x["peak_channel"].values.tolist()) == (expected, peaks)


def test_a_region_is_an_area_and_a_size_is_not(path):
    with written(path) as nwb:
        nwb.add_unit_column("region", "")
        nwb.add_unit(spike_times=[0.5], region="mPFC")
        add_series(nwb, np.ones((4, 2)), range(2), rate=1.0)
        nwb.processing["ophys"]["ImageSegmentation"]["cells"].add_column("area", "", [90, 120])
    assert_array_equal(ls.from_nwb(path, series="units")["area"], ["mPFC"])
    x = ls.from_nwb(path, series="traces")
    assert (x["area"].values.tolist(), x["area_label"].values.tolist()) == (["VISp"] * 2, [90, 120])


def test_other_libraries_fail_in_one_line(path):
    with written(path) as nwb:
        nwb.add_unit(spike_times=np.linspace(0, 3, 99))
        nwb.units["spike_times"].target.set_data_io(pynwb.H5DataIO, {"fletcher32": True})
        add_series(nwb, np.ones((4, 2)), range(2), rate=1.0)
    path.write_bytes(path.read_bytes().replace(np.linspace(0, 3, 99)[5].tobytes(), b"damaged!"))
    with pytest.raises(OSError, match=r"^\S+session\.nwb cannot be read.*read data.*\.$"):
        ls.from_nwb(path, series="units")
    with h5py.File(path, "r+") as file:
        table = file["processing/ophys/ImageSegmentation/cells"]
        del table["pixel_mask"], table["pixel_mask_index"]
        table.attrs["colnames"] = np.array([])
    with pytest.raises(
        OSError, match=r"^\S+session\.nwb cannot .*ImageSegmentation/cells.{9,300}$"
    ):
        ls.from_nwb(path, series="units")
