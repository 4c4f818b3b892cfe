"""The product on PyTorch's CPU, which runs the code that a GPU does."""

import pickle
from unittest.mock import DEFAULT, patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labeledsim.kernels.products import devices
from labeledsim.kernels.products.product import Mean, Scatter, on_device, product

torch = pytest.importorskip("torch")

LAYOUTS = {
    "plain": lambda a: a,
    "columns": lambda a: a.mT.copy().mT,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
}


def cramped(allowance, slab=40, strip=3):
    """Make small data meet what only large data would."""
    small = type("Device", (devices.Device,), {"allowance": lambda self: allowance})
    device = small("cpu", False, torch.cpu, None)
    return patch.multiple(devices, SLAB_VALUES=slab, _STRIP_ROWS=strip, find=lambda name: device)


@st.composite
def operands(draw, batch, length):
    shape = (*(draw(st.sampled_from([1, size])) for size in batch), draw(st.integers(0, 9)), length)
    values = np.random.default_rng(shape).normal(size=shape).astype(draw(st.sampled_from("fd")))
    values = LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](values)
    values.flags.writeable = False
    return values


@settings(max_examples=100)
@given(data=st.data(), allowance=st.sampled_from([0, 7, 30, 1e6]), symmetric=st.booleans())
def test_any_operands_multiply_in_any_room(data, allowance, symmetric):
    form = operands(data.draw(st.sampled_from([(), (2,), (2, 3)])), data.draw(st.integers(0, 11)))
    a = data.draw(form)
    b = a[...] if symmetric else data.draw(form)
    with cramped(allowance), patch.object(torch, "zeros", wraps=torch.zeros) as zeros:
        found = on_device("cpu", product, a, b)
    np.testing.assert_allclose(found, a.astype(float) @ b.astype(float).mT, 1e-13, 1e-13)
    assert all(np.prod(call.args[0]) <= max(1, allowance) for call in zeros.call_args_list)
    assert not symmetric or np.array_equal(found, found.mT)


@pytest.mark.parametrize("allowance", [1e6, 1000])
def test_a_symmetric_product_takes_half_the_work(allowance):
    def counted(left, right):
        work[-1] += left.numel() * right.shape[-1]
        return torch.matmul(left, right)

    a, work = np.random.default_rng(0).normal(size=(1, 64, 20)), []
    for b in (a[::-1], a.copy()):
        work.append(0)
        with cramped(allowance), patch.object(torch.Tensor, "__matmul__", counted):
            on_device("cpu", product, a, b)
    assert work[1] == 64 * 64 * 20
    assert work[0] < 0.55 * work[1]


def test_each_slab_sets_out_before_the_last_is_awaited():
    events, a = [], np.ones((4, 30))
    with cramped(1e6):
        device = type(devices.find("cpu"))
        device.wait = lambda self: events.append("wait")
        device.upload = lambda self, values: events.append("copy") or torch.tensor(values)
        with patch.object(devices, "_accumulate", lambda *_: events.append("multiply")):
            on_device("cpu", product, a, a)
    assert events[:9] == ["copy", "wait", "multiply"] * 3


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_global_settings_neither_lower_the_precision_nor_change(precision):
    a, before = (
        np.random.default_rng(0).random((64, 512), "f4"),
        torch.get_float32_matmul_precision(),
    )
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast("cpu"), torch.inference_mode(), torch.device("meta"):
            found = on_device("cpu", product, a, a)
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision(before)
    np.testing.assert_allclose(found, a.astype(float) @ a.astype(float).T, 1e-13)


@pytest.mark.parametrize("travel", ["none", "pickled", "no room"])
def test_sums_stay_on_the_device_where_they_can(travel):
    a, parts = np.random.default_rng(0).normal(size=(1, 5, 12)), []
    for block in np.split(a, [3], axis=-1):
        mean = Mean(block.mean(axis=-1), np.array([block.shape[-1]]))
        centred = block - mean.value[..., None]
        parts.append(on_device("cpu", Scatter.of, centred, centred, (mean, mean)))
    if travel == "pickled":
        parts[0] = pickle.loads(pickle.dumps(parts[0]))
    with patch.object(devices.Device, "allowance", return_value=1 if travel == "no room" else 25):
        total = parts[0] + parts[1]
    assert isinstance(total.held, devices.Resident) == (travel == "none")
    np.testing.assert_allclose(total.matrix[0], np.cov(a[0]) * 11)
    # A task may be run again, so adding must leave its operands as they were.
    np.testing.assert_allclose((parts[0] + parts[1]).matrix, total.matrix)


def test_a_gpu_is_shared_out_from_what_is_free_or_cached():
    with patch.multiple(
        torch.cuda,
        autospec=True,
        **dict.fromkeys(["mem_get_info", "memory_reserved", "memory_allocated"], DEFAULT),
    ) as cuda:
        cuda["mem_get_info"].return_value = 6000, 20_000
        cuda["memory_reserved"].return_value, cuda["memory_allocated"].return_value = 5600, 2000
        assert devices.Device("cuda:1", True, torch.cuda, None).allowance() == 100
