"""The options that every similarity function shares, declared and documented once."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from difflib import get_close_matches
from inspect import cleandoc
from math import inf
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args

import numpy as np
import xarray as xr

from labeledsim.engine import Missing
from labeledsim.kernels.types import Center

Dims = Hashable | Iterable[Hashable]
Join = Literal["exact", "inner"]
MissingOption = Literal[Missing, "per_group"]
Correction = Literal["neurons", "stimuli", "noise"]
Sampled = Literal["auto", "self", "other", "both"]
Sizes = float | Mapping[Any, float] | xr.DataArray | None


class Options(TypedDict, total=False):
    """
    dim : name or names, default "stimulus"
        The dims along which populations are compared. ``trial`` is averaged unless it is here.
    feature : name or names, optional
        The dims of the population: ``neuron``, or else the only dim left over.
    by : name or names, optional
        A coordinate on the neurons, or a dim, that divides them into groups. Each name becomes a
        dim of the result. Some methods also take ``ls.searchlights``, or a sparse matrix with a
        row for each group.
    center : {"stimulus", "neuron", None}, default "stimulus"
        Remove each neuron's mean over stimuli, each stimulus's mean over a group, or nothing.
    missing : {"raise", "drop_neurons", "drop_stimuli", "per_group"}, default "raise"
        What to do about a NaN or inf that remains after averaging trials. A neuron with no value
        at all is padding, and is always left out. "drop_stimuli" drops a stimulus from all groups;
        with "per_group", each pair of groups uses the stimuli that both have.
    memory : int or str, optional
        Working memory for each process, such as "4GB". By default, half of the machine's or at
        most half of the smallest worker's.
    device : str or torch.device, optional
        Multiply with PyTorch, on "cuda", a numbered GPU such as "cuda:1", or "cpu". By default,
        with NumPy.
    """

    dim: Dims
    feature: Dims | None
    by: object
    center: Center
    missing: MissingOption
    memory: int | str | None
    device: object


class PairOptions(Options, total=False):
    """
    feature_other, by_other : optional
        ``feature`` and ``by`` for ``other``. With no ``other``, they default to those of ``x``.
    join : {"exact", "inner"}, default "exact"
        Require both sides to have the same labels, in any order, or use those they share.
    """

    feature_other: Dims | None
    by_other: Hashable | None
    join: Join


class CorrectedOptions(Options, total=False):
    """
    correct : any of "neurons", "stimuli" and "noise", or True or "all" for all that apply
        Estimate the value for the whole population from a sample of its neurons; for unlimited
        stimuli from those shown; and without trial noise, which needs two repeats of everything.
    population_size : number, or mapping or DataArray by group, optional
        How many neurons those of ``x`` were sampled from. By default, infinitely many.
    """

    correct: Correction | Iterable[Correction] | Literal["all"] | bool | None
    population_size: Sizes


class CorrectedPairOptions(CorrectedOptions, PairOptions, total=False):
    """
    sampled : {"auto", "self", "other", "both"}, default "auto"
        Whose neurons are a sample: those of ``x``, of ``other`` or of both. "auto" takes each side
        that has a ``trial`` dim, unless ``ls.capture`` made it. If that finds none, it takes ``x``,
        or ``other`` if ``capture`` made only ``x``. It passes over a Gram matrix. The choice is in
        the result's attrs. With no ``other``, both sides are samples.
    population_size_other : optional
        ``population_size`` for ``other``.
    """

    sampled: Sampled
    population_size_other: Sizes


OF_THE_NEURON_CORRECTION = "sampled", "population_size", "population_size_other"
ONE_OF_MANY = "_one_of_many"
"""An option of the calls that ``missing="per_group"`` makes, each for one pair of several.

What is an error for a lone pair, such as too few neurons, is then a NaN for that pair.
"""
_DEFAULTS = {
    "dim": "stimulus",
    "center": "stimulus",
    "missing": "raise",
    "join": "exact",
}
_CHOICES = {
    "center": ("stimulus", "neuron", None),
    "missing": get_args(MissingOption),
    "join": get_args(Join),
}


def with_defaults(
    given: Mapping[str, Any], accepted: type, *, searchlights: bool = False, rdms: bool = False
) -> dict[str, Any]:
    """Check the options of one call, and fill in the rest.

    A method says here whether it takes ``searchlights`` in ``by``, and ``rdms`` as its sides.
    """
    if not searchlights:
        refuse_overlapping(given.get("by"), "by")
    known = sorted(accepted.__annotations__)
    for name in given:
        if name not in known and name != ONE_OF_MANY:
            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, known, 1))
            if name == "probes":
                hint = " Only compare and plan take probes=, as in .sim.compare(probes=512)['cka']."
            raise TypeError(f"Unknown option {name!r}; the shared options are {known}.{hint}")
    options = dict.fromkeys(CorrectedPairOptions.__annotations__) | _DEFAULTS | dict(given)
    for name, choices in _CHOICES.items():
        check_choice(name, options[name], choices)
    if options["sampled"] is not None:
        check_choice("sampled", options["sampled"], get_args(Sampled))
    return options | {"correct": _corrections(options["correct"]), "rdms": rdms}


def _corrections(correct: object) -> tuple[object, ...] | bool | None:
    """Return the names of some corrections, True for all that apply, or None if left open."""
    if correct is None:
        return None
    if isinstance(correct, bool | np.bool_):
        return True if correct else ()
    names: tuple[object, ...] = (correct,)
    if isinstance(correct, Iterable) and not isinstance(correct, str):
        names = tuple(correct)
    if names == ("all",):
        return True
    for name in names:
        check_choice("Each of correct", name, get_args(Correction))
    return names


def overlaps(by: object) -> bool:
    """Say whether ``by`` is searchlights or a sparse matrix, without loading SciPy to ask."""
    return hasattr(getattr(by, "members", by), "tocsr")


def refuse_overlapping(by: object, argument: str) -> None:
    if any(map(overlaps, by if isinstance(by, list | tuple) else [by])):
        raise ValueError(
            f"{argument}= cannot be searchlights here. They go, alone, in by= of cka, ensd, "
            "distance, compare, cka_denoised, participation_ratio, rdm and rsa, with neither "
            "probes= nor missing='per_group'."
        )


def refuse_unused(given: Mapping[str, Any], names: Iterable[str], needed: str) -> None:
    """Refuse options that were given, but would have no effect without something ``needed``."""
    for name in names:
        if given.get(name) is not None:
            raise ValueError(
                f"{name}= is used only with {needed}, so it would do nothing here. Leave it out."
            )


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}; got {value!r}.")


def check_alpha(alpha: object) -> None:
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha!r}.")


def whole_number(name: str, value: object, least: int, most: float = inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"at least {least}" if most == inf else f"from {least} to {most:.0f}"
        raise ValueError(f"{name} takes whole numbers, {limits}; got {value!r}.")
    return int(value)


def documents[Function: Callable[..., Any]](*options: type) -> Callable[[Function], Function]:
    """Append the descriptions of shared options to a function's docstring."""

    def extend(function: Function) -> Function:
        described = "\n".join(cleandoc(each.__doc__ or "") for each in options)
        heading = "Other Parameters\n----------------"
        function.__doc__ = f"{cleandoc(function.__doc__ or '')}\n\n{heading}\n{described}"
        return function

    return extend


ALL_OF_ONE = Options, CorrectedOptions
ALL_OF_A_PAIR = Options, PairOptions, CorrectedOptions, CorrectedPairOptions
