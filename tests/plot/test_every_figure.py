"""What all figures promise."""

import re
import sys
from functools import cache
from io import BytesIO

import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from tests.harness import Reads
from tests.plot.reading import AWKWARD, drawn, texts

X = ls.from_array(
    np.random.default_rng(0).poisson(
        np.random.default_rng(1).gamma(2, 2, (12, 1, 32)), (12, 8, 32)
    ),
    dims=("stimulus", "trial", "neuron"),
    stimulus=np.arange(12),
    neuron=np.arange(32),
    clip=("stimulus", np.arange(12) // 4),
    area=np.repeat(AWKWARD, 8),
)
MODEL = ls.from_array(np.random.default_rng(2).random((12, 9)), stimulus=np.arange(12))
FIRST = {"area": AWKWARD[0]}

# How each figure's result is made, and what must be selected from it.
FIGURES = {
    "heatmap": (lambda x: x.sim.compare(by="area"), {}),
    "overlap": (lambda x: x.sim.overlap(MODEL, by="area", null="permute", n_draws=19), FIRST),
    "spectrum": (lambda x: x.sim.overlap(MODEL, by="area"), {}),
    "resolvable": (lambda x: x.sim.resolvable(by="area"), {}),
    "power_law": (lambda x: x.sim.power_law(by="area"), {}),
    "predictivity": (lambda x: x.sim.predictivity(MODEL, by="area"), FIRST),
    "cka_curve": (lambda x: x.sim.cka_curve(MODEL, n_neurons=[4, 8], n_draws=3, by="area"), FIRST),
    "contrast": (lambda x: x.sim.contrast(MODEL, by="area", correct="stimuli"), {}),
    "null_test": (lambda x: x.sim.null_test(MODEL, by="area", n_draws=19), FIRST),
    "fit": (lambda x: x.noise.fit(n_draws=19), {"neuron": 0}),
    "best_family": (lambda x: x.noise.fit(n_draws=19), {}),
    "subspaces": (lambda x: x.noise.subspaces(by="area", n_draws=9), FIRST),
}
each_figure = pytest.mark.parametrize("name", FIGURES)


@cache
def whole_result(name):
    # Through Dask, which does not warn of the areas that have too little signal.
    return FIGURES[name][0](X.chunk()).compute()


def result_of(name, x=None):
    analyse, selection = FIGURES[name]
    return (whole_result(name) if x is None else analyse(x)).sel(selection)


def draw(name, result, x=X, **options):
    return getattr(ls.plot, name)(result, *[x] * (name == "fit"), **options)


def test_all_figures_are_covered():
    assert set(FIGURES) == set(ls.plot.__all__)


@each_figure
def test_it_draws_on_the_given_axes_without_pyplot(name, pyplot, bare):
    ax, result = bare(), result_of(name)
    before = result.copy(deep=True)
    assert draw(name, result, ax=ax) is ax
    assert ax.has_data()
    assert not pyplot.get_fignums()
    xr.testing.assert_identical(result, before)


@each_figure
def test_lazy_results_are_computed_once(name, bare):
    reads = Reads()
    x = reads.of(X, {"neuron": 16})
    found = drawn(draw(name, result_of(name, x), x, ax=bare()))
    assert reads.most == 1
    np.testing.assert_allclose(found, drawn(draw(name, result_of(name), ax=bare())), atol=1e-4)


@each_figure
def test_stored_results_look_the_same(name, tmp_path, bare):
    expected = draw(name, result_of(name), ax=bare())
    for path in tmp_path / "result.zarr", tmp_path / "result.nc":
        ls.save(whole_result(name), path)
        found = draw(name, ls.open(path).sel(FIGURES[name][1]), ax=bare())
        np.testing.assert_array_equal(drawn(found), drawn(expected))
        assert texts(found) == texts(expected)


@each_figure
def test_labels_are_drawn_as_typed(name, pyplot):
    ax, picture = draw(name, result_of(name)), BytesIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture, format="svg")
    pyplot.close(ax.figure)
    for label in AWKWARD[: 1 if FIGURES[name][1] else None]:
        # The renderer writes a comment for mathematics, and plain text in a <text> element.
        assert any(
            label in line and "</text>" in line for line in picture.getvalue().decode().splitlines()
        )


@each_figure
def test_no_text_is_the_name_of_a_variable(name, bare):
    ax = draw(name, result_of(name), ax=bare())
    written = " ".join([*texts(ax), *(each.get_ylabel() for each in ax.figure.axes)])
    assert not re.search("[a-z]_[a-z]", written)


@pytest.mark.parametrize("name", [name for name in FIGURES if FIGURES[name][1]])
def test_several_results_get_the_call_that_selects_one(name, pyplot):
    analyse, selection = FIGURES[name]
    reads = Reads()
    with pytest.raises(ValueError, match="Select one") as error:
        draw(name, analyse(reads.of(X, {})))
    ((dim, label),) = selection.items()
    assert f"result.sel({dim}={label!r})" in str(error.value)
    assert reads.most == 0
    assert not pyplot.get_fignums()


@each_figure
def test_undefined_results_say_nan(name):
    constant = X.where(X["area"] != AWKWARD[0], 3).chunk()
    written = " ".join(texts(draw(name, result_of(name, constant), constant)))
    assert ("no fit" if name == "best_family" else "NaN") in written


@pytest.mark.parametrize("name", sorted(set(FIGURES) - {"heatmap"}))
def test_another_result_is_refused(name):
    with pytest.raises(ValueError, match=r"takes the result of (sim|noise)\."):
        draw(name, X.sim.compare())
    with pytest.raises(TypeError, match="got a DataArray"):
        draw(name, X)


def test_a_later_label_may_be_mathematics():
    assert draw("heatmap", result_of("heatmap")).set_xlabel(r"$\tau$").get_parse_math()


def test_without_matplotlib_the_error_says_how_to_install_it(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
            draw("heatmap", result_of("heatmap"))
