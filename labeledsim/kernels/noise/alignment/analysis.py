"""The whole analysis: what each block of neurons adds, and what follows from the sums."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from labeledsim.kernels.noise.alignment.statistics import (
    FEWEST_NEURONS,
    alignments,
    p_over_clips,
    p_over_teams,
)
from labeledsim.kernels.noise.alignment.sums import N_FOLDS, fold_sums
from labeledsim.kernels.reasons import OK
from labeledsim.kernels.steps import steps
from labeledsim.kernels.types import Array, Floats, Ints

Tallies = dict[int, dict[str, Any]]
"""By population: ``n_neurons``, ``diagonals`` by fold, and the sums of ``teams`` by fold."""


@dataclass(frozen=True)
class Analysis:
    """The layout of a recording, and the options."""

    rows: Ints
    """A block's rows in order of label, so that no fold depends on how they are stored."""
    clips: Ints
    """The number of each stimulus's clip, in that order. All are 0 if there are no clips."""
    teams: Ints | None
    """Each neuron's team, for the test that is made if there are no clips."""
    n_draws: int
    seed: int


def tally(analysis: Analysis, block: tuple[Floats, Ints, Ints]) -> Tallies:
    """Return what a block adds to each of its populations."""
    values, numbers, populations = block
    teams = np.zeros_like(numbers) if analysis.teams is None else analysis.teams[numbers]
    keys = np.unique([populations, teams], axis=1).T.tolist()
    tallies: Tallies = {}
    for population, team in steps(keys, len(keys)):
        own = values.T[(populations == population) & (teams == team)].take(analysis.rows, axis=1)
        responses = own.astype(float, copy=False).reshape(len(own), len(analysis.clips), -1)
        varies = np.fmax.reduce(responses, axis=2) > np.fmin.reduce(responses, axis=2)
        if not (noisy := varies.any(axis=1)).any():
            continue
        found = tallies.setdefault(population, {"n_neurons": 0, "diagonals": {}, "teams": {}})
        found["n_neurons"] += int(noisy.sum())
        for fold, (sums, diagonals) in enumerate(fold_sums(responses[noisy], analysis.clips)):
            found["teams"].setdefault(team, {})[fold] = sums
            before = found["diagonals"].get(fold)
            found["diagonals"][fold] = before + diagonals if before else diagonals
    return tallies


def conclude(
    analysis: Analysis, shapes: dict[str, tuple[int, ...]], tallies: Tallies
) -> dict[str, Array]:
    """Return the results, whose ``shapes`` begin with the population."""
    results: dict[str, Array] = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    results["status"] = np.empty(shapes["status"], object)
    for population in steps(range(len(results["status"])), len(results["status"])):
        sums = tallies.get(population, {"n_neurons": 0})
        results["n_neurons"][population] = sums["n_neurons"]
        for name, value in _conclude(analysis, sums).items():
            results[name][population] = value
    return results


def _conclude(analysis: Analysis, sums: dict[str, Any]) -> dict[str, Any]:
    if sums["n_neurons"] < FEWEST_NEURONS:
        return {"status": f"fewer than {FEWEST_NEURONS} neurons vary"}
    folds = range(N_FOLDS)
    teams = [[sums["teams"][team][fold] for fold in folds] for team in sorted(sums["teams"])]
    whole = ((reduce(add, (team[at] for team in teams)), sums["diagonals"][at]) for at in folds)
    table = alignments(whole, analysis.clips)
    known = np.flatnonzero(~np.isnan(np.diagonal(table)))
    table = table[np.ix_(known, known)]
    if len(table) < (2 if analysis.teams is None else 1) or np.isnan(table).any():
        return {"status": "too few trials, or no signal"}
    if analysis.teams is None:
        relations = np.diagonal(table).mean(), table[~np.eye(len(table), dtype=bool)].mean()
        p_value = p_over_clips(table, analysis.n_draws, analysis.seed)
        return {"alignment": relations, "null": table.mean(), "p_value": p_value, "status": OK}
    p_value = p_over_teams(teams, analysis.clips)
    status = "p_value: too few neurons" if np.isnan(p_value) else OK
    # Reversing a neuron's signal reverses its part in the alignment, so the null's mean is exact.
    return {"alignment": table.item(), "null": 0, "p_value": p_value, "status": status}
