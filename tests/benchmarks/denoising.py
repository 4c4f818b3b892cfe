"""The cost of the corrections, against our plain measures and the dimensionality package."""

from functools import partial

import numpy as np

from tests.benchmarks.harness import Case, Contender, main
from tests.benchmarks.similarity import ours, ours_from_zarr, pair, responses, write_pair

UNEVEN = 3200, 168, 2048


def denoised(folder, **options):
    import labeledsim as ls

    x, y = map(ls.from_array, pair(UNEVEN))
    return lambda: x.sim.cka_denoised(y, **options)["cka"].values


def denoised_from_zarr(folder):
    import labeledsim as ls

    x, y = (ls.open(folder / f"{name}.zarr") for name in "xy")
    return lambda: x.sim.cka_denoised(y)["cka"].values


def layers(method, folder):
    import labeledsim as ls

    x = ls.from_array(responses(600, 168, 0))
    model = ls.from_layers({at: responses(600, 1024, 1 + at) for at in range(50)})
    name = "value" if method == "contrast" else "unclipped"
    return lambda: getattr(x.sim, method)(model, by_other="layer")[name].values


def study():
    """Return 8 subjects and 6 models, each with 92 stimuli and 200 neurons."""
    both = np.array([responses(92, 200, seed) for seed in range(14)])
    return both[:8], both[8:]


def over_subjects(folder):
    import labeledsim as ls

    subjects, models = study()
    x = ls.from_array(subjects, ("subject", "stimulus", "neuron"))
    models = ls.from_array(models, ("model", "stimulus", "neuron"))
    return lambda: x.sim.contrast(models, subject="subject")["value"].values


def dual_bootstrap(folder):
    from rsatoolbox import data, inference, model, rdm

    subjects, models = (list(map(data.Dataset, each.astype(float))) for each in study())

    def call():
        fixed = [model.ModelFixed(str(at), rdm.calc_rdm(x)) for at, x in enumerate(models)]
        found = inference.eval_dual_bootstrap(fixed, rdm.calc_rdm(subjects), method="corr", N=1000)
        return found.get_means()

    return call


def eigendecomposition(folder):
    x = responses(3200, 3200, 0).astype(float)
    gram = x @ x.T
    return lambda: np.linalg.eigh(gram)[0][-1]


def corrected_ratio(shape, folder):
    import labeledsim as ls

    x = ls.from_array(responses(*shape, 0))
    return lambda: x.sim.participation_ratio(correct=["neurons", "stimuli"]).values


def dimensionality(shape, folder):
    from dimensionality import participation_ratio

    return partial(participation_ratio, responses(*shape, 0))


def against(title, make, name, other, *prepare):
    return Case(
        title, [Contender("labeledsim", make), Contender(name, other, same_value=False)], *prepare
    )


def ratio(*shape):
    contenders = [
        Contender("labeledsim", partial(corrected_ratio, shape)),
        Contender("dimensionality", partial(dimensionality, shape), peer=True),
    ]
    return Case(f"Corrected PR, {shape[0]:,} × {shape[1]:,}", contenders)


CASES = {
    "interval": against(
        "`cka_denoised`, 3,200 × 168 against 3,200 × 2,048",
        denoised,
        "our plain `cka`",
        partial(ours, UNEVEN),
    ),
    "streamed": against(
        "`cka_denoised`, Zarr, two of 1,900 × 100,000",
        denoised_from_zarr,
        "our plain `cka`",
        ours_from_zarr,
        partial(write_pair, 1900, 100_000, None),
    ),
    "trials": against(
        "`cka_denoised`, Zarr, two of 120 × 40 trials × 60,000",
        denoised_from_zarr,
        "our plain `cka`",
        ours_from_zarr,
        partial(write_pair, 120, 60_000, 40),
    ),
    "layers": Case(
        "`contrast` of 50 layers of 600 × 1,024, against 168 neurons",
        [
            Contender("labeledsim", partial(layers, "contrast")),
            Contender("our `cka_denoised`", partial(layers, "cka_denoised")),
        ],
    ),
    "subjects": Case(
        "`contrast` of 6 models, over 8 subjects and 92 stimuli",
        [
            Contender("labeledsim", over_subjects),
            Contender("rsatoolbox's dual bootstrap", dual_bootstrap, peer=True, same_value=False),
        ],
    ),
    "spectral": against(
        "Spectral, 3,200 × 168 against 3,200 × 2,048",
        partial(denoised, method="spectral"),
        "`eigh` of 3,200 × 3,200",
        eigendecomposition,
    ),
    "ratio-tall": ratio(3200, 168),
    "ratio-wide": ratio(2000, 5000),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
