import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from tests import oracles
from tests.oracles import assert_measures, measures, population


@pytest.mark.parametrize("center", ["stimulus", "neuron", None])
@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
@pytest.mark.parametrize("width", [3, 400])
def test_a_saved_gram_stands_in_for_its_data_after_a_join(center, suffix, width, tmp_path):
    x, y = population(200, width)[20:], population(200, 90, layer=np.arange(90) % 2)[-10::-1]
    ls.save(y.chunk(neuron=40).sim.gram(by="layer", center=center), tmp_path / f"gram{suffix}")
    gram = ls.open(tmp_path / f"gram{suffix}")
    assert gram.dims == ("layer", "stimulus", "stimulus_other")
    result = x.sim.compare(gram, center=center, join="inner").compute()
    for layer in (0, 1):
        part = y[:, layer::2]
        np.testing.assert_allclose(gram.sel(layer=layer), oracles.gram(part, center), atol=1e-10)
        assert_measures(result.sel(layer=layer), measures(x[:171], part[::-1][20:], center))


def test_a_gram_may_be_either_side_or_both():
    x, y = population(area=np.arange(20) % 2), population(seed=1)
    for result in (x.sim.gram().sim.compare(y), x.sim.gram().sim.compare(y.sim.gram())):
        assert_measures(result, measures(x, y))
    xr.testing.assert_allclose(x.sim.gram(by="area").sim.cka(), x.sim.cka(by="area"))
    xr.testing.assert_allclose(x.sim.gram().sim.participation_ratio(), x.sim.participation_ratio())


def test_columns_follow_rows_that_were_selected_alone():
    x, y, some = population(), population(seed=1), [9, 3, 40, 7, 22]
    result = x.sel(stimulus=some).sim.compare(y.sim.gram().sel(stimulus=some))
    assert_measures(result, measures(x[some], y[some]))
    with pytest.raises(ValueError, match="lacks columns"):
        x.sim.cka(y.sim.gram().sel(stimulus_other=some))


def test_dropped_stimuli_stay_missing():
    x, y = population(), population(seed=1)
    y[5, 2] = x[0, 0] = np.nan
    gram = y.sim.gram(missing="drop_stimuli")
    assert gram[5].isnull().all()
    with pytest.raises(ValueError, match="other is NaN or infinite at stimulus 5"):
        x.fillna(0).sim.cka(gram)
    rest = [at for at in range(64) if at not in (0, 5)]
    assert_measures(x.sim.compare(gram, missing="drop_stimuli"), measures(x[rest], y[rest]))


def test_what_a_gram_cannot_do_is_an_error():
    x = population(area=np.arange(20) % 2)
    with pytest.raises(ValueError, match="made with center='stimulus'"):
        x.sim.cka(x.sim.gram(), center="neuron")
    with pytest.raises(ValueError, match="cannot be chosen or grouped"):
        x.sim.cka(x.sim.gram(), by_other="area")
    with pytest.raises(ValueError, match="not the record of its centring"):
        x.sim.cka(x.sim.gram().drop_attrs())
    with pytest.raises(MemoryError, match="100000 × 100000"):
        ls.datasets.power_law(100_000, 10)[0].sim.gram(memory="1GB")


def test_a_float32_gram_stays_exact_when_a_join_removes_most_of_its_variance():
    x, y = population(100, 300, dtype="f4"), population(50)
    x[50:] += 1000
    assert_measures(x.sim.gram().sim.compare(y, join="inner"), measures(x[:50], y), 1e-5)


@pytest.mark.parametrize("dim", ["trial", ("stimulus", "trial")])
def test_a_gram_over_other_dims_is_refused(dim):
    x = xr.concat([population(8, seed=seed) for seed in range(3)], "trial")
    with pytest.raises(ValueError, match="is a Gram matrix over"):
        x.sim.gram(dim=dim).sim.cka(x)
