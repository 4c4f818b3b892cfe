import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import labeledsim as ls
from tests.plot.reading import legend, notes, ticks

RNG = np.random.default_rng(0)
COUNTS = RNG.negative_binomial(3, 0.4, 80)
SAMPLES = {
    "counts": COUNTS,
    "rates": COUNTS / 0.3,
    "z-scores": (COUNTS - COUNTS.mean()) / COUNTS.std(),
    "underdispersed": RNG.binomial(6, 0.5, 80),
    "large counts": RNG.poisson(RNG.choice([300, 600], 80)),
    "signed": RNG.lognormal(size=80) - 1,
    "tiny": RNG.lognormal(sigma=0.4, size=80) * 1e-12,
    "dropout": np.where(np.arange(80) < 70, RNG.normal(5 * (np.arange(80) % 2), 0.5), np.nan),
}
FAMILIES = {
    "Gaussian": "gaussian",
    "mixture": "mixture",
    "log-normal": "lognormal",
    "Poisson": "poisson",
    "negative binomial": "negative_binomial",
}


def curves(ax):
    named = [line for line in ax.lines if "," in line.get_label()]
    return {FAMILIES[line.get_label().split(",")[0]]: line for line in named}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_curves_give_the_fitted_likelihoods(name):
    x = xr.DataArray(SAMPLES[name], dims="trial")
    result, values = x.noise.fit(n_draws=19), x.dropna("trial").values
    ax, loglik = ls.plot.fit(result, x), result["loglik"].to_series().dropna()
    counted = bool(result["step"].notnull())
    assert list(curves(ax)) == list(loglik.index)
    for family, line in curves(ax).items():
        found = np.log(np.interp(values, *line.get_data())).sum()
        # Densities are read between the points of a curve.
        assert found == pytest.approx(loglik[family], abs=1e-3 if counted else 0.2)
        assert (line.get_linewidth() > 2) == (family == result["best"])

    heights, edges, _ = ax.patches[0].get_data()
    widths = np.diff(edges) / (result["step"].item() if counted else 1)
    assert_allclose(heights * widths * len(values), np.histogram(values, edges)[0])
    assert heights @ widths == pytest.approx(1)


def test_a_best_mixture_shows_its_components():
    x = xr.DataArray(SAMPLES["dropout"], dims="trial")
    ax = ls.plot.fit(x.noise.fit(n_draws=19), x)
    assert "mixture, ΔAIC 0.0 (best)" in legend(ax)
    lower, upper = (line.get_ydata() for line in ax.lines[-2:])
    assert_allclose(lower + upper, curves(ax)["mixture"].get_ydata())
    assert legend(ax)[-1] == "the mixture's components"


def test_a_mixture_with_the_lowest_aic_that_is_not_best_says_why():
    x = xr.DataArray(SAMPLES["dropout"], dims="trial")
    result = x.noise.fit(n_draws=19).assign(best="gaussian", p_mixture=0.25)
    assert "mixture, ΔAIC 0.0 (fails its test, p = 0.25)" in legend(ls.plot.fit(result, x))


@pytest.mark.parametrize("family", ["gaussian", "lognormal", "poisson"])
def test_an_outlier_far_in_a_tail_is_no_mismatch(family):
    x = xr.DataArray(np.append(np.tile([1, 2], 1000), 3000), dims="trial")
    assert list(curves(ls.plot.fit(x.noise.fit(families=family, kind="counts"), x))) == [family]


@pytest.fixture(scope="module")
def x():
    rates = np.random.default_rng(1).permuted(np.tile([2.0, 9, 20, 40], (3, 1)), axis=1)
    values = np.random.default_rng(2).poisson(rates, (30, 3, 4))
    coords = {"neuron": ["c", "a", "b"], "stimulus": list("wxyz")}
    return xr.DataArray(values, coords, ("trial", "neuron", "stimulus"))


def assert_shows(ax, trials):
    heights, edges, _ = ax.patches[0].get_data()
    assert_allclose(heights * np.diff(edges) * trials.size, np.histogram(trials, edges)[0])
    assert edges[0] < trials.min() <= trials.max() < edges[-1]


def test_the_neuron_and_its_stimulus_are_looked_up(x):
    neuron = x.sel(neuron="a")
    preferred = neuron.isel(stimulus=neuron.mean("trial").argmax(...)["stimulus"])
    result = x.noise.fit(n_draws=19).sel(neuron="a")
    for responses in x, x.isel(neuron=[2, 1], stimulus=[3, 1, 2, 0]), neuron, preferred:
        assert_shows(ls.plot.fit(result, responses), preferred)
    assert_shows(ls.plot.fit(x.noise.fit(n_draws=19).sel(neuron=["a"]), x), preferred)

    everywhere = x.noise.fit("all", n_draws=19).sel(neuron="a", stimulus="x")
    assert_shows(ls.plot.fit(everywhere, x), neuron.sel(stimulus="x"))

    renamed = x.rename(stimulus="image")
    grid = x.coarsen(stimulus=2).construct(stimulus=("image", "contrast")).drop_vars("stimulus")
    stacked = grid.stack(stimulus=["image", "contrast"])
    for responses, dim in (renamed, "image"), (grid, ("image", "contrast")), (stacked, "stimulus"):
        result = responses.noise.fit(n_draws=19, dim=dim).sel(neuron="a")
        assert_shows(ls.plot.fit(result, responses), preferred)


def test_residuals_of_coupling(x):
    residual = x.noise.coupling()["residual"]
    ax = ls.plot.fit(residual.noise.fit(n_draws=19).sel(neuron="a"), residual)
    assert legend(ax)[0] == "15 trials"


def test_transformed_counts_are_drawn_as_counts():
    counts = xr.DataArray(np.random.default_rng(0).poisson(4, 100), dims="trial")
    plain, root = (ls.plot.fit(x.noise.fit(n_draws=19), x) for x in (counts, np.sqrt(counts)))
    assert legend(root) == legend(plain)
    assert root.get_xlabel() == "response, with sqrt undone"


def test_a_fit_with_the_fractions_of_groups_is_drawn_like_any_other(x):
    x = x.assign_coords(area=("neuron", np.arange(x.sizes["neuron"]) % 2))
    plain, grouped = (x.noise.fit(n_draws=19, by=by) for by in (None, "area"))
    for draw in ls.plot.best_family, lambda fits: ls.plot.fit(fits.sel(neuron="a"), x):
        assert legend(draw(grouped)) == legend(draw(plain))


def test_other_responses_are_refused(x):
    result = x.noise.fit(n_draws=19).sel(neuron="a")
    for wrong in x.sel(neuron="b"), x * 2, x.isel(trial=slice(20)):
        with pytest.raises(ValueError, match="not the responses that were fitted"):
            ls.plot.fit(result, wrong)
    with pytest.raises(ValueError, match="x has no neuron a"):
        ls.plot.fit(result, x.sel(neuron=["b", "c"]))
    with pytest.raises(ValueError, match=r"x\.isel\(neuron=0\)"):
        ls.plot.fit(result.drop_vars("neuron"), x)
    with pytest.raises(ValueError, match="'trial' dim"):
        ls.plot.fit(result, x.mean("trial"))


def test_a_neuron_with_no_trials():
    x = xr.DataArray(np.full(8, np.nan), dims="trial").chunk()
    assert notes(ls.plot.fit(x.noise.fit(), x)) == ["NaN: no trials"]


def shares(ax):
    return {
        FAMILIES.get(family, family): [round(bar.get_width(), 3) for bar in bars]
        for family, bars in zip(legend(ax), ax.containers, strict=True)
    }


def test_shares_by_area_count_failures_and_not_padding():
    result = xr.Dataset(
        {
            "best": ("neuron", ["poisson", "mixture", "none", "poisson", "none", "mixture"]),
            "best_aic": ("neuron", ["mixture"] * 6),
            "n_trials": ("neuron", [9, 9, 9, 9, 0, 9]),
        },
        {"area": ("neuron", np.array(["V4", "IT", "V4", "V4", "IT", None]))},
    )
    ax = ls.plot.best_family(result)
    assert ticks(ax.yaxis) == ["V4 (3)", "IT (1)", "nan (1)"]
    assert shares(ax) == {"mixture": [0, 1, 1], "poisson": [0.667, 0, 0], "no fit": [0.333, 0, 0]}
    assert_allclose([bar.get_x() + bar.get_width() for bar in ax.containers[-1]], 1)
    assert len({bars[0].get_hatch() for bars in ax.containers}) == 3
    assert shares(ls.plot.best_family(result, None, "best_aic")) == {"mixture": [1]}
    with pytest.raises(ValueError, match=r"'area'.*by=None"):
        ls.plot.best_family(result, "region")


def test_shares_by_a_dim_pool_the_other_dims(x):
    result = x.noise.fit("all", n_draws=19)
    ax = ls.plot.best_family(result, "neuron")
    assert ticks(ax.yaxis) == ["c (4)", "a (4)", "b (4)"]
    for family, found in shares(ax).items():
        assert_array_equal(found, (result["best"] == family).mean("stimulus"))
