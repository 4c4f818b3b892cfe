import numpy as np
import pandas as pd
import pytest
import xarray as xr

import labeledsim as ls
from tests.oracles import assert_measures, measures, population

X, Y = population(96), population(96, seed=1)
ORDER = np.random.default_rng(0).permutation(96)


@pytest.mark.parametrize(
    "labels",
    [
        np.arange(96) * 0.5,
        [f"image{at}" for at in range(96)],
        pd.Categorical([f"image{at}" for at in range(96)]),
        pd.date_range("2020", periods=96),
    ],
)
def test_stimuli_are_matched_by_label(labels):
    x = X.assign_coords(stimulus=labels)
    np.testing.assert_allclose(x.sim.cka(x[ORDER]), 1)


def test_levels_are_matched_by_name():
    x = X.assign_coords(a=X["stimulus"] // 12, b=X["stimulus"] % 12)
    np.testing.assert_allclose(
        x.set_index(stimulus=["a", "b"]).sim.cka(x.set_index(stimulus=["b", "a"])[ORDER]), 1
    )


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (
            X[:64],
            Y[32:],
            r"32 shared, 32 only in x \(0, 1, 2, …\), 32 only in other .*join='inner'",
        ),
        (X.drop_sel(stimulus=3), Y.drop_sel(stimulus=7), r"94 shared, 1 only in x \(7\)"),
        (X, Y.assign_coords(stimulus=Y["stimulus"].astype(str)), "0 shared.*case, spaces or type"),
        (X, Y.drop_vars("stimulus"), r"Only x has 'stimulus' labels \(x has 96"),
        (X.drop_vars("stimulus"), Y.drop_vars("stimulus")[1:], "96 in x, 95 in other"),
        (X, Y[[0, 1, 1]], "other repeats 'stimulus' labels, such as 1.*ls.to_trials"),
        (X[[0, 1, 1]], None, "ls.to_trials"),
        (X.assign_coords(stimulus=[np.nan, *range(95)]), Y, "missing 'stimulus' labels"),
    ],
)
def test_labels_that_do_not_match_are_an_error(x, y, message):
    with pytest.raises(ValueError, match=message):
        x.sim.cka(y)


def test_an_inner_join_uses_the_shared_labels_and_needs_some():
    result = X[:64].drop_sel(stimulus=3).sim.compare(Y[:64].drop_sel(stimulus=7), join="inner")
    shared = [at for at in range(64) if at not in (3, 7)]
    assert_measures(result, measures(X[shared], Y[shared]))
    with pytest.raises(ValueError, match="0 shared"):
        X[:9].sim.cka(Y[9:], join="inner")


def test_unlabelled_sides_match_by_position():
    assert_measures(X.drop_vars("stimulus").sim.compare(Y.drop_vars("stimulus")), measures(X, Y))


def test_a_shared_extra_dim_is_matched_by_label_too():
    x = xr.concat([X, Y, X * Y], pd.Index([10, 20, 30], name="time"))
    result = x.sim.cka(x.sel(time=[30, 10]).chunk(time=1), join="inner")
    xr.testing.assert_allclose(result, xr.DataArray([1.0, 1.0], {"time": [10, 30]}))
    with pytest.raises(ValueError, match="'time' labels differ"):
        x.sim.cka(x.sel(time=[30, 10]))


def test_labels_under_another_name_are_not_overruled_by_position():
    x = X.drop_vars("stimulus").assign_coords(image=("stimulus", np.arange(96)))
    with pytest.raises(ValueError, match=r"set_index\(stimulus='image'\)"):
        x.sim.cka(x[ORDER])


def test_big_endian_labels():
    x = X.assign_coords(stimulus=np.arange(96, dtype=">i4"), area=("neuron", np.zeros(20, ">i4")))
    np.testing.assert_allclose(x.sim.cka(X[ORDER], by="area"), 1)


@pytest.mark.parametrize(("sequences", "remedy"), [("aaab", "tokenizers"), ("aabc", "shared ones")])
def test_texts_with_other_tokens_are_not_simply_to_be_joined(sequences, remedy):
    def tokens(names):
        positions = [names[:at].count(name) for at, name in enumerate(names)]
        x = ls.from_array(np.eye(4, 3), sequence=list(names), position=positions)
        return x.set_index(stimulus=["sequence", "position"])

    with pytest.raises(ValueError, match=remedy):
        tokens("aabb").sim.cka(tokens(sequences))
