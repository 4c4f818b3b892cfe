"""Our stores after xarray has added to them, written into them or copied parts of them."""

import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import labeledsim as ls
from tests.fixtures.write import recording

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:coordinate .* has a space"
)

X = ls.from_array(np.arange(1, 25).reshape(4, 6)).assign_attrs(window=[0.05, 0.25])
LABELS = {
    "integers": np.array([0, 0, 1, 1, None, None], object),
    "nullable": pd.array([3, None, 1, 2, None, 2], "Int64"),
    "long ids": pd.array([1, 2**60 + 1, 3, None, 5, 6], "Int64"),
    "booleans": pd.array([True, None, False, True, None, True], "boolean"),
    "text": np.array(["a", "", np.nan, "<missing>", "b", np.nan], object),
    "categories": pd.Categorical(["b", None, "a"] * 2, ["z", "b", "a"], ordered=True),
    "mixed": np.array([1, "1", 2.5, None, "a", 2], object),
    "intervals": pd.interval_range(0, 6),
}
DEPTH = xr.Dataset(coords={"depth": ("neuron", np.arange(6.0))})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.zarr"


def assert_same(opened, expected):
    # xarray's comparison takes a missing boolean to differ from itself.
    xr.testing.assert_identical(opened.reset_coords(drop=True), expected.reset_coords(drop=True))
    assert set(opened.coords) == set(expected.coords)
    for name, labels in expected.coords.items():
        pd.testing.assert_index_equal(opened[name].to_index(), labels.to_index())


@pytest.mark.slow
@pytest.mark.parametrize("kind", LABELS)
def test_labels_outlast_a_new_coordinate_a_subset_and_an_append(kind, path):
    x = X.assign_coords(area=("neuron", LABELS[kind]))
    ls.save(x, path)
    DEPTH.to_zarr(path, mode="a")
    x = x.assign_coords(DEPTH.coords)
    assert_same(ls.open(path), x)

    part = xr.open_zarr(path).isel(neuron=[5, 1, 3]).load()
    part.to_zarr(subset := path.with_name("subset.zarr"))
    part["response"].to_zarr(array := path.with_name("array.zarr"))
    part.to_netcdf(file := path.with_name("subset.nc"))
    for copy in (subset, array, file):
        assert_same(ls.open(copy), x[:, [5, 1, 3]])

    part.to_zarr(path, append_dim="neuron")
    assert_same(ls.open(path), x[:, [0, 1, 2, 3, 4, 5, 5, 1, 3]])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("kind", ["text", "categories", "mixed", "intervals", "letters"])
@pytest.mark.filterwarnings("ignore:The data type .* does not have a Zarr V3 specification")
def test_text_that_xarray_copies_from_netcdf_to_zarr_as_bytes(kind, zarr_format, path):
    x = X.assign_coords(area=("neuron", LABELS.get(kind, list("abcdef"))))
    ls.save(x, file := path.with_suffix(".nc"))
    xr.load_dataset(file).to_zarr(path, zarr_format=zarr_format)
    assert_same(ls.open(path), x)


def test_categories_that_are_integers_with_gaps(path):
    ls.save(X.assign_coords(depth=("neuron", pd.Categorical([5, None, 7] * 2))), path)
    np.testing.assert_array_equal(ls.open(path)["depth"].values, [5, np.nan, 7] * 2)


def test_categories_that_xarray_gave_a_second_dim(path):
    ls.save(X.assign_coords(area=("neuron", pd.Categorical(list("aabbcc")))), path)
    both = xr.concat([xr.load_dataset(path)] * 2, "day", coords="all").drop_encoding()
    both.to_zarr(copy := path.with_name("copy.zarr"))
    assert ls.open(copy)["area"].values.tolist() == [list("aabbcc")] * 2


@pytest.mark.parametrize("source", [".zarr", ".nc"])
@pytest.mark.parametrize("target", [".zarr", ".nc"])
def test_a_copy_keeps_its_multiindex_and_attributes(source, target, tmp_path):
    ls.save(x := recording().astype("float32").drop_vars("shown"), path := tmp_path / f"x{source}")
    part = xr.load_dataset(path).isel(neuron=slice(1, 5)).drop_encoding()
    copy = tmp_path / f"copy{target}"
    part.to_zarr(copy) if target == ".zarr" else part.to_netcdf(copy)
    assert_same(ls.open(copy), x[..., 1:5])


@pytest.mark.parametrize(
    ("kind", "new", "expected"),
    [
        ("integers", [2.0], [0, 0, 1, 1, None, None, 2]),
        ("integers", [2.5], [0, 0, 1, 1, None, None, 2.5]),
        ("booleans", [7.0], [1, None, 0, 1, None, 1, 7]),
        ("categories", np.array(["new"], object), ["b", None, "a", "b", None, "a", "new"]),
    ],
)
def test_an_appended_label_is_itself(kind, new, expected, path):
    ls.save(X.assign_coords(area=("neuron", LABELS[kind])), path)
    more = X[:, :1].assign_coords(area=("neuron", new))
    more.to_dataset(name="response").to_zarr(path, append_dim="neuron")
    assert [None if pd.isna(each) else each for each in ls.open(path)["area"].values] == expected


def test_what_xarray_renames_or_derives_has_its_own_name_and_role(path):
    ls.save(recording().astype("float32"), path)
    dataset = xr.open_zarr(path).rename(rate="counts").drop_encoding()
    dataset.assign_coords(next=dataset["unit"] + 1).to_zarr(copy := path.with_name("copy.zarr"))
    x = ls.open(copy)
    assert (x.name, x.indexes["neuron"].names) == ("counts", ["probe", "unit"])
    assert x["next"].values.tolist() == [2, 3, 4] * 2


def test_missing_labels_outlast_the_loss_of_all_attributes(path):
    ls.save(X.assign_coords({kind: ("neuron", LABELS[kind]) for kind in ("text", "mixed")}), path)
    xr.open_zarr(path).drop_attrs().to_zarr(copy := path.with_name("copy.zarr"))
    x = ls.open(copy)
    assert x["text"].isnull().values.tolist() == [False, False, True, False, False, True]
    assert x["mixed"].values.tolist() == LABELS["mixed"].tolist()
    np.testing.assert_array_equal(x, X, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "blank"),
    [("f2", np.nan), ("f4", np.nan), ("f8", 0), ("u1", 0), ("u1", 255), ("i8", 0)],
)
def test_a_blank_chunk_is_read_and_a_lost_one_is_not(dtype, blank, path):
    ls.save(X.astype(dtype).assign_coords(area=("neuron", [""] * 6)), path)
    blanks = xr.full_like(xr.open_zarr(path).load(), blank).assign_coords(xr.open_zarr(path).coords)
    blanks.to_zarr(path, region={"neuron": slice(0, 6)})
    blanks.to_zarr(path, append_dim="neuron")
    xr.open_zarr(path).to_zarr(copy := path.with_name("copy.zarr"))
    xr.open_zarr(path).to_zarr(zstd := path.with_name("zstd.zarr"), encoding=recompressed(path))
    for store in (path, copy, zstd):
        np.testing.assert_array_equal(ls.open(store), np.full((4, 12), blank, dtype), strict=True)
        assert ls.open(store)["area"].values.tolist() == [""] * 12
        (store / "response/c/0/1").unlink()
        with pytest.raises(OSError, match="c/0/1 is missing"):
            ls.open(store).compute()


def recompressed(path):
    fill = zarr.open_array(path / "response").fill_value
    return {"response": {"compressors": zarr.codecs.ZstdCodec(), "fill_value": fill}}


def test_the_remedy_for_booleans_that_xarray_left_out(path):
    ls.save(X > 0, path)
    blanks = (X < 0).to_dataset(name="response")
    blanks.to_zarr(path, region={"neuron": slice(0, 6)})
    with pytest.raises(OSError, match=r"with xarray.*write_empty_chunks=True"):
        ls.open(path).compute()
    blanks.to_zarr(path, region={"neuron": slice(0, 6)}, write_empty_chunks=True)
    np.testing.assert_array_equal(ls.open(path), X < 0, strict=True)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_packing_that_is_added_later_is_decoded(suffix, tmp_path):
    ls.save(X.astype("int16"), path := tmp_path / f"x{suffix}")
    packing = {"scale_factor": 0.5, "add_offset": 1.0, "missing_value": 3}
    if suffix == ".zarr":
        zarr.open_array(path / "response").attrs.update(packing)
    else:
        with netCDF4.Dataset(path, "a") as file:
            file["response"].setncatts(packing)
    xr.testing.assert_identical(ls.open(path), (X / 2 + 1).where(X != 3).assign_attrs(X.attrs))


def test_values_that_no_longer_fit_float16_are_not_rounded(tmp_path):
    ls.save(X.astype("float16"), path := tmp_path / "x.nc")
    with netCDF4.Dataset(path, "a") as file:
        file["response"][0, 0] = 0.1
    with pytest.raises(ValueError, match="float16 cannot hold"):
        ls.open(path).compute()


def test_an_append_that_leaves_the_labels_behind(path):
    ls.save(X.assign_coords(area=("neuron", list("aabbcc"))), path)
    X.to_dataset(name="response").to_zarr(path, append_dim="neuron")
    with pytest.raises(ValueError, match=r"do not fit together.*append to the others"):
        ls.open(path)


def test_a_result_keeps_its_variables_and_their_checks(path):
    result = X.assign_coords(area=("neuron", list("aabbcc"))).sim.compare(by="area")
    ls.save(result, path)
    xr.Dataset(coords={"depth": ("area", [1, 2, 3])}).to_zarr(path, mode="a")
    xr.testing.assert_equal(ls.open(path), result.assign_coords(depth=("area", [1, 2, 3])))
    shutil.rmtree(path / "cka")
    with pytest.raises(OSError, match=r"lost \['cka'\]"):
        ls.open(path)


class TestFormat1:
    FILE = Path(__file__).parents[1] / "fixtures/format-1/recording.nc"

    @pytest.fixture
    def old(self, tmp_path):
        return Path(shutil.copytree(self.FILE.with_suffix(".zarr"), tmp_path / "old.zarr"))

    def relabelled(self, old, name, labels):
        """Copy the array with one coordinate, which is stored as format 1 stored labels."""
        stored = xr.open_zarr(old)
        labels = np.array(labels, "T" if isinstance(labels[0], str) else int)
        x = stored["rate"].reset_coords(drop=True).assign_coords({name: ("neuron", labels)})
        x[name].encoding = {"compressors": stored["id"].encoding["compressors"]}
        x.to_zarr(copy := old.with_name("copy.zarr"))
        return copy

    @pytest.mark.parametrize(
        ("name", "labels"),
        [("neuron", [3, 1, 0, 2, 4, 5]), ("angle", ["0", "45", "090"] * 2), ("dose", ["0.5"] * 6)],
    )
    def test_ordinary_labels_need_no_notes(self, name, labels, old):
        assert ls.open(self.relabelled(old, name, labels))[name].values.tolist() == labels

    @pytest.mark.parametrize(
        ("name", "labels"),
        [
            ("neuron", [10, 2, 30, 40, 50, 60]),
            ("layer", [3, 1, 0, 2, 4, 5]),
            ("dose", ["1", "2.5"] * 3),
            ("area", ["V1", "<missing>"] * 3),
            ("pair", ["(1, 2)"] * 6),
        ],
    )
    def test_labels_that_may_stand_for_others_are_refused(self, name, labels, old):
        with pytest.raises(ValueError, match=rf"dropped its notes on \['{name}'\]"):
            ls.open(self.relabelled(old, name, labels))

    def test_a_netcdf_file_that_is_copied_as_an_array(self, tmp_path):
        x = xr.load_dataset(self.FILE).rename({"cell type": "kind"}).set_coords("kind")["rate"]
        del x.encoding["coordinates"]
        x.to_netcdf(tmp_path / "all.nc")
        with pytest.raises(ValueError, match=r"dropped its notes on.*'kind'"):
            ls.open(tmp_path / "all.nc")
        x.drop_vars(["id", "unit", "kind"]).to_netcdf(tmp_path / "plain.nc")
        np.testing.assert_array_equal(ls.open(tmp_path / "plain.nc"), recording())

    def test_another_programs_checksums_are_not_taken_for_ours(self, tmp_path):
        x = X.assign_coords(layer=("neuron", [2, 2, 3, 3, 5, 5]))
        x.to_netcdf(tmp_path / "x.nc", encoding={"layer": {"fletcher32": True, "zlib": True}})
        assert ls.open(tmp_path / "x.nc")["layer"].equals(x["layer"])

    @pytest.mark.parametrize("options", [{"zarr_format": 2}, {"consolidated": False}])
    def test_a_netcdf_file_that_is_copied_to_zarr(self, options, path):
        xr.load_dataset(self.FILE).drop_encoding().to_zarr(path, **options)
        assert_same(ls.open(path).astype("float16"), recording())

    def test_a_new_coordinate_with_the_attributes_kept(self, old):
        DEPTH.assign_attrs(xr.open_zarr(old).attrs).to_zarr(old, mode="a")
        assert_same(ls.open(old), recording().assign_coords(DEPTH.coords))

    def test_stand_ins_without_their_notes_are_refused(self, old, path):
        xr.open_zarr(old)["rate"].to_zarr(path)
        DEPTH.to_zarr(old, mode="a")
        for store in (old, path):
            with pytest.raises(ValueError, match=r"format 1.*dropped its notes on.*'id'.*ls\.save"):
                ls.open(store)

    def test_a_store_that_cannot_have_stand_ins_needs_no_notes(self, old):
        for name in ("id", "unit", "cell type"):
            shutil.rmtree(old / name)
        DEPTH.to_zarr(old, mode="a")
        x = ls.open(old)
        np.testing.assert_array_equal(x, recording())
        assert x["area"].values.tolist() == ["V4", "IT"] * 3
        (old / "rate/c/0/0/0").unlink()
        with pytest.raises(OSError, match="is missing"):
            ls.open(old).compute()

    def test_a_subset(self, old, path):
        xr.open_zarr(old).drop_vars("id").isel(neuron=slice(1, 4)).to_zarr(path)
        assert_same(ls.open(path), recording().drop_vars("id")[..., 1:4])

    @pytest.mark.parametrize(
        "edit", [lambda x: x.isel(neuron=slice(1, 4)), lambda x: x.rename(id="key").drop_encoding()]
    )
    def test_a_number_that_may_be_a_stand_in_is_refused(self, edit, old, path):
        edit(xr.open_zarr(old)).to_zarr(path)
        with pytest.raises(ValueError, match=r"format 1.*'(id|key)'"):
            ls.open(path)

    def test_a_blanked_chunk_names_its_cause_and_remedy(self, old):
        blanks = xr.Dataset({"rate": (recording().dims, np.full((5, 2, 6), np.nan, "f2"))})
        blanks.to_zarr(old, region={"neuron": slice(0, 6)})
        with pytest.raises(OSError, match="write_empty_chunks=True"):
            ls.open(old).compute()
        blanks.to_zarr(old, region={"neuron": slice(0, 6)}, write_empty_chunks=True)
        assert_same(ls.open(old), recording().copy(data=blanks["rate"].values))

    def test_an_unfinished_save(self, old):
        group = '{"zarr_format": 3, "node_type": "group", "attributes": %s}'
        (old / "zarr.json").write_text(group % '{"labeledsim_format_version": 1}')
        with pytest.raises(OSError, match="incomplete"):
            ls.open(old)

    def test_it_is_replaced_by_its_own_contents(self, old):
        ls.save(ls.open(old), old, overwrite=True)
        assert_same(ls.open(old), recording())
