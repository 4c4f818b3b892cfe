"""Other libraries' arrays come in with their values, and what is in a file stays there."""

import io
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import zarr

import labeledsim as ls
from labeledsim.engine import file_behind

h5py = pytest.importorskip("h5py")

VALUES = np.random.default_rng(0).poisson(0.5, (300, 400)).astype(np.float32)


def memory_map(values, mode="r"):
    np.save("a.npy", values)
    return np.load("a.npy", mode)


def hdf5(values, mode="r"):
    with h5py.File("a.h5", "w") as file:
        file["group/a"] = values
    return h5py.File("a.h5", mode)["group/a"]


def zarr_array(values, **options):
    return zarr.open_group("a.zarr", **options).create_array("group/a", data=values)


IN_FILES = {
    "memory map": memory_map,
    "writable memory map": lambda values: memory_map(values, "r+"),
    "hdf5": hdf5,
    "writable hdf5": lambda values: hdf5(values, "r+"),
    "zarr 2": lambda values: zarr_array(values, zarr_format=2),
    "zarr 3": zarr_array,
}
SPARSE = {
    name: getattr(scipy.sparse, name)
    for name in ("csr_matrix", "csc_array", "coo_array", "lil_array")
}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", IN_FILES)
def test_workers_in_another_folder_read_the_file_and_get_no_values(kind, client, monkeypatch):
    x = ls.from_array(IN_FILES[kind](VALUES))
    monkeypatch.chdir("..")
    assert len(pickle.dumps(x)) < VALUES.nbytes / 20
    np.testing.assert_array_equal(x.compute(), VALUES, strict=True)
    np.testing.assert_array_equal(x.compute(scheduler="threads"), VALUES, strict=True)


def test_workers_take_sparse_matrices(client):
    x = ls.from_array(scipy.sparse.csr_array(VALUES))
    np.testing.assert_array_equal(x.compute(), VALUES, strict=True)


@pytest.mark.parametrize("kind", [*IN_FILES, *SPARSE])
def test_layers_of_any_kind_are_lazy(kind):
    values = VALUES if kind in SPARSE else VALUES.reshape(300, 4, 10, 10)
    model = ls.from_layers({"a": (IN_FILES | SPARSE)[kind](values), "b": VALUES[:, :5]})
    assert model.chunks is not None
    np.testing.assert_array_equal(model, np.hstack([VALUES, VALUES[:, :5]]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["memory map", "hdf5", "zarr 3", "csr_matrix"])
def test_a_comparison_holds_a_fraction_of_the_array(kind):
    values = np.zeros((200, 250_000), np.float32)
    values[:, ::625] = VALUES[:200]
    source, expected = (IN_FILES | SPARSE)[kind](values), ls.from_array(VALUES[:200]).sim.gram()
    tracemalloc.start()
    try:
        x = ls.from_array(source)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 50
        gram = x.sim.gram(memory="100MB").compute()
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 2
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(gram, expected, atol=1e-5 * float(expected.max()))


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[7:, 3:],
        lambda a: a.T,
        lambda a: a[::-2, ::3],
        lambda a: np.asarray(a).reshape(600, 200)[5:],
        lambda a: a.view(">f4"),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_views_of_a_memory_map(view, order):
    mapped = memory_map(np.array(VALUES.T if order == "F" else VALUES, order=order))
    part = view(mapped.T if order == "F" else mapped)
    x = ls.from_array(part)
    assert x.chunks is not None
    np.testing.assert_array_equal(x, part)


def test_a_memory_map_that_differs_from_its_file_keeps_its_own_values():
    private = memory_map(VALUES, "c")
    private[1, 1] = -1
    assert ls.from_array(private)[1, 1] == -1
    orphan = memory_map(VALUES)
    Path("a.npy").unlink()
    np.testing.assert_array_equal(ls.from_array(orphan), VALUES)
    np.save("a.npy", VALUES + 1)
    np.testing.assert_array_equal(ls.from_array(orphan), VALUES)


@pytest.mark.parametrize("kind", ["memory map", "hdf5", "zarr 3"])
def test_a_file_that_is_gone_is_an_error(kind):
    source = IN_FILES[kind](VALUES)
    x = ls.from_array(source)
    if kind == "hdf5":
        source.file.close()
    next(Path().iterdir()).rename("elsewhere")
    with pytest.raises(OSError, match="moved or overwritten"):
        x.compute()


def test_an_array_outlives_the_handle_that_wrote_it():
    with h5py.File("a.h5", "w") as file:
        x = ls.from_array(file.create_dataset("a", data=VALUES), area=np.zeros(400))
        file["later"] = VALUES
    np.testing.assert_array_equal(x, VALUES)


def test_a_namesake_in_a_new_working_directory_is_not_read(monkeypatch):
    dataset = hdf5(VALUES)
    Path("other").mkdir()
    monkeypatch.chdir("other")
    hdf5(VALUES + 1).file.close()
    x = ls.from_array(dataset)
    np.testing.assert_array_equal(x, VALUES)
    with pytest.raises(TypeError, match="absolute path"):
        pickle.dumps(x)


@pytest.mark.parametrize("kind", ["grad", "bfloat16", "float16", "bool", "sparse", "view"])
def test_tensors(kind):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(VALUES)
    tensor, expected = {
        "grad": (tensor.clone().requires_grad_() * 2, VALUES * 2),
        "bfloat16": (tensor.bfloat16() * 2.0**100, VALUES * np.float32(2.0**100)),
        "float16": (tensor.half(), VALUES.astype(np.float16)),
        "bool": (tensor > 0, VALUES > 0),
        "sparse": (tensor.to_sparse(), VALUES),
        "view": (tensor[:, ::2], VALUES[:, ::2]),
    }[kind]
    x = ls.from_array(tensor, stimulus=torch.arange(300))
    np.testing.assert_array_equal(x, expected, strict=True)
    assert (x["stimulus"][-1], x.chunks is not None) == (299, kind == "sparse")
    np.testing.assert_array_equal(ls.from_layers({"a": tensor}), expected)


def test_what_is_not_an_array_of_numbers_gets_the_way_in():
    with pytest.raises(TypeError, match=r"Choose one of \['a'\]"):
        ls.from_array(hdf5(VALUES).parent)
    with pytest.raises(TypeError, match=r"ls\.open"):
        ls.from_array("a.npy")
    with pytest.raises(TypeError, match="real numbers"):
        ls.from_array(zarr_array(VALUES * 1j))


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_every_sparse_layout_sums_its_duplicates(layout):
    sparse = scipy.sparse.csr_array(([1.0, 2, 4, 8], [1, 0, 1, 1], [0, 3, 4]), (2, 2))
    np.testing.assert_array_equal(ls.from_array(sparse.asformat(layout)), [[2, 5], [0, 8]])


def test_a_closed_hdf5_file_that_has_no_path():
    with h5py.File(io.BytesIO(), "w") as file:
        x = ls.from_array(file.create_dataset("a", data=VALUES))
    with pytest.raises(OSError, match="Keep it open"):
        x.compute()


@pytest.mark.parametrize("unit", [None, (1, 400), (7, 33)])
def test_any_part_of_a_file_that_is_open_for_writing_is_read_and_checked(unit):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("a", data=VALUES, chunks=unit)
        stored, box = file_behind(ls.from_array(dataset).data), np.s_[5:300, 30:70]
        np.testing.assert_array_equal(stored.read(box), VALUES[box], strict=True)
        dataset[299, 69] += 1
        with pytest.raises(OSError, match="changed"):
            stored.read(box)
