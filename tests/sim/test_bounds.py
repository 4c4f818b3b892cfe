"""Analyses of whole matrices keep to their memory and their limits, and can be stopped."""

import re
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr

import labeledsim  # noqa: F401

WIDE, NARROW, SQUARE, TALL = (300, 900), (900, 30), (400, 300), (1500, 150)
SMALL, REPEATED = (30, 40), (100, 4, 1500)
FEW_REPEATED, LONG, VERY_TALL = (200, 3, 20), (400, 60), (10_000, 100)


def counts(shape, seed):
    rng = np.random.default_rng(seed)
    rates = np.expand_dims(
        rng.gamma(2, size=(shape[0], 5)) @ rng.random((5, shape[-1])),
        tuple(range(1, len(shape) - 1)),
    )
    dims = ("stimulus", "neuron") if len(shape) == 2 else ("stimulus", "trial", "neuron")
    clips, areas = np.arange(shape[0]) % 20, np.arange(shape[-1]) % 5
    coords = {"clip": ("stimulus", clips), "area": ("neuron", areas)}
    return xr.DataArray(rng.poisson(rates, shape).astype("f4"), coords, dims)


def method(name, x, y):
    if name in ("spectrum", "rdm", "gram", "resolvable", "power_law"):
        return getattr(x.sim, name)
    return lambda **options: getattr(x.sim, name)(y, **options)


def named_memory(call, options):
    with pytest.raises(MemoryError) as refusal:
        call(memory=100, **options)
    return int(re.search(r"memory=(\d+)", str(refusal.value))[1])


def peak(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


LARGE_MATRICES = [
    ("spectrum", WIDE, {"n_components": 300}),
    ("spectrum", TALL, {"n_components": 150}),
    ("spectrum", VERY_TALL, {"n_components": 2, "by": "area"}),
    ("spectrum", VERY_TALL, {"n_components": 20, "neurons": True}),
    ("overlap", WIDE, {"n_components": 300}),
    ("overlap", TALL, {"n_components": 150, "null": "permute", "n_draws": 2}),
    ("overlap", WIDE, {"null": "marginals", "n_draws": 2}),
    ("null_test", WIDE, {"n_draws": 5}),
    ("null_test", TALL, {"n_draws": 5}),
    ("null_test", NARROW, {"n_draws": 50}),
    ("null_test", WIDE, {"null": "marginals", "n_draws": 2}),
    ("null_test", NARROW, {"null": "marginals", "n_draws": 20}),
    ("cca", WIDE, {"n_components": 20}),
    ("cca", SQUARE, {"n_components": 20}),
    ("rrr", TALL, {"n_folds": 2}),
    ("rrr", (1500, 60), {"n_folds": 40}),
    ("rrr", (200, 1500), {"n_folds": 3}),
    ("predictivity", WIDE, {"penalties": [1e-3, 10]}),
    ("predictivity", TALL, {"penalties": [1, 10], "block": "clip"}),
    ("predictivity", REPEATED, {"by": "area", "by_other": "area", "penalties": 1}),
    ("procrustes", WIDE, {}),
    ("procrustes", SQUARE, {}),
    ("gram", NARROW, {}),
    ("rdm", NARROW, {}),
    ("rdm", NARROW, {"metric": "correlation"}),
    ("rdm", FEW_REPEATED, {"metric": "crossvalidated"}),
    ("rsa", NARROW, {"method": "spearman"}),
    ("rsa", NARROW, {"metric": "correlation"}),
    ("rsa", FEW_REPEATED, {"metric": "crossvalidated", "method": "spearman"}),
    ("cka", NARROW, {"kernel": "rbf"}),
    ("compare_matched", WIDE, {"n_neurons": 800}),
    ("compare_matched", NARROW, {"n_neurons": 30, "n_draws": 50}),
    ("cka_curve", WIDE, {"n_neurons": [20, 800], "n_draws": 2}),
    ("cka_curve", NARROW, {"n_neurons": 20, "n_draws": 2}),
    ("cka_curve", REPEATED, {"n_neurons": 1400, "n_stimuli": [90], "n_draws": 2}),
    ("resolvable", WIDE, {}),
    ("resolvable", REPEATED, {"by": "area"}),
    ("resolvable", FEW_REPEATED, {}),
    ("power_law", NARROW, {}),
    ("power_law", REPEATED, {"by": "area"}),
    ("spectrum", WIDE, {"n_components": 300, "neurons": True}),
    ("cca", LONG, {}),
    ("procrustes", LONG, {}),
    ("cka_denoised", (40, 3, 100), {}),
    ("cca", TALL, {}),
    ("procrustes", TALL, {}),
    ("rdm", REPEATED, {"metric": "crossvalidated"}),
    ("cka_denoised", LONG, {}),
    ("cka_denoised", (60, 200), {}),
    ("cka_denoised", (60, 200), {"method": "spectral"}),
    ("resolvable", LONG, {}),
    ("compare", WIDE, {"interval": True}),
    ("compare", (100, 3, 6000), {"interval": True}),
    ("compare", TALL, {"interval": True, "block": "clip"}),
    ("compare", SQUARE, {"interval": True, "block": "clip"}),
    ("contrast", (200, 800), {"by": "area", "by_other": "area"}),
    ("contrast", TALL, {"subject": "area", "by_other": "area"}),
]
MANY_DRAWS = [
    ("overlap", SMALL, {"n_components": 25, "null": "permute", "n_draws": 2000}),
    ("null_test", SMALL, {"n_draws": 10_000}),
    ("null_test", SMALL, {"null": "marginals", "n_draws": 600}),
    ("compare_matched", SMALL, {"n_neurons": 3, "n_draws": 3000}),
    ("cka_curve", SMALL, {"n_neurons": 20, "n_draws": 2000}),
    ("cka_curve", SMALL, {"n_neurons": 50_000, "n_stimuli": [20], "n_draws": 2}),
]


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*(an end of the grid|would pass for signal)")
@pytest.mark.parametrize(("name", "shape", "options"), LARGE_MATRICES + MANY_DRAWS, ids=str)
def test_the_peak_is_within_the_memory_that_a_refusal_names(name, shape, options):
    call = method(name, counts(shape, 0), counts(shape, 1))
    memory = named_memory(call, options)
    # A first call imports and compiles, which is not the analysis's memory.
    call(**options | ({"n_draws": 2} if "n_draws" in options else {}))
    assert peak(lambda: call(memory=memory, **options)) <= memory


def test_a_few_components_of_many_stimuli_ask_for_less_memory_than_all():
    spectrum = counts(VERY_TALL, 0).sim.spectrum
    few, whole = (named_memory(spectrum, {"n_components": count}) for count in (2, 100))
    assert few < whole / 2


@pytest.mark.parametrize(
    ("name", "options", "limit"),
    [
        ("overlap", {"null": "permute", "n_draws": 10**20}, "n_draws .* to 1000000;"),
        ("null_test", {"n_draws": 10**20}, "n_draws .* to 1000000;"),
        ("compare_matched", {"n_neurons": 3, "n_draws": 10**20}, "n_draws .* to 1000000;"),
        ("cka_curve", {"n_neurons": 3, "n_draws": 10**20}, "n_draws .* to 1000000;"),
        ("cka_curve", {"n_neurons": 10**8}, "n_neurons .* to 10000000;"),
        ("cka_curve", {"n_neurons": range(2, 10**18)}, "n_neurons takes at most 1000 sizes"),
        ("cka_curve", {"n_neurons": 3, "n_stimuli": range(10**18)}, "at most 1000 sizes"),
        ("spectrum", {"n_components": 10**20}, "n_components .* to 1000000;"),
        ("overlap", {"n_components": 10**20}, "n_components .* to 1000000;"),
        ("cca", {"n_components": 10**20}, "n_components .* to 1000000;"),
        ("rrr", {"n_folds": 10**20}, "n_folds .* to 100000;"),
    ],
)
def test_what_is_beyond_a_limit_is_refused_with_that_limit(name, options, limit):
    with pytest.raises(ValueError, match=limit):
        method(name, counts(SMALL, 0), counts(SMALL, 1))(**options)


@pytest.mark.parametrize(
    ("module", "count", "name", "options"),
    [
        ("matrices.shuffles.draws", 77, "null_test", {"n_draws": 77}),
        ("matrices.shuffles.draws", 77, "overlap", {"null": "marginals", "n_draws": 77}),
        ("matrices.matched", 77, "compare_matched", {"n_neurons": 3, "n_draws": 77}),
        ("matrices.curve", 77, "cka_curve", {"n_neurons": 3, "n_draws": 77}),
        ("matrices.curve", 77, "cka_curve", {"n_neurons": 99, "n_stimuli": 9, "n_draws": 77}),
        ("matrices.curve", 2000, "cka_curve", {"n_neurons": 99}),
        ("matrices.regression", 7, "rrr", {"n_folds": 7}),
        ("measures.spectral", 1, "resolvable", {}),
        ("measures.spectral", 1, "cka_denoised", {"method": "spectral"}),
    ],
)
def test_a_long_loop_can_be_stopped_between_its_steps(module, count, name, options):
    def stopping(items, length):
        for item in items:
            yield item
            if length == count:
                raise InterruptedError

    call = method(name, counts((60, 20), 0), counts((60, 20), 1))
    with patch(f"labeledsim.kernels.{module}.steps", stopping), pytest.raises(InterruptedError):
        call(**options)
