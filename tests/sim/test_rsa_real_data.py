"""RSA of two real data sets against the values of rsatoolbox that rsa_reference.py wrote."""

import json

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import squareform

import labeledsim as ls
from tests.benchmarks.rsa_reference import METHODS, METRICS, VALUES, fingers, images

REFERENCE = json.loads(VALUES.read_text())


@pytest.fixture(scope="module")
def hands(data):
    subjects, models = fingers(data)
    rows = [
        ls.from_array(y, finger=("stimulus", finger), run=("stimulus", run), subject=number)
        for number, (y, finger, run) in enumerate(subjects)
    ]
    trials = [ls.to_trials(each, by="finger", trial="run") for each in rows]
    x = xr.concat(trials, "neuron", join="outer", coords=["subject"], compat="override")
    return x, ls.from_rdm(models, stimulus=[1, 2, 3, 4, 5])


@pytest.fixture(scope="module")
def objects(data):
    brains, models = images(data)
    return ls.from_rdm(brains, ("subject", "session")).mean("session"), ls.from_rdm(models)


def assert_agrees(x, models, reference, **options):
    values = np.array(reference["values"])
    plain = x.sim.rsa(models, by="subject", **options).transpose("model", "subject")
    np.testing.assert_allclose(plain, values, rtol=0, atol=1e-8)
    result = x.sim.contrast(models, measure="rsa", subject="subject", **options)
    np.testing.assert_allclose(result["subject_value"], values, rtol=0, atol=1e-8)
    assert list(np.argsort(result["value"].values)) == list(np.argsort(values.mean(axis=1)))
    ceilings = [result["ceiling_low"], result["ceiling_high"]]
    np.testing.assert_allclose(ceilings, reference["ceilings"], rtol=0, atol=1e-8)


@pytest.mark.parametrize("metric", METRICS)
def test_distances_between_fingers(hands, metric):
    found = [squareform(each) for each in hands[0].sim.rdm(metric, by="subject").values]
    np.testing.assert_allclose(found, REFERENCE[metric]["rdms"], rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", METRICS)
def test_models_of_fingers(hands, metric, method):
    assert_agrees(*hands, REFERENCE[metric][method], metric=metric, method=method)


@pytest.mark.parametrize("method", METHODS)
def test_models_of_92_images(objects, method):
    assert_agrees(*objects, REFERENCE["images"][method], method=method)
