"""Counting spikes against pynapple, and capturing a model against running it."""

from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main

N_UNITS, N_SPIKES, ONSETS, LENGTH = 1000, 20_000_000, 0.6 * np.arange(6000) + 0.05, 0.5
BLOCKS = "encoder.stages.*.layers.*"


def write_spikes(folder):
    rng = np.random.default_rng(0)
    # Halfway between ticks, because pynapple's windows hold their stops and ours do not.
    times = (np.sort(rng.integers(0, 3600 * 30_000, N_SPIKES)) + 0.5) / 30_000
    rates = rng.lognormal(size=N_UNITS)
    units = rng.choice(N_UNITS, N_SPIKES, p=rates / rates.sum()).astype(np.int16)
    np.savez(folder / "flat.npz", times=times, units=units)
    grouped = times[np.argsort(units, kind="stable")]
    np.savez(folder / "grouped.npz", times=grouped, ends=np.bincount(units).cumsum()[:-1])


def trains(folder):
    return np.split(*np.load(folder / "grouped.npz").values())


def digest(counts):
    return counts[::97, ::13]


def counted(folder, *, flat=False):
    import labeledsim as ls

    times, units = np.load(folder / "flat.npz").values() if flat else (trains(folder), None)
    return lambda: digest(ls.from_spikes(times, ONSETS, (0, LENGTH), units=units).values)


def pynapple(folder, *, flat=False):
    import pynapple as nap

    windows, whole = nap.IntervalSet(ONSETS, ONSETS + LENGTH), nap.IntervalSet(0, 3601)
    if flat:
        spikes = nap.Tsd(*np.load(folder / "flat.npz").values(), time_support=whole)
        return lambda: digest(spikes.to_tsgroup().count(ep=windows).values)
    # Building the group is not timed.
    group = nap.TsGroup(dict(enumerate(map(nap.Ts, trains(folder)))), time_support=whole)
    return lambda: digest(group.count(ep=windows).values)


def resnet():
    """ResNet-50 with random weights, which take as long as any, and 32 images."""
    import torch
    from transformers import ResNetConfig, ResNetModel

    torch.manual_seed(0)
    return ResNetModel(ResNetConfig()).eval(), torch.randn(32, 3, 224, 224).split(8)


def captured(folder):
    import labeledsim as ls

    run = partial(ls.capture, *resnet(), folder / "x.zarr", BLOCKS, pool="mean", overwrite=True)
    return lambda: run()[:, -2048::64].values


def bare(folder):
    import torch

    model, batches = resnet()

    @torch.no_grad()
    def run():
        return torch.cat([model(each).pooler_output for each in batches])[:, ::64].numpy()

    return run


def language_model():
    """A GPT-2 of 4 blocks and 256 channels, and 512 texts of 32 to 64 tokens."""
    import torch
    from transformers import GPT2Config, GPT2Model

    torch.manual_seed(0)
    model = GPT2Model(GPT2Config(n_embd=256, n_layer=4, n_head=4)).eval()
    ids = torch.randint(1000, (16, 32, 64))
    masks = (torch.arange(64) < torch.randint(32, 65, (16, 32, 1))).long()
    return model, [{"input_ids": a, "attention_mask": b} for a, b in zip(ids, masks, strict=True)]


def captured_tokens(folder):
    import labeledsim as ls

    call = (*language_model(), folder / "x.zarr", ["h.*", "ln_f"])
    return lambda: ls.capture(*call, pool="tokens", overwrite=True)[:32, -1].values


def bare_tokens(folder):
    import torch

    model, batches = language_model()

    @torch.no_grad()
    def run():
        firsts = [model(**each).last_hidden_state[0, :32, -1].clone() for each in batches]
        return firsts[0].numpy()

    return run


def write_stores(folder, shape=(600, 125_000)):
    import torch

    import labeledsim as ls

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh())
    batches = (torch.randn(50, shape[1]) for _ in range(shape[0] // 50))
    ls.save(ls.capture(model, batches, folder / "captured.zarr", "*").load(), folder / "saved.zarr")


def compared(name, folder):
    import labeledsim as ls

    x = ls.open(folder / f"{name}.zarr")
    assert x.sim.plan(by="layer").passes == 1
    return lambda: x.sim.cka(by="layer").values


def spikes(title, **layout):
    contenders = [
        Contender("labeledsim", partial(counted, **layout)),
        Contender("pynapple", partial(pynapple, **layout), peer=True),
    ]
    return Case(f"20 million spikes into 6,000 windows, {title}", contenders, write_spikes, 0)


CASES = {
    "spikes": spikes("1,000 arrays"),
    "flat": spikes("one array with 1,000 unit ids", flat=True),
    "capture": Case(
        "Capture 16 blocks of ResNet-50, pooled, 32 images",
        [Contender("labeledsim", captured), Contender("the bare forward passes", bare)],
    ),
    "tokens": Case(
        "Capture 25,000 tokens from 5 layers of a small GPT-2",
        [
            Contender("labeledsim", captured_tokens),
            Contender("the bare forward passes", bare_tokens),
        ],
    ),
    "store": Case(
        "CKA by layer from a capture, 600 × 250,000",
        [
            Contender("labeledsim", partial(compared, "captured")),
            Contender("the same written by `ls.save`", partial(compared, "saved")),
        ],
        write_stores,
    ),
}

if __name__ == "__main__":
    main("tests.benchmarks.sources", CASES)
