"""How often ``p_excess`` and ``alignment`` reject when neurons share noise, as Markdown tables."""

import argparse

import xarray as xr

import labeledsim  # noqa: F401
from tests.noise.recordings import UNEQUAL, side_by_side

SCENARIOS = {
    "independent": ("Independent", {}),
    "gain": ("A shared gain", {"gain": 0.3, "n_neurons": 500}),
    "large": ("The same, 2,000 neurons", {"gain": 0.3, "n_neurons": 2000}),
    "factors": (
        "Three added factors, Gaussian",
        {"factors": 0.7, "counts": False, "n_neurons": 300},
    ),
    "drift": (
        "Gain, factors and drift",
        {"gain": 0.2, "factors": 0.4, "drift": 0.2, "n_neurons": 300},
    ),
    "messy": (
        "The same, unequal clips, a tenth missing",
        {
            "gain": 0.2,
            "factors": 0.4,
            "drift": 0.2,
            "n_neurons": 300,
            "sizes": UNEQUAL,
            "lost": 0.1,
        },
    ),
}
ALIGNED = {
    "tenth": ("Along each clip's exemplars, a tenth of their SD", {"along_clip": 0.1}),
    "fifth": ("A fifth of their SD", {"along_clip": 0.2}),
    "unequal": ("A fifth, unequal clips", {"along_clip": 0.2, "sizes": UNEQUAL}),
    "all": ("Along all stimuli, a fifth of their SD", {"along_all": 0.2}),
}
_NEURONS_AT_ONCE = 4000


def excess(x):
    found = x.noise.subspaces(by="run", masks=False, n_draws=99)["p_excess"]
    return (found <= 0.05).to_dataset("subspace").drop_vars("sibling_coding")


def alignment(x):
    overall, clips = x.noise.alignment(by="run"), x.noise.alignment("clip", "run", n_draws=999)
    own, other = (clips["alignment"].sel(relation=name, drop=True) for name in ("in", "out"))
    found = {"alignment": overall["alignment"], "p": overall["p_value"] <= 0.05}
    return xr.Dataset(found | {"in": own, "out": other, "p by clip": clips["p_value"] <= 0.05})


def simulate(analyse, options, n_simulations):
    """Return each variable of ``analyse`` for each simulation, along ``run``."""
    seeds, at_once = range(n_simulations), _NEURONS_AT_ONCE // options.get("n_neurons", 100)
    batches = (seeds[first : first + at_once] for first in seeds[::at_once])
    return xr.concat([analyse(side_by_side(batch, **options)) for batch in batches], "run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("analysis", choices=("excess", "alignment"))
    parser.add_argument("scenarios", nargs="*", help="by default, all")
    parser.add_argument("--simulations", type=int, default=300)
    arguments = parser.parse_args()
    analyse = excess if arguments.analysis == "excess" else alignment
    scenarios = SCENARIOS if analyse is excess else SCENARIOS | ALIGNED
    for name in arguments.scenarios or scenarios:
        title, options = scenarios[name]
        found = simulate(analyse, options, arguments.simulations)
        forms = {
            name: "{:.1%}" if each.dtype == bool else "{:z.2f}" for name, each in found.items()
        }
        cells = (form.format(found[name].mean().item()) for name, form in forms.items())
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
