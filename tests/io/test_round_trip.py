"""What is saved comes back as it was."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import labeledsim as ls
from labeledsim.io.chunks import written_chunk
from labeledsim.io.lazy import Stored
from tests.harness import Reads
from tests.oracles import population

X = population(4, 3)


@pytest.fixture(params=[".zarr", ".nc"])
def path(request, tmp_path):
    return tmp_path / f"x{request.param}"


def assert_survives(x, path):
    ls.save(x, path)
    opened = ls.open(path)
    xr.testing.assert_identical(opened.compute(), x.compute())
    return opened


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "int64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("lazy", [False, True])
def test_values_keep_their_dtype(dtype, lazy, path):
    extreme = np.iinfo(dtype).max if "int" in dtype else np.nan
    x = ls.from_array(np.array([[0, 1, extreme], [0, 0, 0]], dtype))
    opened = assert_survives(x.chunk(1) if lazy else x, path)
    assert (opened.dtype, opened.chunks is not None) == (dtype, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [
        ["V1", "", "é $x$ 視覚 NA"],
        ["1", "02", "nan"],
        np.array(["a", None, "<missing>"], object),
        np.array(["a", np.nan, "b"], object),
        np.array([1, None, 2], object),
        np.array([True, None, False], object),
        np.array([b"a", b"bc", b""]),
        np.array(["a", "bc", ""], np.dtypes.StringDType()),
        pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True),
        pd.Categorical([3, 1, 3]),
        pd.array(["a", "b", "c"], "string"),
        pd.array([2**60 + 1, None, 3], "Int64"),
        pd.array([True, None, False], "boolean"),
        np.array(["2020-01-01", "NaT", "2021-05-05T10:00:01"], "datetime64[s]"),
        np.array([1, 2, 3], "timedelta64[ms]"),
        np.array(["1", 1, 2.5], object),
        np.array(["a\0b", "", "c"], object),
        pd.interval_range(0, 3),
        pd.cut([1, 5, 9], [0, 4, 8]),
        [0.5, np.nan, 2],
        [True, False, True],
    ],
    ids=lambda labels: str(getattr(labels, "dtype", "list")),
)
@pytest.mark.parametrize("name", ["neuron", "brain area"])
def test_labels_survive(labels, name, path):
    x = X.assign_coords({name: ("neuron", labels)})
    ls.save(x, path)
    opened = ls.open(path)[name]
    assert opened.dtype == x[name].dtype
    pd.testing.assert_index_equal(opened.to_index(), x[name].to_index())


@pytest.mark.parametrize("levels", [["a", "b"], ["a"]])
def test_a_multiindex_survives(levels, path):
    index = pd.MultiIndex.from_arrays([list("xyz"), [1, 1, 2]][: len(levels)], names=levels)
    assert_survives(X.assign_coords(xr.Coordinates.from_pandas_multiindex(index, "neuron")), path)


def test_unusual_coordinates_survive(path):
    x = X.assign_coords(a=("neuron", list("xyz")), b=("neuron", [1, 1, 2]))
    when = xr.Variable("stimulus", np.arange(4).astype("timedelta64[s]"), {"units": "s"})
    x = (
        x.set_index(neuron=["a", "b"])
        .isel(neuron=0)
        .assign_coords(when=when, id=("stimulus", list("pqrs")))
    )
    assert "id" in assert_survives(x.set_xindex("id"), path).xindexes


def test_a_copy_that_xarray_changed_opens_as_xarray_wrote_it(path):
    x = (X * 0).astype("int16").assign_coords(area=("neuron", pd.Categorical(list("aab"))), gone=1)
    ls.save(x, path)
    changed = xr.load_dataset(path).drop_vars("gone").drop_encoding()
    changed = changed.assign(zeros=changed["response"], response=changed["response"] + 0.5)
    changed["area"] = ("neuron", np.array(list("xyz"), object))
    copy = path.with_stem("copy")
    changed.to_zarr(copy, consolidated=False) if path.suffix == ".zarr" else changed.to_netcdf(copy)
    xr.testing.assert_equal(ls.open(copy).compute(), changed)


def test_saving_a_lazy_result_reads_the_data_once(path):
    reads = Reads()
    ls.save(reads.of(X, {}).sim.compare(), path)
    assert reads.most == 1


def test_any_plain_attribute_survives_and_none_is_obeyed(path):
    attrs = {
        "least_significant_digit": 1,
        "none": None,
        "flag": True,
        "nested": {"a": [1, (2, "x")], 3: None},
        "text": "a\nb",
        "n": 3,
    }
    attrs |= {
        "units": "days since 2000-01-01",
        "scale_factor": 2,
        "_FillValue": 0,
        "a b": np.arange(2.0),
        "blank": "",
    }
    x = X.assign_attrs(attrs).rename("spikes/s")
    assert assert_survives(x, path).attrs["flag"] is True


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.assign_attrs(function=len), "label or attribute"),
        (X.assign_coords(area=("neuron", np.array([len, 1, 2]))), "In 'area'"),
        (X.assign_coords({"a/b": 1}), "name 'a/b'"),
        (X.values, "from_array"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_writing(x, message, path):
    with pytest.raises((TypeError, ValueError), match=message):
        ls.save(x, path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("by", [None, "area"])
@pytest.mark.parametrize("lazy", [False, True])
def test_results_survive(by, lazy, path):
    x = population(area=["a", "b"] * 10)
    result = (x.chunk() if lazy else x).sim.compare(by=by)
    assert_survives(result, path)
    xr.testing.assert_equal(ls.open(path, variable="cka"), result["cka"])


def test_an_earlier_files_encoding_is_forgotten(path):
    x = X.assign_coords(neuron=["a long label", "b", "c"])
    x.encoding = {"dtype": "int16", "_FillValue": -1, "chunks": (1, 1)}
    x["neuron"].encoding = {"dtype": "<U1"}
    assert_survives(x, path)


def test_plain_xarray_reads_our_stores(path):
    x = X.assign_coords(area=("neuron", ["a", "b", "a"])).rename("rate")
    ls.save(x, path)
    with xr.open_zarr(path) if path.suffix == ".zarr" else xr.open_dataset(path) as plain:
        np.testing.assert_array_equal(plain["rate"], x)
        assert plain["rate"]["area"].values.tolist() == ["a", "b", "a"]
        assert plain.attrs["labeledsim_format_version"] == 2


def test_a_file_opened_without_chunks_is_saved_without_loading_it(path):
    X.to_netcdf(path.with_name("source.nc"))
    with xr.open_dataarray(path.with_name("source.nc")) as source:
        ls.save(source, path)
        assert not source.variable._in_memory
    xr.testing.assert_identical(ls.open(path), X)


def test_zeros_in_a_plain_format_2_store_stay_zeros(tmp_path):
    counts = np.array([[0, 1], [0, 0]], np.int16)
    array = zarr.open_group(tmp_path / "x.zarr", zarr_format=2).create_array(
        "counts", data=counts, chunks=(1, 2)
    )
    array.attrs["_ARRAY_DIMENSIONS"] = ["stimulus", "neuron"]
    np.testing.assert_array_equal(ls.open(tmp_path / "x.zarr"), counts, strict=True)


def test_other_peoples_files(tmp_path):
    x = population(40, 30).rename("a")
    x.to_zarr(
        tmp_path / "x.zarr",
        consolidated=False,
        encoding={"a": {"chunks": (4, 3), "shards": (8, 6)}},
    )
    opened = ls.open(tmp_path / "x.zarr")
    xr.testing.assert_identical(opened, x)
    assert opened.data.npartitions == 1
    xr.Dataset({"a": x, "b": x + 1}).to_netcdf(tmp_path / "x.nc")
    with pytest.raises(ValueError, match=r"\['a', 'b'\]. Choose one with variable="):
        ls.open(tmp_path / "x.nc")
    xr.testing.assert_equal(ls.open(tmp_path / "x.nc", variable="b"), x + 1)


@pytest.mark.parametrize(
    ("sizes", "whole"),
    [
        ({"stimulus": 2000, "neuron": 10**5}, ["stimulus"]),
        ({"neuron": 1000, "stimulus": 10**5}, ["neuron"]),
        ({"trial": 50, "stimulus": 118, "neuron": 10**5}, ["trial", "stimulus"]),
    ],
)
def test_chunks_span_the_trials_and_the_shorter_side(sizes, whole):
    variable = xr.Variable(sizes, np.broadcast_to(np.float32(0), list(sizes.values())))
    chunk = dict(zip(sizes, written_chunk(variable), strict=True))
    assert [dim for dim in sizes if chunk[dim] == sizes[dim]] == whole
    assert 2**22 < 4 * np.prod(list(chunk.values())) <= 2**23


def test_saving_one_stimulus_a_chunk_gathers_few_at_a_time():
    variable = ls.datasets.power_law(500, 4_000_000, n_dims=1)[0].variable
    rows, _ = written_chunk(variable.chunk({"stimulus": 1, "neuron": -1}))
    assert rows * 4_000_000 * 4 <= 2**27


def test_chunks_that_are_not_what_their_array_declares(tmp_path):
    lazy = X.chunk().data
    ls.save(X.copy(data=lazy.map_blocks(np.float32, meta=lazy._meta)), tmp_path / "x.zarr")
    np.testing.assert_array_equal(ls.open(tmp_path / "x.zarr"), X.values.astype("float32"))
    with pytest.raises(ValueError, match=r"shape \(2, 3\).*declares \(4, 3\)"):
        ls.save(X.copy(data=lazy.map_blocks(lambda block: block[:2])), tmp_path / "y.zarr")


@pytest.mark.parametrize("lazy", [False, True])
def test_arrays_with_no_values_or_one(lazy, path):
    x = X.assign_coords(area=("neuron", list("abc")))
    for number, part in enumerate([x[:, :0], x[0, 0], x[:1, :1]]):
        assert_survives(part.chunk() if lazy else part, path.with_stem(str(number)))


def test_labels_of_one_character_in_netcdf(tmp_path):
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        for dim, size in X.sizes.items():
            file.createDimension(dim, size)
        file.createVariable("sex", "S1", "neuron")[:] = np.array([b"F", b"M", b"F"])
        file.createVariable("rate", "f8", X.dims).coordinates = "sex"
    assert ls.open(tmp_path / "x.nc")["sex"].values.tolist() == [b"F", b"M", b"F"]


@pytest.mark.parametrize("chunk", [None, (1, 9000), (300, 7)])
def test_one_read_of_a_file_serves_several_written_chunks(chunk, tmp_path, monkeypatch):
    x = ls.from_array(np.arange(300 * 9000, dtype=np.float32).reshape(300, 9000)).rename("a")
    x.to_netcdf(tmp_path / "x.nc", encoding={"a": {"chunksizes": chunk}})
    sizes, read = [], Stored.read

    def counted(self, box):
        sizes.append((values := read(self, box)).size)
        return values

    monkeypatch.setattr(Stored, "read", counted)
    ls.save(ls.open(tmp_path / "x.nc"), tmp_path / "x.zarr")
    assert sizes == [x.size]
    assert len(list((tmp_path / "x.zarr").glob("a/c/*/*"))) == 2
    xr.testing.assert_identical(ls.open(tmp_path / "x.zarr"), x)
