"""``device=`` changes who multiplies, and nothing else."""

from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr

import labeledsim as ls
from labeledsim.kernels.products import devices
from tests import oracles
from tests.harness import ROUTES, forced

torch = pytest.importorskip("torch")
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the GPU to be absent")


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    """A device, which the test must use."""
    with patch.object(devices, "_accumulate", wraps=devices._accumulate) as multiplied:
        yield request.param
    assert multiplied.called


def with_trials(x):
    return x + xr.DataArray(
        np.random.default_rng(0).normal(size=(4, *x.shape)), dims=("trial", *x.dims)
    )


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("center", ["stimulus", "neuron", None])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-10)])
def test_every_route_gives_the_definition(device, route, center, dtype, tolerance):
    x = oracles.population(30, 12, dtype=dtype, area=np.arange(12) % 2) + 1000
    y = oracles.population(30, 80, dtype=dtype)[::-1, ::2]
    y.values.flags.writeable = False
    with forced(route, tiles=1 if (route, center) == ("neuron tiles", "neuron") else 2):
        result = x.chunk(7).sim.compare(y, by="area", center=center, device=device).compute()
    expected = oracles.measures(x[:, 1::2], y[::-1], center)
    oracles.assert_measures(result.sel(area=1), expected, tolerance)


_ONE = {"participation_ratio": {}, "gram": {}, "spectrum": {}, "resolvable": {}, "rdm": {}}
_ONE["power_law"] = {}
_PAIR = {
    **{name: {} for name in ("ensd", "distance", "cka_denoised", "overlap", "procrustes", "rrr")},
    "cka": {"kernel": "rbf"},
    "compare": {"correct": True},
    "contrast": {"by": "neuron", "correct": "stimuli"},
    "compare_matched": {"n_neurons": 5, "n_draws": 2},
    "cka_curve": {"n_neurons": [5], "n_draws": 2},
    "null_test": {"n_draws": 20},
    "cca": {},
    "predictivity": {},
    "rsa": {"metric": "crossvalidated"},
}


def test_every_method_is_listed():
    assert {*_ONE, *_PAIR, "plan", "Plan"} == set(ls.sim.__all__)


@pytest.mark.parametrize("name", _ONE | _PAIR)
def test_every_method_gives_what_numpy_does(device, name):
    arrays = with_trials(oracles.population(40, 12)), oracles.population(40, 9)
    method, arrays, options = (
        getattr(ls.sim, name),
        arrays[: 1 + (name in _PAIR)],
        _PAIR.get(name, {}),
    )
    found, expected = method(*arrays, **options, device=device), method(*arrays, **options)
    xr.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("center", ["stimulus", "neuron"])
@pytest.mark.parametrize("basis", ["stimulus", "neuron"])
def test_a_sketch_gives_what_numpy_does(device, basis, center):
    x, y = (oracles.population(400, width, dtype="f4").chunk(neuron=150) for width in (500, 600))
    with forced(basis):
        found, expected = (
            x.sim.compare(y, probes=32, center=center, device=each) for each in (device, None)
        )
    assert found.attrs["method"] == "sketch"
    xr.testing.assert_allclose(found.compute(), expected.compute(), rtol=1e-4)


@pytest.mark.parametrize(("route", "n_matrices"), [("stimulus", 0), ("neuron", 3)])
def test_no_partial_sum_or_gram_matrix_is_copied_back(device, route, n_matrices):
    x, y = oracles.population(40, 50), oracles.population(40, 60)
    with (
        forced(route, blocks=10),
        patch.object(
            devices.Resident, "fetch", autospec=True, side_effect=devices.Resident.fetch
        ) as fetch,
    ):
        x.sim.cka(y, device=device)
    assert len({call.args[0] for call in fetch.call_args_list}) == n_matrices


@pytest.mark.parametrize("route", ["stimulus", "stimulus tiles"])
@pytest.mark.parametrize("alone", [True, False])
def test_gram_matrices_of_groups_and_times_are_reduced_in_strips(device, route, alone):
    x, y = (oracles.population(31, n, area=np.arange(n) % (n // 10)) for n in (20, 30))
    x, y = (xr.concat([each, each**2], "time") for each in (x, y))
    arrays, options = [x, y][: 2 - alone], {"by": "area", "by_other": "area", "center": None}
    with forced(route), patch.object(devices, "SLAB_VALUES", 1000):
        found, expected = (ls.sim.compare(*arrays, **options, device=at) for at in (device, None))
    # The distance follows from CKA, and takes the square root of its rounding at 1.
    xr.testing.assert_allclose(found.drop_vars("distance"), expected.drop_vars("distance"), 1e-10)


def test_a_torch_device_is_accepted_and_later_calls_use_numpy(device):
    x = oracles.population()
    assert x.sim.cka(device=torch.device(device)).item() == pytest.approx(1)
    with patch.object(devices, "multiply", side_effect=AssertionError):
        x.sim.cka()


def test_workers_multiply_and_exchange_their_sums(client):
    x, y = oracles.population(30, 40), oracles.population(30, 50)
    with forced("stimulus", blocks=6):
        lazy = x.chunk(neuron=7).sim.compare(y.chunk(neuron=9), device="cpu")
    oracles.assert_measures(lazy.compute(), oracles.measures(x, y))


@without_gpu
def test_it_is_the_workers_that_need_the_gpu(client):
    with (
        patch.multiple(torch.cuda, is_available=lambda: True, device_count=lambda: 1),
        pytest.raises(RuntimeError, match=r"On the worker at .*'cuda:0' is absent"),
    ):
        oracles.population().chunk().sim.cka(device="cuda:0")


@without_gpu
@pytest.mark.parametrize("absent", ["cuda", "cuda:1", torch.device("cuda")])
def test_an_absent_gpu_is_refused_before_computing(absent):
    with pytest.raises(RuntimeError, match=r"is absent: PyTorch .* Leave out device="):
        oracles.population().chunk().sim.cka(device=absent)


def test_gpus_are_found_by_number():
    two = {"is_available": lambda: True, "device_count": lambda: 2, "current_device": lambda: 1}
    with patch.multiple(torch.cuda, **two):
        assert [devices.locate(name) for name in ("cuda", "cuda:0")] == ["cuda:1", "cuda:0"]
        with pytest.raises(RuntimeError, match="the GPUs are 'cuda:0' to 'cuda:1'"):
            oracles.population().sim.cka(device="cuda:2")


@pytest.mark.parametrize("unknown", ["gpu", "mps", "cuda:-1", 0, True, ""])
def test_other_devices_are_refused(unknown):
    with pytest.raises(ValueError, match="device must be 'cuda'"):
        oracles.population().sim.cka(device=unknown)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_on_the_gpu_is_captured_there(tmp_path):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Tanh()).double()
        inputs = torch.randn(9, 6, dtype=torch.float64)
    expected, state = model(inputs).detach().numpy(), torch.cuda.get_rng_state()
    found = ls.capture(model.cuda(), inputs.split(4), tmp_path / "model.zarr", "1")
    np.testing.assert_allclose(found, expected, 1e-6)
    assert torch.equal(torch.cuda.get_rng_state(), state)
