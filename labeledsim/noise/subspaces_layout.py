"""The clips of a recording, and the dims and coordinates of what ``subspaces`` returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from labeledsim.kernels.noise.subspaces.design import LEVELS, RELATIONS, SUBSPACES
from labeledsim.kernels.reasons import STATUS
from labeledsim.kernels.types import Ints
from labeledsim.model.labelling import Labelling
from labeledsim.model.labels import check_distinct, sample
from labeledsim.model.repeats import Repeats
from labeledsim.model.results import Field, warn
from labeledsim.model.roles import as_names, of_neuron
from labeledsim.noise.recording import Stimuli

_KINDS = Labelling.along("subspace", list(SUBSPACES))
_PAIRS = _KINDS + Labelling.along("relation", list(RELATIONS))
_CURVES = _PAIRS + Labelling.along("at_most", LEVELS)


@dataclass(frozen=True)
class Layout:
    """The labellings of a result, and the order in which labels sort."""

    populations: Labelling
    groups: Labelling
    stimuli: Labelling
    trials: Labelling
    neurons: Labelling
    stimulus_order: Ints
    trial_order: Ints
    clips: Ints
    """The number of each stimulus's clip, in ``stimulus_order``."""

    @classmethod
    def of(
        cls,
        x: xr.DataArray,
        repeats: Repeats,
        group: Hashable,
        by: Hashable | None,
        shuffle_seed: int | None,
    ) -> Self:
        """Check the clips, and deal the stimuli to them anew if there is a ``shuffle_seed``."""
        if taken := [name for name in _CURVES.sizes if name in x.dims or name in x.coords]:
            raise ValueError(f"{taken[0]!r} is a dim of the result. Rename that of x with rename.")
        if min(repeats.trials.sizes.values()) < 2:
            raise ValueError("Noise needs at least 2 trials of each stimulus, and x has 1.")
        clips, names = number_clips(x, group, repeats.stimuli)
        if len(lone := names[np.bincount(clips) == 1]):
            warn(
                f"{len(lone)} of {len(names)} {group!r} classes have one exemplar "
                f"({sample(pd.Index(lone))}), and are left out of clip_variance and sibling_coding."
            )
        order = Stimuli.of(repeats.stimuli).order
        # The result has dims called group and by, so the coordinates of those names give way.
        stimuli = _renamed(repeats.stimuli, group, f"{group}_of_stimulus")
        neurons = repeats.neurons
        for key in as_names(by):
            neurons = _renamed(neurons, key, of_neuron(key))
        if shuffle_seed is not None:
            clips[order] = np.random.default_rng([shuffle_seed, 0]).permutation(clips[order])
            dealt = tuple(stimuli.sizes), names[clips].reshape(*stimuli.sizes.values())
            stimuli += Labelling({}, xr.Dataset(coords={f"shuffled_{group}": dealt}))
        return cls(
            repeats.populations,
            Labelling({group: len(names)}, xr.Dataset(coords={group: names})),
            stimuli,
            repeats.trials,
            neurons,
            order,
            Stimuli.of(repeats.trials).order,
            clips[order],
        )

    @property
    def summary(self) -> Labelling:
        """All dims but those of the masks."""
        return self.populations + _CURVES

    @property
    def whole(self) -> Labelling:
        return self.groups + self.stimuli + self.trials + self.neurons + self.summary

    def statistics(self, *, tests: bool) -> dict[str, Field]:
        kinds, pairs, curves = (self.populations + own for own in (_KINDS, _PAIRS, _CURVES))
        inference = ("p_value", "surrogate_effect", "p_excess") if tests else ()
        return {
            **dict.fromkeys(("hamming", "projection"), Field(pairs)),
            **dict.fromkeys(("effect", *inference, "ks_statistic", "ks_p_value"), Field(kinds)),
            **dict.fromkeys(("hamming_cdf", "projection_cdf"), Field(curves)),
            "n_pairs": Field(pairs, np.int64),
            "n_neurons": Field(self.populations, np.int64),
            "status": Field(kinds, STATUS),
        }

    def masks(self) -> dict[str, Field]:
        labellings = {
            "included": Labelling(),
            "noise_mask": self.stimuli + self.trials,
            "clip_variance_mask": self.groups,
            "clip_coding_mask": self.groups,
            "exemplar_coding_mask": self.stimuli,
        }
        return {
            name: Field(labelling + self.neurons, bool) for name, labelling in labellings.items()
        }


def number_clips(x: xr.DataArray, group: Hashable, stimuli: Labelling) -> tuple[Ints, np.ndarray]:
    """Return each stimulus's clip as a number, in order of first appearance, and their names."""
    known = [name for name in (*x.coords, *x.dims) if name in stimuli.names]
    if not isinstance(group, Hashable) or group not in known:
        raise ValueError(
            f"group must name a coordinate that gives each stimulus's class; got {group!r}, and "
            f"the stimuli have {list(dict.fromkeys(known))}. Add one with "
            "x.assign_coords(clip=('stimulus', labels)), or name the stimuli's dims with dim=."
        )
    labels = x[group].variable.to_base_variable().set_dims(stimuli.sizes).values.ravel()
    clips, _ = pd.factorize(labels)
    if (clips < 0).any():
        raise ValueError(
            f"{(clips < 0).sum()} stimuli have no {group!r} label. Give them one, or leave them "
            f"out with x.where(x[{group!r}].notnull(), drop=True)."
        )
    names = labels[np.unique(clips, return_index=True)[1]]
    check_distinct(names, group)
    if len(names) < 2:
        raise ValueError(
            f"All stimuli have the same {group!r}, so there is no other to compare with. Use "
            "stimuli of at least two classes, or name another coordinate with group=."
        )
    return clips, names


def _renamed(labelling: Labelling, coordinate: Hashable | None, name: str) -> Labelling:
    if coordinate in labelling.sizes or coordinate not in labelling.names:
        return labelling
    return Labelling(labelling.sizes, labelling.coords.rename({coordinate: name}))
