"""``device="cuda"`` against pytorch-cka and the CPU, from host memory and with copies counted."""

from functools import partial

from tests.benchmarks.harness import Case, Contender, main
from tests.benchmarks.similarity import ours, pair
from tests.benchmarks.sketch import PROBES, sketch


def pytorch_cka(shape, folder):
    import torch
    from cka import cka_from_features

    x, y = map(torch.from_numpy, pair(shape))
    return lambda: cka_from_features(x.cuda(), y.cuda()).cpu().numpy()


def two_of(n_stimuli, n_neurons):
    shape = n_stimuli, n_neurons, n_neurons
    contenders = [
        Contender("labeledsim", partial(ours, shape, device="cuda")),
        Contender("pytorch-cka", partial(pytorch_cka, shape), peer=True),
        Contender("itself without the GPU", partial(ours, shape)),
    ]
    # pytorch-cka corrects for the number of stimuli.
    return Case(f"Two of {n_stimuli:,} × {n_neurons:,}", contenders, tolerance=0.02)


_SQUARE = (20_000,) * 3
CASES = {
    "large": two_of(10_000, 100_000),
    "wide": two_of(2000, 200_000),
    "tall": two_of(30_000, 2048),
    "small": two_of(2000, 20_000),
    "sketch": Case(
        f"Two of 20,000 × 20,000, {PROBES} probes",
        [
            Contender("labeledsim", partial(sketch, _SQUARE, device="cuda")),
            Contender("itself without the GPU", partial(sketch, _SQUARE)),
        ],
    ),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
