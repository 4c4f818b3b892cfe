"""Dissimilarities in place of responses."""

from functools import partial
from types import SimpleNamespace
from typing import get_args

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial.distance import pdist, squareform

import labeledsim as ls
from labeledsim.kernels.matrices.dissimilarities import Method
from tests.oracles import compare_rdms

METHODS = get_args(Method)
RNG = np.random.default_rng(0)
NAMES = list("abcdefghi")
X = ls.from_array(RNG.normal(size=(9, 12)), stimulus=NAMES, area=["V1", "V2"] * 6)
Y = ls.from_array(X.values[:, :5] + RNG.normal(size=(9, 5)), stimulus=NAMES)
OF_X, OF_Y = (pdist(each, "sqeuclidean") for each in (X, Y))
TIED = pdist(np.arange(9)[:, None] // 3) / 10
RDM = ls.from_rdm(OF_Y, stimulus=NAMES)


@pytest.mark.parametrize("method", METHODS)
def test_either_side_may_be_dissimilarities(method):
    expected = compare_rdms(OF_X, OF_Y, method)
    backwards = RDM.isel(stimulus=slice(None, None, -1))
    for x, y in ((X, Y), (X, backwards), (X.sim.rdm(), Y), (X.sim.rdm(), RDM.chunk(4))):
        assert float(x.sim.rsa(y, method=method)) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", [TIED, TIED + 1000, -TIED, np.resize([1, -1], 36), OF_Y**0.1])
def test_a_model_keeps_its_ties_and_need_not_be_distances(method, model):
    for metric, ours in (("euclidean", OF_X), ("correlation", pdist(X, "correlation"))):
        found = X.sim.rsa(ls.from_rdm(model, stimulus=NAMES), metric=metric, method=method)
        assert found.item() == pytest.approx(compare_rdms(ours, model, method), abs=1e-9)


def test_crossvalidated_dissimilarities_keep_their_sign():
    x = ls.from_array(RNG.normal(size=(9, 3, 6)), ("stimulus", "trial", "neuron"), stimulus=NAMES)
    rdm = x.sim.rdm("crossvalidated")
    assert rdm.min() < 0
    expected = compare_rdms(squareform(rdm), OF_Y, "rho_a")
    for ours, theirs in ((x, RDM), (rdm, Y), (rdm, RDM)):
        found = ours.sim.rsa(theirs, metric="crossvalidated", method="rho_a")
        assert found.item() == pytest.approx(expected)


@pytest.mark.parametrize("correct", [False, "stimuli"])
def test_cka_takes_them_as_squared_distances(correct):
    expected = X.sim.cka(Y, correct=correct).item()
    for x, y in ((X, RDM), (X.sim.rdm(), Y), (X.sim.rdm(), RDM)):
        assert x.sim.cka(y, correct=correct).item() == pytest.approx(expected)
    assert X.sim.cka(-RDM, correct=correct).item() == pytest.approx(-expected)


def test_corrected_cka_ignores_an_offset_and_finds_no_neurons_to_correct():
    expected = X.sim.cka(Y, correct="stimuli").item()
    centred = ls.from_rdm(OF_X - OF_X.mean(), stimulus=NAMES)
    found = centred.sim.cka(Y, correct=True)
    assert found.item() == pytest.approx(expected)
    assert found.attrs["correct"] == "stimuli"
    wide = ls.from_array(Y.values @ RNG.normal(size=(5, 200)), stimulus=NAMES)
    xr.testing.assert_allclose(wide.sim.cka(RDM, correct=True), wide.sim.cka(Y, correct=True))


def test_every_form_gives_the_same_matrix():
    matrix = squareform(OF_Y)
    table = pd.DataFrame(matrix, NAMES, NAMES)
    toolbox = SimpleNamespace(
        dissimilarities=OF_Y[None],
        pattern_descriptors={"index": range(9), "name": NAMES},
        rdm_descriptors={"index": [0]},
    )
    forms = [
        ls.from_rdm(matrix, stimulus=NAMES),
        ls.from_rdm(table[NAMES[::-1]]),
        ls.from_rdm(table.reset_index(drop=True)),
        ls.from_rdm(toolbox),
        ls.from_rdm(RDM.drop_attrs().T),
        lazy := ls.from_rdm(da.from_array(OF_Y, 7), stimulus=NAMES),
    ]
    assert lazy.chunks
    for form in forms:
        np.testing.assert_array_equal(form, matrix)
        assert list(form["stimulus"]) == list(form["stimulus_other"]) == NAMES
        assert float(X.sim.rsa(form)) == pytest.approx(X.sim.rsa(Y).item())


def test_labels_may_be_replaced_but_not_shuffled():
    toolbox = SimpleNamespace(dissimilarities=OF_Y[None], pattern_descriptors={"name": NAMES})
    for form in (RDM, RDM.to_pandas(), {"a": RDM}, [RDM], toolbox, [toolbox]):
        for labels in (NAMES, list("rstuvwxyz")):
            found = ls.from_rdm(form, stimulus=labels).squeeze()
            np.testing.assert_array_equal(found.loc[labels, labels], RDM)
        with pytest.raises(ValueError, match="in another order"):
            ls.from_rdm(form, stimulus=NAMES[::-1])


def test_descriptors_may_have_the_names_of_arguments():
    toolbox = SimpleNamespace(
        dissimilarities=np.stack([OF_Y, TIED]),
        pattern_descriptors={"name": NAMES, "a": [0, 1, 2] * 3},
        rdm_descriptors={"dims": [10, 10]},
    )
    found = ls.from_rdm(toolbox)
    assert (list(found["a"]), list(found["dims"])) == ([0, 1, 2] * 3, [10, 10])


def test_stacks_are_named():
    both, expected = (
        np.stack([OF_Y, TIED]),
        [compare_rdms(OF_X, b, "pearson") for b in (OF_Y, TIED)],
    )
    toolbox = SimpleNamespace(
        dissimilarities=both,
        pattern_descriptors={"name": NAMES, "number": list(range(9))},
        rdm_descriptors={"index": [0, 1], "area": ["IT", "IT"], "layer": ["a", "b"]},
    )
    turned = ls.from_rdm(TIED, stimulus=NAMES).sel(stimulus=NAMES[::-1])
    stacks = {
        "model": ls.from_rdm({"a": RDM, "b": turned}),
        "subject": ls.from_rdm(list(map(squareform, both)), stimulus=NAMES, subject=["a", "b"]),
        "time": ls.from_rdm(both, "time", stimulus=NAMES).assign_coords(time=["a", "b"]),
        "run": ls.from_rdm([RDM, turned], run=["a", "b"]),
        "day": ls.from_rdm((RDM.to_pandas(), turned.to_pandas()), "day", day=["a", "b"]),
        "layer": ls.from_rdm(toolbox, stimulus="name"),
    }
    for dim, stack in stacks.items():
        np.testing.assert_allclose(X.sim.rsa(stack).sel({dim: ["a", "b"]}), expected)
    six = RNG.random((6, 6))
    assert ls.from_rdm(six, stimulus=list("abcd")).shape == (6, 4, 4)
    assert ls.from_rdm(six, "subject").shape == (6, 4, 4)


@pytest.mark.parametrize("name", ["rdm.zarr", "rdm.nc"])
def test_they_survive_saving_and_selection(tmp_path, name):
    ls.save(X.sim.rdm(by="area"), tmp_path / name)
    found = ls.open(tmp_path / name).sel(area="V2", stimulus=NAMES[2:]).sim.rsa(RDM, join="inner")
    expected = X[2:, 1::2].sim.rsa(Y[2:])
    assert float(found) == pytest.approx(expected.item())


def test_rounding_and_a_blank_diagonal_are_allowed():
    matrix = (squareform(OF_Y) + 1e-6 * RNG.random((9, 9))).astype(np.float32)
    matrix[0, 0] = np.nan
    found = X.sim.rsa(ls.from_rdm(matrix, stimulus=NAMES))
    assert found.item() == pytest.approx(X.sim.rsa(Y).item(), abs=1e-6)


@pytest.mark.parametrize("method", ["pearson", "tau_a"])
def test_missing_entries_follow_the_option(method):
    matrix = squareform(OF_Y)
    matrix[0, 1:] = matrix[1:, 0] = matrix[3, 5] = matrix[5, 3] = np.nan
    gappy, kept = ls.from_rdm(matrix, stimulus=NAMES), [1, 2, 4, 6, 7, 8]
    with pytest.raises(ValueError, match=r"stimulus 'a'.*drop_stimuli"):
        X.sim.rsa(gappy, method=method)
    expected = [X[rows].sim.rsa(Y[rows], method=method).item() for rows in (kept, slice(None))]
    stack = ls.from_rdm({"gappy": gappy, "whole": RDM})
    found = X.sim.rsa(stack, method=method, missing="drop_stimuli")
    np.testing.assert_allclose(found, expected[0])
    np.testing.assert_allclose(X.sim.rsa(stack, method=method, missing="per_group"), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ls.from_rdm(np.corrcoef(X)), "similarities"),
        (lambda: ls.from_rdm(np.triu(RDM)), "not symmetric"),
        (lambda: X.sim.rsa(RDM + 1), "to itself"),
        (lambda: X.sim.cka(RDM.copy(data=np.triu(RDM))), "not symmetric"),
        (lambda: ls.from_rdm(np.ones(7)), r"n\(n − 1\)/2"),
        (lambda: ls.from_rdm(np.ones((2, 2, 3))), "Name its dims"),
        (lambda: ls.from_rdm(OF_Y, stimulus=NAMES[1:]), "8 labels"),
        (lambda: ls.from_rdm([1], stimulus=["a", "a"]), "repeats"),
        (lambda: ls.from_rdm(pd.DataFrame(RDM.values, NAMES, list("abcdefghz"))), "same labels"),
        (lambda: X.sim.rsa(RDM.drop_attrs()), "from_rdm"),
        (lambda: X.sim.ensd(RDM), "only rsa"),
        (lambda: X.sim.ensd(RDM, missing="per_group"), "only rsa"),
        (lambda: RDM.sim.rdm(), "only rsa"),
        (lambda: X.sim.cka(RDM, center=None), "only rsa"),
        (lambda: RDM.sim.cka(RDM, correct="neurons"), "dissimilarity matrix"),
        (lambda: RDM.sim.rsa(RDM, metric="correlation"), "metric= is for responses"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_stack_is_compared_with_itself():
    stack = ls.from_rdm({"a": OF_Y, "b": TIED})
    found = stack.sim.rsa(by="model", method="rho_a")
    expected = [[compare_rdms(a, b, "rho_a") for b in (OF_Y, TIED)] for a in (OF_Y, TIED)]
    xr.testing.assert_allclose(found, found.copy(data=expected))


@pytest.mark.filterwarnings("ignore:.*unreliable")
def test_a_metric_is_recorded_only_if_it_was_applied():
    rdms = X.sim.rdm("correlation", by="area")
    for method in ls.sim.rsa, partial(ls.sim.contrast, measure="rsa"):
        assert "metric" not in method(rdms, RDM).attrs
        assert method(rdms, Y).attrs["metric"] == "euclidean"
