"""What loadmat and h5py return, and masks within containers."""

import io
from itertools import count

import dask.array as da
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from scipy.sparse import csc_array

import labeledsim as ls

h5py = pytest.importorskip("h5py")
nan = np.nan


def cell(*items):
    return np.fromiter(items, object)[:, None]


VARIABLES = {
    "rates": np.arange(12.0).reshape(4, 3),
    "shown": np.array([[7], [8], [7], [8]], np.uint8),
    "names": cell("café", "b", "café", "b"),
    "areas": cell("V1", "VISp", "V1").T,
    "depths": cell(np.ones((1, 1)), np.empty((0, 0)), np.full((1, 1), 3.0)),
    "trains": cell(np.array([[0.1], [0.2], [1.2]]), np.empty((0, 0)), np.array([[2.3]])),
    "by_trial": np.hstack([cell(np.ones((2, 1)), np.ones((3, 1)))] * 2),
    "onsets": np.array([[0, 1, 2, 3]], np.uint16),
    "window": np.array([[0, 1.0]]),
    "size": np.array([[1.0]]),
    "seen": np.array([[0, 2], [2, 3.5]]),
}


def write_73(file, name, value, numbers=count()):  # noqa: B008
    """Store a value as MATLAB does: transposed, text as UTF-16, and cells as references."""
    if isinstance(value, str):
        kind, data = "char", np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]
    elif value.dtype == object:
        inner = [write_73(file, f"#refs#/{next(numbers)}", each).ref for each in value.T.flat]
        kind, data = "cell", np.array(inner, h5py.ref_dtype).reshape(value.T.shape)
    else:
        kind, data = "double", value.T if value.size else np.array(value.shape, "u8")
    dataset = file.create_dataset(name, data=data)
    dataset.attrs["MATLAB_class"] = np.bytes_(kind)
    if not len(value):
        dataset.attrs["MATLAB_empty"] = np.uint8(1)
    return dataset


@pytest.fixture
def v73(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w") as file:
        for name, value in VARIABLES.items():
            write_73(file, name, value)
        yield file


@pytest.fixture(params=["loadmat", "squeezed", "v7.3"])
def m(request):
    if request.param == "v7.3":
        return request.getfixturevalue("v73")
    scipy.io.savemat(file := io.BytesIO(), VARIABLES)
    return scipy.io.loadmat(file, squeeze_me=request.param == "squeezed")


def test_labels(m):
    dims = ("stimulus", "neuron")[:: -1 if isinstance(m, h5py.File) else 1]
    labels = {"area": m["areas"], "name": m["names"], "depth": ("neuron", m["depths"])}
    x = ls.from_array(m["rates"], dims, stimulus=m["shown"], **labels)
    assert_array_equal(x.transpose("stimulus", ...), VARIABLES["rates"])
    assert x["stimulus"].values.tolist() == [7, 8, 7, 8]
    assert x["name"].values.tolist() == ["café", "b"] * 2
    assert x["area"].values.tolist() == ["V1", "VISp", "V1"]
    assert_array_equal(x["depth"].astype(float), [1, nan, 3])


def test_spikes(m):
    options = {"stimulus": m["names"], "area": m["areas"], "observed": m["seen"]}
    x = ls.from_spikes(m["trains"], m["onsets"], m["window"], bin_size=m["size"], **options)
    assert_array_equal(x.sel(stimulus="café", time=0), [[2, 0, 0], [0, 0, 1]])
    assert_array_equal(x.sel(stimulus="b", time=0), [[1, 0, 0], [nan] * 3])
    assert x["area"].values.tolist() == ["V1", "VISp", "V1"]
    flat = ls.from_spikes([0.1, 0.2, 0.3, 0.4], [0], (0, 0.35), units=m["names"])
    assert (flat.sel(neuron="café"), flat.sel(neuron="b")) == (2, 1)


def test_what_has_no_one_meaning_is_refused(m):
    with pytest.raises(TypeError, match="cell array of 3 arrays"):
        ls.from_array(m["trains"])
    with pytest.raises(ValueError, match="needs one a unit"):
        ls.from_spikes(m["by_trial"], [0, 1], (0, 1))
    with pytest.raises(ValueError, match="Each cell must hold one label"):
        ls.from_array(np.ones((4, 3)), area=m["trains"])
    with pytest.raises(ValueError, match=r"area has the shape \(4, 3\)"):
        ls.from_array(np.ones((4, 3)), area=m["rates"])


def test_v73_encodings_are_not_taken_for_numbers(v73):
    empty = write_73(v73, "empty", np.empty((0, 0)))
    assert_array_equal(ls.from_spikes([[0.5], empty], [0], (0, 1)), [[1, 0]])
    with pytest.raises(ValueError, match="is empty"):
        ls.from_array(empty, ["neuron"])
    for call in (ls.from_array, lambda cells: ls.from_spikes(cells, [0], (0, 1))):
        with pytest.raises(TypeError, match=r"dataset itself, without \[:\]"):
            call(v73["trains"][:])
    v73["strings"] = np.ones((1, 6), "u4")
    v73["strings"].attrs.update(MATLAB_class=np.bytes_("string"), MATLAB_object_decode=3)
    with pytest.raises(TypeError, match="MATLAB string, which only MATLAB can read"):
        ls.from_array(np.ones((6, 2)), stimulus=v73["strings"])


def test_text_and_ragged_rows_of_plain_hdf5(v73):
    v73["variable"], v73["fixed"] = ["é", "b"], np.array([b"V1", b"LM"])
    ragged = v73.create_dataset("ragged", (2,), h5py.vlen_dtype(float))
    ragged[0], ragged[1] = [0.1, 0.2], [0.3]
    x = ls.from_spikes(ragged, [0], (0, 1), neuron=v73["variable"], area=v73["fixed"][:])
    assert (x.sel(neuron="é"), x.sel(neuron="b")["area"]) == (2, "LM")


def test_a_file_that_matlab_wrote(data):
    m = scipy.io.loadmat(data / "formats" / "data_recipe_finger7T.mat")
    rows = ls.from_array(m["Y"][0, 0], stimulus=m["condVec"][0, 0], run=m["partVec"][0, 0])
    x = ls.to_trials(rows)
    chosen = (m["condVec"][0, 0] == 2) & (m["partVec"][0, 0] == 3)
    assert_array_equal(x.sel(stimulus=2, trial=3), m["Y"][0, 0][chosen[:, 0]][0])


def test_masks_within_containers_become_nan():
    masked = np.ma.masked_equal(np.arange(12).reshape(2, 3, 2), 7)
    expected, dims = masked.astype(float).filled(nan), ("stimulus", "trial", "neuron")
    scalars = [[list(row) for row in each] for each in masked]
    for held in (masked, list(masked), tuple(map(list, masked)), scalars, da.from_array(masked, 1)):
        assert_array_equal(ls.from_array(held, dims), expected)
    assert_array_equal(ls.from_layers({"a": list(masked)}), expected.reshape(2, 6))
    assert_array_equal(ls.from_array(np.ones((3, 2)), run=masked[1, :, 1])["run"], [nan, 9, 11])
    assert_array_equal(ls.from_spikes([list(masked[1].ravel())], [0], (0, 20)), [[5]])


def test_structs_char_matrices_and_single_values(tmp_path):
    session = {"rates": np.eye(2, 3), "name": np.array(["cat", "mouse"], object)}
    stored = {"session": session, "area": ["V1", "LM", "VISp"], "subject": "m1", "day": 3}
    scipy.io.savemat(tmp_path / "x.mat", stored | {"raster": csc_array(np.eye(3))})
    file = scipy.io.loadmat(tmp_path / "x.mat", spmatrix=False)
    labels = {name: file[name] for name in ("area", "subject", "day")}
    x = ls.from_array(file["session"]["rates"], stimulus=file["session"]["name"], **labels)
    assert_array_equal(x, np.eye(2, 3))
    assert {name: each.values.tolist() for name, each in x.coords.items()} == {
        "stimulus": ["cat", "mouse"],
        "area": ["V1", "LM", "VISp"],
        "subject": "m1",
        "day": 3,
    }
    with pytest.raises(TypeError, match=r"struct.*'rates', 'name'"):
        ls.from_array(file["session"])
    for name, message in [("session", "struct"), ("raster", "sparse matrix")]:
        with pytest.raises(TypeError, match=message):
            ls.from_spikes(file[name], [0, 1], (0, 1))
