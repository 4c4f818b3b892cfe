"""Do noise correlations lie along the signal?"""

from collections.abc import Hashable
from functools import partial
from math import ceil
from typing import Unpack

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.engine import sum_neurons
from labeledsim.kernels.noise.subspaces.design import RELATIONS
from labeledsim.kernels.reasons import STATUS
from labeledsim.kernels.types import Ints
from labeledsim.model.labelling import Labelling
from labeledsim.model.labels import sample
from labeledsim.model.options import documents, whole_number
from labeledsim.model.repeats import Repeats
from labeledsim.model.results import Field, labelled, warn
from labeledsim.model.roles import TRIAL, spell_out
from labeledsim.noise.recording import (
    MOST_DRAWS,
    NoiseOptions,
    Stimuli,
    describe,
    label_order,
    refuse_residuals,
)
from labeledsim.noise.subspaces_layout import number_clips

_DRAWS = 9999
_TEAMS = 8, 12
"""The fewest and the most teams, the parts of a population that the test takes as independent.

More teams allow smaller p-values, but each has the two common directions taken out.
"""
_NEURONS_PER_TEAM = 8
_MOST_RUNS = 96
"""Neurons join the teams in runs, so that a block of a large recording adds to few teams."""
_BYTES_PER_SAMPLE = 512
"""The weights, and their products with the common directions."""


@documents(NoiseOptions)
def alignment(
    x: xr.DataArray,
    group: Hashable | None = None,
    by: Hashable | None = None,
    *,
    n_draws: int | None = None,
    seed: int | None = None,
    **options: Unpack[NoiseOptions],
) -> xr.Dataset:
    """Measure how far the correlations of the noise lie along the signal.

    An alignment of 0.5 means that noise correlations add 50% of a typical neuron's noise variance
    to the directions in which the mean responses differ. Independent neurons give 0, and so do a
    gain or an input that all neurons share, which are taken out. A gain is recognised only in
    responses that keep their zero, so pass them before z-scoring.

    Lazy if ``x`` is, with one pass over blocks of neurons. Memory grows with stimuli² × trials ×
    populations, and not with the neurons. It needs six trials. NaN is a missing trial.

    Parameters
    ----------
    group : name, optional
        The coordinate that gives each stimulus's class, such as "clip". The signal is then the
        variation within each class. By default it is that between all stimuli.
    by : name, optional
        A coordinate on the neurons, or a dim, that divides them into populations.
    n_draws, seed : int, default 9,999 and 0
        The number and seed of the permutations, with ``group``. The test without it is exact.

    Returns
    -------
    xarray.Dataset
        ``alignment``; ``null``, its mean if noise knew nothing of the signal; the one-sided
        ``p_value``; ``n_neurons`` that vary; and ``status``. With ``group``, ``alignment`` is over
        ``relation``: "in" for a stimulus's own class and "out" for the others. The test then asks
        whether the former is larger.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> axes = rng.normal(size=(3, 100))
    >>> values = (rng.normal(size=(20, 1, 3)) + 0.2 * rng.normal(size=(20, 30, 3))) @ axes
    >>> values += rng.normal(size=(20, 30, 100))
    >>> result = xr.DataArray(values, dims=("stimulus", "trial", "neuron")).noise.alignment()
    >>> round(result["alignment"].item()), result["p_value"].item() < 0.01
    (3, True)
    """
    from labeledsim.kernels.noise.alignment.analysis import Analysis, conclude, tally
    from labeledsim.kernels.noise.alignment.sums import N_FOLDS, sums_bytes

    if group is None and (n_draws is not None or seed is not None):
        raise ValueError("n_draws and seed are used only with group=. Leave them out.")
    n_draws = whole_number("n_draws", _DRAWS if n_draws is None else n_draws, 1, MOST_DRAWS)
    seed = whole_number("seed", 0 if seed is None else seed, 0)
    repeats = describe(x, options, related=True, by=by)
    refuse_residuals(x, "so there is no signal to compare with. Pass the responses.")
    if x.sizes[TRIAL] < 2 * N_FOLDS:
        raise ValueError(
            f"alignment needs at least {2 * N_FOLDS} trials, to take the noise and the signal from "
            f"different ones, and x has {x.sizes[TRIAL]}."
        )
    stimuli = Stimuli.of(repeats.stimuli)
    clips = _clips(x, group, repeats.stimuli, stimuli.order)
    rows = stimuli.rows_in_order(label_order(x[TRIAL].to_numpy()))
    teams = _teams(repeats) if group is None else None
    analysis = Analysis(rows, clips, teams, n_draws, seed)

    each = repeats.populations
    relations = Labelling() if group is None else Labelling.along("relation", list(RELATIONS))
    if each.names & relations.names:
        raise ValueError("'relation' is a dim of the result. Rename that of x with rename.")
    fields = {
        "alignment": Field(each + relations),
        **dict.fromkeys(("null", "p_value"), Field(each)),
        "n_neurons": Field(each, np.int64),
        "status": Field(each, STATUS),
    }
    n_populations, n_kept = repeats.job.n_populations[0], len(each.sizes)
    shapes = {name: (n_populations, *field.shape[n_kept:]) for name, field in fields.items()}
    of_team, diagonals = sums_bytes(len(clips), x.sizes[TRIAL])
    n_teams = 1 if teams is None else int(teams.max()) + 1
    job = repeats.needing(
        per_sample=_BYTES_PER_SAMPLE,
        summed=n_populations * (n_teams * of_team + diagonals),
        held=(2 + n_teams // 2) * of_team
        + 2 * diagonals
        + (teams is None) * (16 * n_draws + 2**23),
        remedy="use fewer stimuli, or fewer populations at a time",
    )
    run = partial(sum_neurons, job, partial(tally, analysis), partial(conclude, analysis, shapes))
    chosen = {"group": group, "n_draws": n_draws, "seed": seed} if teams is None else {}
    chosen |= {} if by is None else {"by": spell_out(by)}
    attrs = {"estimator": "alignment", "dim": spell_out(repeats.stimuli.sizes), **chosen}
    return labelled(xr.Dataset, run, fields, each + relations, attrs)


def _clips(x: xr.DataArray, group: Hashable | None, stimuli: Labelling, order: Ints) -> Ints:
    """Number the clips of the stimuli in ``order``, and check that there are enough of both."""
    from labeledsim.kernels.noise.alignment.statistics import FEWEST_EXEMPLARS

    if group is None:
        if len(order) < FEWEST_EXEMPLARS:
            raise ValueError(
                f"alignment needs at least {FEWEST_EXEMPLARS} stimuli, and x has {len(order)}."
            )
        return np.zeros(len(order), int)
    clips, names = number_clips(x, group, stimuli)
    small = names[np.bincount(clips) < FEWEST_EXEMPLARS]
    if len(names) - len(small) < 2:
        raise ValueError(
            f"Two {group!r} classes must have at least {FEWEST_EXEMPLARS} exemplars each. Name "
            "larger classes with group=, or leave it out."
        )
    if len(small):
        warn(
            f"{len(small)} of {len(names)} {group!r} classes have fewer than {FEWEST_EXEMPLARS} "
            f"exemplars ({sample(pd.Index(small))}), and are left out."
        )
    return np.asarray(pd.factorize(clips[order])[0])


def _teams(repeats: Repeats) -> Ints:
    """Deal each population's neurons to teams, in order of label."""
    source, neurons = repeats.job.sources[0], repeats.neurons
    indexes = {dim: neurons.coords.indexes.get(dim, range(n)) for dim, n in neurons.sizes.items()}
    orders = np.ix_(*(label_order(np.asarray(labels)) for labels in indexes.values()))
    order = np.ravel_multi_index(orders, [*neurons.sizes.values()]).ravel()
    if source.populations is not None:
        order = order[np.argsort(source.populations[order], kind="stable")]
    teams = np.empty(len(order), np.int8)
    for members in np.split(order, np.cumsum(source.population_sizes)[:-1]):
        n_teams = np.clip(len(members) // _NEURONS_PER_TEAM, *_TEAMS)
        n_runs = min(len(members), n_teams * ceil(_MOST_RUNS / n_teams))
        teams[members] = np.arange(len(members)) * n_runs // max(len(members), 1) % n_teams
    return teams
