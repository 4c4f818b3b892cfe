"""Contrasts of RSA, against jackknives and ceilings that are computed the slow way."""

from typing import get_args

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.spatial.distance import pdist, squareform

import labeledsim as ls
from labeledsim.cli import main
from labeledsim.kernels.matrices.dissimilarities import BY_RANK, Method, compare, prepare
from tests.oracles import compare_rdms

RNG = np.random.default_rng(0)
LATENTS = RNG.normal(size=(48, 3))
LABELS = {"stimulus": np.arange(48), "clip": ("stimulus", RNG.integers(20, size=48))}
X = ls.from_array(
    LATENTS @ RNG.normal(size=(3, 80)) + RNG.normal(size=(48, 80)),
    subject=np.repeat(list("pqrs"), 20),
    area=["V4", "IT"] * 40,
    **LABELS,
)
MODELS = ls.from_rdm(
    {"good": pdist(LATENTS), "tied": pdist(LATENTS[:, :1] > 0), "none": RNG.random(24 * 47)},
    **LABELS,
)
RSA = {"measure": "rsa", "subject": "subject"}


def assert_same(found, expected):
    found = found.compute().transpose(*expected.dims)
    xr.testing.assert_equal(found["status"], expected["status"])
    xr.testing.assert_allclose(found.drop_vars("status"), expected.drop_vars("status"), 1e-7)


@pytest.mark.parametrize("block", [None, "clip"])
@pytest.mark.parametrize("method", get_args(Method))
def test_errors_are_those_of_leaving_out_stimuli(method, block):
    def without(rows):
        models = np.array([squareform(each[rows][:, rows]) for each in MODELS.values])
        ours = pdist(X.values[rows], "sqeuclidean")
        return compare(prepare(ours, method), prepare(models, method), method)

    units = X[block or "stimulus"].values
    values = np.array([without(units != unit) for unit in np.unique(units)])
    differences = values[:, :, None] - values[:, None]
    result = X.sim.contrast(MODELS, measure="rsa", method=method, block=block)
    np.testing.assert_allclose(result["value"], without(slice(None)))
    # For ranks it is of first order, and a clip has up to a quarter of the pairs.
    tolerance = 1e-9 if method not in BY_RANK else 0.1 if block else 0.03
    for name, each in (("stderr", values), ("difference_stderr", differences)):
        expected = np.sqrt(len(values) - 1) * each.std(axis=0)
        np.testing.assert_allclose(result[name], expected, tolerance)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_interval_reaches_further_away_from_the_bound(sign):
    result = X.sim.contrast(sign * MODELS, correct=False, **RSA).sel(model="good")
    r, margin = result["value"].item(), stats.t.ppf(0.975, 3) * result["stderr"].item()
    far = np.tanh(np.arctanh(r) - sign * margin / (1 - r**2))
    assert abs(far - r) > 1.05 * margin
    np.testing.assert_allclose([result["low"], result["high"]], sorted([far, r + sign * margin]))


@pytest.mark.parametrize("method", get_args(Method))
def test_a_perfect_model_has_no_error(method):
    result = MODELS[0].drop_vars("model").sim.contrast(MODELS, measure="rsa", method=method)
    np.testing.assert_allclose([result["low"][0], result["high"][0]], 1, atol=1e-9)


def test_with_fixed_stimuli_it_is_a_t_test_over_subjects():
    result = X.sim.contrast(MODELS, correct=False, **RSA)
    each = X.sim.rsa(MODELS, by="subject").values
    np.testing.assert_allclose(result["stderr"], stats.sem(each))
    assert result["p_uncorrected"][0, 1] == pytest.approx(stats.ttest_rel(*each.T[:2]).pvalue)
    assert (X.sim.contrast(MODELS, **RSA)["stderr"] > result["stderr"]).all()


def test_subjects_who_are_all_alike_leave_the_errors_of_one():
    alone = (X**3).sim.contrast(MODELS, measure="rsa")
    copies = (X**3).sim.rdm().expand_dims(subject=3).sim.contrast(MODELS, **RSA)
    for name in ("stderr", "low", "high", "p_value"):
        np.testing.assert_allclose(copies[name], alone[name])


@pytest.mark.parametrize("method", ["pearson", "cosine", "rho_a"])
def test_ceilings_compare_each_subject_with_a_pool(method):
    rdms = np.array([pdist(each, "sqeuclidean") for _, each in X.groupby("subject")])
    scaled = {
        "pearson": stats.zscore(rdms, axis=1),
        "cosine": rdms / np.linalg.norm(rdms, axis=1, keepdims=True),
        "rho_a": stats.rankdata(rdms, axis=1),
    }[method]

    def agreement(a, b):
        if method == "rho_a":
            return 12 * np.cov(stats.rankdata([a, b], axis=1), ddof=0)[0, 1] / (len(a) ** 2 - 1)
        return np.corrcoef(a, b)[0, 1] if method == "pearson" else a @ b / np.sqrt(a @ a * (b @ b))

    result = X.sim.contrast(MODELS, method=method, **RSA)
    for name, own in (("ceiling_low", 1), ("ceiling_high", 0)):
        expected = np.mean([agreement(each, scaled.sum(axis=0) - own * each) for each in scaled])
        assert result[name].item() == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_subjects_may_be_a_stack_of_dissimilarities(metric):
    options = {"by": "area", "across": "model", "method": "spearman", **RSA}
    expected = X.sim.contrast(MODELS, metric=metric, **options)
    stack = X.sim.rdm(metric, by=("subject", "area"))
    assert_same(stack.sim.contrast(MODELS, **options), expected)
    assert_same(stack.chunk().sim.contrast(MODELS, **options | {"by": None}), expected)
    one = stack.sel(area="IT").rename(subject="rdm_number").drop_vars("rdm_number")
    one = one.assign_coords(subject=("rdm_number", list("pqrs")))
    assert_same(one.sim.contrast(MODELS, method="spearman", **RSA), expected.sel(area="IT"))


def test_a_stack_has_a_contrast_of_cka():
    options = {"subject": "subject", "across": "model"}
    found = X.sim.rdm(by="subject").sim.contrast(MODELS, **options)
    assert_same(found, X.sim.contrast(MODELS, correct="stimuli", **options))


def test_order_chunks_and_a_shared_dim_change_nothing():
    expected = X.sim.contrast(MODELS, block="clip", **RSA)
    shuffled = X.isel(stimulus=RNG.permutation(48)).T.chunk(17)
    assert_same(shuffled.sim.contrast(MODELS, block="clip", **RSA), expected)
    x, models = (xr.concat([each**2, each], "time") for each in (X, MODELS))
    found = x.sim.contrast(models, block="clip", across="model", **RSA)
    assert_same(found.isel(time=1), expected)


def test_subjects_may_have_seen_different_stimuli():
    gappy = X.where((X["subject"] != "q") | (X["stimulus"] >= 8))
    shared = X[8:].sim.contrast(MODELS, join="inner", **RSA)
    assert_same(gappy.sim.contrast(MODELS, missing="drop_stimuli", **RSA), shared)
    found = gappy.sim.contrast(MODELS, missing="per_group", **RSA)
    expected = X.sim.rsa(MODELS, by="subject").where(lambda r: r["subject"] != "q")
    np.testing.assert_allclose(found["subject_value"].T, expected.fillna(shared["subject_value"]))
    assert found["ceiling_low"].item() == pytest.approx(shared["ceiling_low"].item())
    stack = gappy.sim.rdm(by="subject", missing="per_group")
    assert_same(stack.sim.contrast(MODELS, missing="per_group", **RSA), found)


def test_subjects_with_no_stimuli_in_common_have_values_but_no_ceilings():
    apart = X.where((X["subject"] < "r") == (X["stimulus"] < 24))
    found = apart.sim.contrast(MODELS, missing="per_group", **RSA)
    expected = apart.sim.rsa(MODELS, by="subject", missing="per_group").mean("subject")
    np.testing.assert_allclose(found["value"], expected)
    assert np.isnan([found["ceiling_low"], found["ceiling_high"]]).all()


def test_what_has_no_value_is_left_out_with_the_reason():
    with pytest.warns(RuntimeWarning, match="a subject is left out: x has no variance"):
        found = X.where(X["subject"] != "s", 1).sim.contrast(MODELS, **RSA)
    expected = X[:, :60].sim.contrast(MODELS, **RSA)
    for name in ("value", "stderr", "ceiling_low", "ceiling_high"):
        np.testing.assert_allclose(found[name], expected[name])


@pytest.mark.parametrize("method", ["pearson", "whitened_cosine"])
def test_a_model_that_rests_on_one_stimulus_rules_nothing_out(method):
    lone = pdist(np.arange(8)[:, None] == 0)
    models = ls.from_rdm({"lone": lone, "good": pdist(LATENTS[:8])}, stimulus=np.arange(8))
    found = X[:8].sim.contrast(models, measure="rsa", method=method)
    expected = compare_rdms(pdist(X[:8], "sqeuclidean"), lone, method)
    assert found["value"][0] == pytest.approx(expected)
    assert list(np.isinf(found["stderr"])) == [True, False]


def test_without_an_other_no_group_competes_with_itself():
    found = X.sim.contrast(by="area", **RSA)
    np.testing.assert_array_equal(found["best"], [[False, True], [True, False]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correct": "neurons"}, "no corrections"),
        ({"correct": False}, "with subject="),
        ({"sampled": "both"}, "another measure"),
        ({"method": "kendall"}, "method must be"),
        ({"measure": "cka", "method": "rho_a"}, "measure='rsa'"),
        ({"measure": "ensd"}, "only rsa"),
        ({"correct": False, "subject": "subject", "block": "clip"}, "block= is used only"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        X.sim.contrast(MODELS, **{"measure": "rsa"} | options)


def test_sessions_of_one_subject_are_not_taken_for_subjects():
    stack = X.sim.rdm(by="subject").rename(subject="session")
    with pytest.raises(ValueError, match="Average them first"):
        stack.assign_coords(subject=("session", list("aabb"))).sim.contrast(MODELS, **RSA)


def test_the_command_line_and_the_plot_take_it(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("brains.nc", "models.zarr", "result.nc")]
    ls.save(X.sim.rdm(by="subject"), paths[0])
    ls.save(MODELS, paths[1])
    flags = "--measure rsa --method rho_a --subject subject --correct none --out"
    main(["contrast", *paths[:2], *flags.split(), paths[2]])
    assert capsys.readouterr().out.startswith("rsa by model")
    found = ls.open(paths[2])
    np.testing.assert_allclose(
        found["low"], X.sim.contrast(MODELS, method="rho_a", correct=False, **RSA)["low"]
    )
    assert ls.plot.contrast(found).get_ylabel() == "RDM similarity (rho-a)"
