"""Files as other people save them."""

import os

import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

import labeledsim as ls
from labeledsim.io.chunks import read_chunk

VALUES = np.arange(24, dtype=np.int16).reshape(4, 3, 2) % 5
DIMS = ("stimulus", "trial", "neuron")


def raw(path):
    with netCDF4.Dataset(path) as file:
        return {name: np.array(variable[:]) for name, variable in file.variables.items()}


def test_an_assembly_with_unequal_repeats(data):
    x, file = (read(data / "formats/assy_test_TestMe.nc") for read in (ls.open, raw))
    assert (x.dims, x.shape, x.chunks is not None) == (DIMS, (4, 2, 3), True)
    for stimulus in set(file["stimulus_id"]):
        trials = x.sel(stimulus=stimulus).dropna("trial")
        np.testing.assert_array_equal(trials, file["data"][file["stimulus_id"] == stimulus])
        repetitions = file["repetition"][file["stimulus_id"] == stimulus]
        np.testing.assert_array_equal(trials["repetition"], repetitions)
    np.testing.assert_array_equal(x["neuron"], file["neuroid_id"])
    np.testing.assert_array_equal(x["foo"], file["foo"])


def test_an_assembly_with_one_time_bin(data):
    x, file = (read(data / "formats/assy_test_package_assembly.nc") for read in (ls.open, raw))
    assert (x.dims, x.name, x["time_bin_end"]) == (("stimulus", "neuron"), None, 10)
    np.testing.assert_array_equal(x, file["__xarray_dataarray_variable__"][..., 0], strict=True)
    for ours, theirs in {"stimulus": "image_id", "neuroid_type": "neuroid_type"}.items():
        np.testing.assert_array_equal(x[ours], file[theirs])


def test_activations(data):
    x, file = (read(data / "formats/alexnet-rgb-1000.nc") for read in (ls.open, raw))
    assert (x.dims, x["layer"].dims) == (("stimulus", "neuron"), ("neuron",))
    np.testing.assert_array_equal(x, file["__xarray_dataarray_variable__"], strict=True)
    np.testing.assert_array_equal(x["layer"], file["layer"])
    np.testing.assert_array_equal(x["stimulus"], file["stimulus_path"])


def test_an_old_mat_file(data, recording):
    file = scipy.io.loadmat(data / "formats/sample_data.mat")
    x = ls.from_layers({name: file[name] for name in ("X", "Y_V1", "Y_V2")})
    np.testing.assert_array_equal(x[:, x["layer"] == "Y_V2"], file["Y_V2"])
    np.testing.assert_allclose(x, recording("v1_v2"), rtol=1e-6)


def test_a_mat_file_of_version_7_3(data, recording):
    dims = ("trial", "neuron", "frame", "movie", "category", "scale")
    with pytest.importorskip("h5py").File(data / "formats/ay4_u006_image_sequences.mat") as file:
        dataset = file["naturalStruct/sortedResponses"]
        x, values = ls.from_array(dataset, dims), dataset[...]
    assert x.chunks is not None
    np.testing.assert_array_equal(x, values, strict=True)
    natural = x.isel(category=0, scale=0).stack(stimulus=["movie", "frame"]).transpose(*DIMS)
    np.testing.assert_allclose(natural, recording("v1_clips"), rtol=1e-6)


def assembly(n_bins=2):
    """Neuroids first, repetitions out of order, and a value that spells out its own labels."""
    images, repetitions = np.array([2, 1, 2, 1, 3, 2]), np.array([2, 1, 0, 0, 0, 1])
    values = 100 * images + 10 * repetitions + np.arange(3)[:, None]
    coords = {
        "stimulus_id": ("presentation", [f"é{each}" for each in images]),
        "repetition": ("presentation", repetitions),
        "object_name": ("presentation", np.where(images > 1, "car", "face")),
        "session": ("presentation", list("aabbcc")),
        "neuroid_id": ("neuroid", list("uvw")),
        "region": ("neuroid", ["V4", "IT", "V4"]),
        "time_bin_start": ("time_bin", 70 + 10 * np.arange(n_bins)),
        "time_bin_end": ("time_bin", 80 + 10 * np.arange(n_bins)),
    }
    values = values[..., None] + 1000 * np.arange(n_bins)
    return xr.DataArray(values, coords, ("neuroid", "presentation", "time_bin"))


def as_bytes(x):
    text = {name: each for name, each in x.coords.items() if each.dtype.kind == "U"}
    return x.assign_coords({name: each.str.encode("utf-8") for name, each in text.items()})


QUIRKS = {
    "none": lambda x: x,
    "dim order": lambda x: x.T,
    "image_id": lambda x: x.rename(stimulus_id="image_id"),
    "bytes": as_bytes,
    "time_bin_stop": lambda x: x.rename(time_bin_end="time_bin_stop"),
    "metadata as variables": lambda x: x.to_dataset(name="data").reset_coords(),
    "numbered dims": lambda x: x.assign_coords(presentation=range(6), neuroid=range(3)),
    "repetitions as text": lambda x: x.assign_coords(repetition=(x["repetition"] + 9).astype(str)),
    "one trial for all": lambda x: x.assign_coords(trial=1),
    "our names taken": lambda x: x.assign_coords(
        stimulus=x["repetition"], trial=x["repetition"], neuron=x["region"]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("quirk", QUIRKS)
@pytest.mark.parametrize("n_bins", [1, 2])
def test_assemblies_with_other_quirks(quirk, n_bins, tmp_path):
    QUIRKS[quirk](assembly(n_bins)).to_netcdf(tmp_path / "a.nc")
    x = ls.open(tmp_path / "a.nc")
    assert x.dims == (*DIMS, "time_bin")[: 2 + n_bins]
    assert x["object_name"].sel(stimulus="é1") == "face"
    ls.save(x, tmp_path / "a.zarr")
    xr.testing.assert_identical(ls.open(tmp_path / "a.zarr").compute(), x.compute())
    assert x.sim.cka(by="area")["area"].values.tolist() == ["V4", "IT"]
    x = x.sel(time_bin=(80, 90)) - 1000 if n_bins == 2 else x
    expected = [[101, 111, np.nan], [201, 211, 221], [301, np.nan, np.nan]]
    np.testing.assert_array_equal(x.sel(neuron="v").sortby("stimulus"), expected)


@pytest.mark.parametrize(
    ("sizes", "whole"),
    [
        ({"neuroid": 256, "presentation": 150_000, "time_bin": 40}, ["presentation", "time_bin"]),
        ({"presentation": 150_000, "neuroid": 256, "time_bin": 40}, ["neuroid", "time_bin"]),
        ({"stimulus": 500, "neuron": 20_000, "time": 100}, ["stimulus", "time"]),
    ],
)
def test_contiguous_files_are_not_read_once_for_each_time_bin(sizes, whole):
    chunk = read_chunk(np.broadcast_to(np.float32(0), list(sizes.values())), None, list(sizes))
    assert [dim for dim, step in zip(sizes, chunk, strict=True) if step == sizes[dim]] == whole


def test_an_assembly_with_a_dim_of_repetitions(tmp_path):
    coords = {"image_id": ("presentation", list("abcd"))}
    xr.DataArray(VALUES, coords, ("presentation", "repetition", "neuroid")).to_netcdf(
        tmp_path / "a.nc"
    )
    expected = ls.from_array(VALUES, DIMS, stimulus=list("abcd"))
    xr.testing.assert_identical(ls.open(tmp_path / "a.nc"), expected)


@pytest.mark.parametrize(
    "options", [{"zarr_format": 2}, {}, {"shards": (4, 3, 2)}], ids=["2", "3", "sharded"]
)
def test_a_bare_zarr_array_that_omits_chunks(options, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, chunks=(1, 1, 1), **options)
    x = ls.open(tmp_path / "a.zarr", dims=DIMS)
    xr.testing.assert_identical(x, ls.from_array(VALUES, DIMS))
    assert (x.dtype, x.data.npartitions) == (np.int16, 1)
    with pytest.raises(ValueError, match=r"shape \(4, 3, 2\), as in dims="):
        ls.open(tmp_path / "a.zarr")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_groups_without_names_for_their_dims(version, tmp_path):
    path = tmp_path / "a.zarr"
    group = zarr.open_group(path, zarr_format=version).create_group("day1")
    group.create_array("counts", data=VALUES)
    group.create_array("means", data=VALUES.mean(1))
    with pytest.raises(ValueError, match=r"only the groups \['day1'\]"):
        ls.open(path)
    with pytest.raises(ValueError, match=r"\['counts', 'means'\]. Choose one with variable="):
        ls.open(path / "day1")
    expected = ls.from_array(VALUES, DIMS)
    xr.testing.assert_equal(ls.open(path / "day1", variable="counts", dims=DIMS), expected)
    xr.testing.assert_equal(ls.open(path / "day1/means"), expected.mean("trial"))


@pytest.mark.parametrize("kind", ["zarr 2", "zarr 3", "NETCDF4", "NETCDF3_CLASSIC"])
def test_packed_values_and_gaps_are_decoded(kind, tmp_path):
    x = ls.from_array(np.where(VALUES == 4, np.nan, VALUES / 2), DIMS, area=["V1", "V2"])
    x = x.rename("rate").assign_attrs(units="Hz")
    encoding = {"rate": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    if kind.startswith("zarr"):
        x["area"] = x["area"].astype(object)
        path = tmp_path / "a.zarr"
        x.to_zarr(path, encoding=encoding, zarr_format=int(kind[-1]), consolidated=False)
    else:
        x.to_netcdf(path := tmp_path / "a.nc", encoding=encoding, format=kind)
    xr.testing.assert_identical(ls.open(path), x)
    if kind.startswith("zarr"):
        np.testing.assert_array_equal(ls.open(path / "rate"), x)


@pytest.mark.parametrize("version", [2, 3])
def test_gaps_in_floats_are_decoded(version, tmp_path):
    x = ls.from_array(np.where(VALUES == 4, np.nan, VALUES), DIMS).rename("rate")
    encoding = {"rate": {"_FillValue": -1.0}}
    x.to_zarr(tmp_path / "a.zarr", encoding=encoding, zarr_format=version, consolidated=False)
    xr.testing.assert_identical(ls.open(tmp_path / "a.zarr"), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_that_netcdf_masked_or_never_got_are_missing(dtype, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for dim, size in zip(DIMS, VALUES.shape, strict=True):
            file.createDimension(dim, size)
        file.createVariable("rate", dtype, DIMS)[:3] = np.ma.masked_equal(VALUES[:3], 4)
        expected = file["rate"][:].filled(np.nan)
    assert np.isnan(expected).sum() == 9
    np.testing.assert_array_equal(ls.open(tmp_path / "a.nc").values, expected, strict=True)


@pytest.mark.parametrize("kind", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("n_growing", [0, 1, 2])
def test_a_classic_netcdf_file_that_is_cut_short(kind, n_growing, tmp_path):
    values = np.arange(1, 16, dtype=np.int16).reshape(5, 3)
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=f"NETCDF3_{kind}") as file:
        file.setncatts({"note": "odd", "window": [0.5, 1.0]})
        file.createDimension("stimulus", None if n_growing else 5)
        file.createDimension("neuron", 3)
        if n_growing == 2:
            file.createVariable("stimulus", "i1", "stimulus")[:] = range(5)
        file.createVariable("a", "i2", ("stimulus", "neuron"))[:] = values
    whole = path.read_bytes()
    needed = whole.rindex(b"\0\x0f") + 2  # Padding may follow the last value.
    path.write_bytes(whole[:needed])
    np.testing.assert_array_equal(ls.open(path), values)
    for length in (needed - 1, needed - 20, 40):
        path.write_bytes(whole[:length])
        with pytest.raises(OSError, match="cut short"):
            ls.open(path)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_packed_values_that_netcdf_never_got_are_missing(kind, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=kind) as file:
        for dim, size in zip(DIMS, VALUES.shape, strict=True):
            file.createDimension(dim, size)
        file.createVariable("rate", "i2", DIMS).scale_factor = 0.25
        file["rate"][:3] = VALUES[:3]
    np.testing.assert_array_equal(ls.open(tmp_path / "a.nc"), [*VALUES[:3], VALUES[3] * np.nan])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("fill", [-9999, 0, 1])
def test_a_zarr_fill_value_is_missing_unless_it_is_a_count(version, dtype, fill, tmp_path):
    options = {"dtype": dtype, "fill_value": fill, "zarr_format": version, "chunks": (1, 3, 2)}
    array = zarr.create_array(tmp_path / "a.zarr", shape=VALUES.shape, **options)
    array[:3] = np.where(VALUES == 4, fill, VALUES)[:3]
    expected = np.where(array[:] == -9999, np.nan, array[:])
    assert np.isnan(expected).sum() == (9 if fill == -9999 else 0)
    np.testing.assert_array_equal(ls.open(tmp_path / "a.zarr", dims=DIMS), expected)


@pytest.mark.parametrize(
    ("version", "encoding"),
    [
        (3, {"fill_value": -9999.0}),
        (3, {"fill_value": -9999.0, "_FillValue": -1.0}),
        (2, {"dtype": "uint8", "_FillValue": 0, "add_offset": -1.0}),
        (2, {"dtype": "uint8", "_FillValue": 0, "add_offset": -1.0, "scale_factor": 0.5}),
    ],
)
def test_gaps_and_absent_chunks_of_an_xarray_store_are_missing(version, encoding, tmp_path):
    x = ls.from_array(np.where(VALUES == 4, np.nan, VALUES), DIMS).rename("a")
    encoding = {"a": {"chunks": (1, 3, 2), **encoding}}
    x.to_zarr(
        path := tmp_path / "a.zarr", encoding=encoding, zarr_format=version, consolidated=False
    )
    (path / ("a/c/3/0/0" if version == 3 else "a/3.0.0")).unlink()
    x[3] = np.nan
    xr.testing.assert_identical(ls.open(path), x)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_units_since_something_that_is_no_date(suffix, tmp_path):
    onset = {"units": "ms since stimulus onset"}
    x = ls.from_array(VALUES, DIMS).rename("latency").assign_attrs(onset)
    x = x.assign_coords(
        time=("trial", [0, 50, 100], onset),
        length=("trial", [1, 2, 3], {"units": "seconds"}),
        day=("neuron", np.array(["2020-01-01", "2020-01-03"], "datetime64[ns]")),
    )
    path = tmp_path / f"a{suffix}"
    x.to_zarr(path, consolidated=False) if suffix == ".zarr" else x.to_netcdf(path)
    assert ls.open(path).chunks is not None
    xr.testing.assert_identical(ls.open(path), x)


def test_an_array_inside_a_store_of_ours_keeps_its_labels_and_checks(tmp_path):
    x = ls.from_array(VALUES, DIMS, stimulus=list("abcd")).rename("a")
    ls.save(xr.Dataset({"a": x, "b": x}), tmp_path / "a.zarr")
    xr.testing.assert_identical(ls.open(tmp_path / "a.zarr/a"), x)
    (tmp_path / "a.zarr/a/c/0/0/0").unlink()
    with pytest.raises(OSError, match="is missing"):
        ls.open(tmp_path / "a.zarr/a").compute()


def test_links_to_files_that_are_named_by_a_hash(tmp_path):
    (links := tmp_path / "links").mkdir()
    for day in range(2):
        ls.from_array(VALUES + day, DIMS).to_netcdf(tmp_path / f"9f2c{day}")
        (links / f"day{day}.nc").symlink_to(tmp_path / f"9f2c{day}")
    x = ls.open(sorted(os.scandir(links), key=os.fspath))
    np.testing.assert_array_equal(x[..., x["recording"] == "day1"], VALUES + 1)


def test_a_variable_added_to_a_store_of_ours(tmp_path):
    x = ls.from_array(VALUES, DIMS, area=["V1", "V2"])
    ls.save(x.to_dataset(name="a"), tmp_path / "a.zarr")
    group = zarr.open_group(tmp_path / "a.zarr", use_consolidated=False)
    group.create_array("b", data=VALUES * 0, dimension_names=DIMS)
    xr.testing.assert_equal(ls.open(tmp_path / "a.zarr"), xr.Dataset({"a": x, "b": x * 0}))


def test_netcdf_groups_and_new_names_for_dims(tmp_path):
    x = xr.DataArray(VALUES, {"image": list("abcd")}, ("image", "repeat", "unit"), "counts")
    x.to_netcdf(tmp_path / "a.nc", group="day1/V1")
    with pytest.raises(ValueError, match=r"\['day1/V1/counts'\]. Choose one"):
        ls.open(tmp_path / "a.nc")
    opened = ls.open(tmp_path / "a.nc", variable="day1/V1/counts", dims=DIMS)
    xr.testing.assert_equal(opened, ls.from_array(VALUES, DIMS, stimulus=list("abcd")))
    with pytest.raises(ValueError, match="another axis"):
        ls.open(tmp_path / "a.nc", variable="day1/V1/counts", dims=("unit", "repeat", "image"))


def test_npy(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, VALUES)
    x = ls.open(path, dims=DIMS)
    assert x.chunks is not None
    xr.testing.assert_identical(x, ls.from_array(VALUES, DIMS))
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(OSError, match="overwritten"):
        x.compute()
    with pytest.raises(ValueError, match="cut short"):
        ls.open(path, dims=DIMS)
    np.save(path, np.array([{}]))
    with pytest.raises(ValueError, match="not an array of numbers"):
        ls.open(path)


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("a.mat", "loadmat.*h5py"),
        ("a.nwb", "from_nwb"),
        ("a.CSV", "read_csv"),
        ("a.h5", "h5py"),
        ("a.xyz", "from_array"),
    ],
)
def test_other_formats_get_their_way_in(name, way, tmp_path):
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=way):
        ls.open(tmp_path / name)


@pytest.mark.parametrize("stored", [">f4", ">i2"])
def test_big_endian_netcdf_is_read_in_the_machines_order(tmp_path, stored):
    values = np.random.default_rng(0).integers(-99, 99, (12, 7))
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        dims = [file.createDimension(*each) for each in [("stimulus", 12), ("neuron", 7)]]
        file.createVariable("response", stored, dims, endian="big")[:] = values
    x = ls.open(tmp_path / "x.nc")
    assert x.data.blocks[0, 0].compute().dtype == x.dtype == np.dtype(stored[1:])
    np.testing.assert_array_equal(x, values)
