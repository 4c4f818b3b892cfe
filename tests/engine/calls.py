"""One call of every method, and arrays that suit them all."""

import numpy as np

import labeledsim as ls

CALLS = {
    "sim.participation_ratio": lambda x, y: x.sim.participation_ratio(by="area"),
    "sim.ensd": lambda x, y: x.sim.ensd(y, by="area"),
    "sim.cka": lambda x, y: x.sim.cka(y, correct="noise"),
    "sim.distance": lambda x, y: x.sim.distance(y, center="neuron"),
    "sim.compare": lambda x, y: x.sim.compare(y, missing="drop_stimuli"),
    "sim.cka_denoised": lambda x, y: x.sim.cka_denoised(y, by="area"),
    "sim.contrast": lambda x, y: x.sim.contrast(y, by="area", block="clip"),
    "sim.resolvable": lambda x, y: x.sim.resolvable(),
    "sim.cka_curve": lambda x, y: x.sim.cka_curve(y, n_neurons=[10, 20], n_draws=3),
    "sim.compare_matched": lambda x, y: x.sim.compare_matched(y, n_neurons=10, n_draws=3),
    "sim.spectrum": lambda x, y: x.sim.spectrum(3),
    "sim.power_law": lambda x, y: x.sim.power_law(by="area"),
    "sim.overlap": lambda x, y: x.sim.overlap(y, n_components=3, null="permute", n_draws=20),
    "sim.null_test": lambda x, y: x.sim.null_test(y, n_draws=20),
    "sim.cca": lambda x, y: x[..., :6].sim.cca(y[..., :5]),
    "sim.rrr": lambda x, y: x[..., :6].sim.rrr(y[..., :5]),
    "sim.predictivity": lambda x, y: x.sim.predictivity(y, by="area"),
    "sim.rdm": lambda x, y: x.sim.rdm(),
    "sim.rsa": lambda x, y: x.sim.rsa(y),
    "sim.procrustes": lambda x, y: x.sim.procrustes(y),
    "sim.gram": lambda x, y: x.sim.gram(by="area"),
    "noise.summary": lambda x, y: x.noise.summary(),
    "noise.residuals": lambda x, y: x.noise.residuals(),
    "noise.whiten": lambda x, y: x.noise.whiten(),
    "noise.fit": lambda x, y: x.noise.fit(n_draws=200),
    "noise.coupling": lambda x, y: x.noise.coupling(4),
    "noise.covariate": lambda x, y: x.noise.covariate(x.isel(neuron=0, drop=True)),
    "noise.subspaces": lambda x, y: x.noise.subspaces(n_draws=19),
    "noise.alignment": lambda x, y: x.noise.alignment("clip", n_draws=19),
}


def small_pair():
    x, y, _ = ls.datasets.shared_dimensions(40, 60, 50, n_trials=8, noise=1, dtype=float)
    x = x.assign_coords(area=("neuron", np.arange(60) % 2), clip=("stimulus", np.arange(40) // 8))
    return x, y
