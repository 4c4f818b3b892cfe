"""Which layer, area or time bin is best, and how sure that is."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack, get_args

import numpy as np
import xarray as xr

from labeledsim.engine import combine
from labeledsim.kernels.matrices.dissimilarities import Method, Metric
from labeledsim.kernels.reasons import STATUS
from labeledsim.model.comparison import Comparison
from labeledsim.model.labelling import Labelling
from labeledsim.model.options import (
    ALL_OF_A_PAIR,
    OF_THE_NEURON_CORRECTION,
    CorrectedPairOptions,
    check_alpha,
    check_choice,
    documents,
    refuse_unused,
    with_defaults,
)
from labeledsim.model.results import Field, Fields, labelled, refuse_clashes
from labeledsim.model.roles import as_names, of_other, spell_out
from labeledsim.model.subjects import Subjects, by_subject, take
from labeledsim.sim.cells import (
    CEILINGS,
    PlannedCells,
    check_all_fit,
    describe_corrected_cells,
    describe_whole,
    numbered_cells,
    plan_cells,
    plan_jobs,
)
from labeledsim.sim.encoding import describe_encoding
from labeledsim.sim.geometry import with_centring
from labeledsim.sim.rsa_cells import describe_rsa, plan_rsa, rsa_ceilings

Contrasted = Literal["cka", "ensd", "pr", "predictivity", "rsa"]


@documents(*ALL_OF_A_PAIR)
def contrast(
    x: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    measure: Contrasted = "cka",
    across: Hashable | None = None,
    subject: Hashable | None = None,
    block: Hashable | None = None,
    alpha: float = 0.05,
    metric: Metric | None = None,
    method: Method | None = None,
    **options: Unpack[CorrectedPairOptions],
) -> xr.Dataset:
    """Compare layers, areas or time bins with each other, and test their differences.

    By default every correction is made, so the errors cover new neurons and new stimuli. Lazy if an
    input is, with about the cost of ``cka_denoised``. Noise ceilings read ``x`` again.

    Parameters
    ----------
    measure : {"cka", "ensd", "pr", "predictivity", "rsa"}
        What to compare. "pr" is the participation ratio of ``x``, and takes no ``other``.
        "predictivity" is the ``score`` of that method with its defaults, and takes no corrections.
        "rsa" is not corrected either. Its errors cover new stimuli with the same neurons, or with
        new subjects; ``correct=False`` leaves only the subjects. For "rsa" and "cka", either side
        may be dissimilarities.
    across : name, optional
        The dim of the result whose entries are compared: by default ``by_other``, or else ``by``,
        or else the only one. Along any other dim, each entry has a contrast of its own.
    subject : name, optional
        A coordinate or dim that divides the neurons of ``x``, or its stack of matrices, into
        subjects. The errors then cover new subjects. If they saw different stimuli, pass
        ``missing="per_group"``.
    block : name, optional
        A coordinate of ``x`` whose stimuli are not independent, such as the frames of a clip.
    alpha : float
        The chance of any false difference in one contrast. The intervals have level 1 − alpha.
    metric, method : optional
        Those of ``rsa``, for that measure: by default "euclidean" and "pearson".

    Returns
    -------
    xarray.Dataset
        For each entry: ``value``, which is not clipped; ``stderr``, ``low`` and ``high``; ``best``,
        true if it is tested and no other entry is significantly higher; and ``status``. For each
        pair of entries: ``difference``, the first less the second; ``difference_stderr``; the
        two-sided ``p_uncorrected``; and ``p_value``, adjusted for all pairs. With ``subject``,
        ``value`` is the mean of ``subject_value`` over the ``n_subjects`` that have one, and for
        CKA or RSA with an ``other`` the true model's value lies between ``ceiling_low`` and
        ``ceiling_high``.

        The second entry of a pair has a dim of its own, such as ``layer_other``. With ``by="area"``
        and no ``other``, that name is taken, so it is ``area_other_other``: ``difference`` is how
        much more ``area_other`` is like ``area`` than like ``area_other_other``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> features = rng.normal(size=(200, 10))
    >>> x = ls.from_array(features @ rng.normal(size=(10, 100)))
    >>> model = ls.from_layers({"poor": features[:, :3], "good": features[:, :8]})
    >>> result = x.sim.contrast(model, by_other="layer")
    >>> result["best"].values
    array([False,  True])
    """
    from labeledsim.kernels.measures import contrasts  # SciPy is slow to load.

    describe: Callable[..., Comparison]
    if measure == "rsa":
        recipe = "euclidean" if metric is None else metric, "pearson" if method is None else method
        check_choice("method", recipe[1], get_args(Method))
        chosen = with_centring(recipe[0], options, CorrectedPairOptions, rdms=True)
        describe = partial(describe_rsa, *recipe)
    else:
        refuse_unused({"metric": metric, "method": method}, ["metric", "method"], "measure='rsa'")
        chosen = with_defaults(options, CorrectedPairOptions, rdms=measure == "cka")
        describe = describe_encoding if measure == "predictivity" else describe_corrected_cells
    _check(measure, other, subject, alpha, chosen)
    by, subjects = chosen["by"], None if subject is None else by_subject(x, subject, chosen)
    x, chosen = subjects[:2] if subjects else (x, chosen)
    whole = describe_whole(describe, x, other, chosen, block)
    if subjects and by is not None and other is not None:  # The groups will get their names back.
        whole = replace(whole, other=whole.other.beside(subjects.table.dims))

    cells = _lay_out(whole, subjects, measure, other)
    across = _across(across, [dim for dim in cells.dims if dim != subject], whole, by)
    cells = cells.transpose(..., across, *[subject] * bool(subjects))

    # Entries along a dim of the responses have the same neurons, which must all be followed.
    delegates = not any(across in roles.extra for roles in whole.roles)
    if measure == "rsa":
        planned = plan_jobs(partial(plan_rsa, *recipe, block), whole, x, other, chosen)
    else:
        planned = plan_cells(measure, whole, x, other, chosen, block, delegates=delegates)
    has_ceilings = other is not None and measure == "cka"
    ceilings = _plan_ceilings(subjects, whole, block) if subjects and has_ceilings else None
    check_all_fit(planned, *(ceilings[:1] if ceilings else ()))

    attrs = whole.attrs | {"estimator": "contrast", "measure": measure, "across": str(across)}
    attrs["alpha"] = float(alpha)
    if subjects:
        del attrs["by"]
        attrs |= {"subject": str(subject)} | ({} if by is None else {"by": spell_out(by)})
    table = planned.locate(cells).reshape(-1, *cells.shape[cells.get_axis_num(across) :])
    tests = partial(contrasts.contrast, measure, alpha, table)
    fields, dims = _fields(cells, across, subject)
    if subjects and other is not None and measure in ("cka", "rsa"):
        refuse_clashes(CEILINGS, dims)
    result = labelled(
        xr.Dataset, lambda out: combine(tests, planned.run(), out), fields, dims, attrs
    )
    if subjects and other is not None and measure == "rsa":
        return result.assign(rsa_ceilings(*recipe, subjects, whole).data_vars)
    return result.assign(_ceilings(*ceilings).data_vars) if ceilings else result


def _check(
    measure: str,
    other: xr.DataArray | None,
    subject: Hashable | None,
    alpha: float,
    options: dict[str, Any],
) -> None:
    check_choice("measure", measure, get_args(Contrasted))
    check_alpha(alpha)
    if measure == "predictivity":
        refuse_unused(options, ["correct", *OF_THE_NEURON_CORRECTION], "another measure")
    if measure == "rsa":
        refuse_unused(options, OF_THE_NEURON_CORRECTION, "another measure")
        if options["correct"] not in (None, True, ("stimuli",), *[()] * (subject is not None)):
            raise ValueError(
                "measure='rsa' has no corrections, and its errors cover new stimuli. Leave out "
                "correct=, or with subject= pass correct=False for the stimuli shown. To remove "
                "the bias of trial noise, pass metric='crossvalidated'."
            )
    regrouped = options["by_other"] is not None or options["feature_other"] is not None
    if measure == "pr" and (other is not None or regrouped):
        raise ValueError("measure='pr' is of x alone. Leave out other, by_other and feature_other.")
    if subject is not None and other is None and regrouped:
        raise ValueError(
            "With subject= and no other, both sides are the groups of by= within each subject. "
            "Leave out by_other and feature_other."
        )


def _lay_out(
    whole: Comparison, subjects: Subjects | None, measure: str, other: xr.DataArray | None
) -> xr.DataArray:
    """Return the number of each cell that is wanted, over the dims of the result's values."""
    cells = numbered_cells(whole)
    if measure == "pr":  # Each group is compared with all, and is wanted with itself.
        own = zip(whole.x.sizes.items(), whole.other.sizes, strict=True)
        cells = take(cells, {at: xr.DataArray(range(n), dims=[dim]) for (dim, n), at in own})
    if subjects:
        return subjects.lay_out(cells, both_sides=other is None and measure != "pr")
    return cells


def _fields(
    cells: xr.DataArray, across: Hashable, subject: Hashable | None
) -> tuple[Fields, Labelling]:
    """Return the variables of the result, and all of their dims."""
    entries = Labelling.of(cells, tuple(dim for dim in cells.dims if dim != subject), scalars=True)
    second = Labelling.of(cells, (across,)).beside({*entries.names, subject})
    fields = dict.fromkeys(("value", "stderr", "low", "high"), Field(entries))
    fields["best"] = Field(entries, bool)
    for name in ("difference", "difference_stderr", "p_uncorrected", "p_value"):
        fields[name] = Field(entries + second)
    each = Labelling.of(cells, () if subject is None else (subject,))
    if subject is not None:
        fields |= {"subject_value": Field(entries + each), "n_subjects": Field(entries, np.int64)}
    return fields | {"status": Field(entries, STATUS)}, entries + second + each


def _across(
    across: Hashable | None, dims: list[Hashable], whole: Comparison, by: Hashable | None
) -> Hashable:
    if across is None:
        # Without an other, the second side only repeats the groups of the first.
        has_own = len(whole.job.sides) > 1 and whole.roles[1].by is not None
        defaults = [
            *[*whole.other.sizes][-1:] * has_own,
            *as_names(by)[-1:],
            *dims * (len(dims) == 1),
        ]
        across = next((dim for dim in defaults if dim in dims), None)
    if across not in dims:
        raise ValueError(
            f"across must name the dim whose entries are compared, one of {dims}; got {across!r}."
            if dims
            else "There is nothing to compare. Pass by_other= or by=, as in by_other='layer'."
        )
    return across


def _plan_ceilings(
    subjects: Subjects, whole: Comparison, block: Hashable | None
) -> tuple[PlannedCells, xr.DataArray]:
    """Plan to compare the subjects with each other, on the labels that the contrast itself uses."""
    used = whole.batch + whole.rows
    x = subjects.x.sel(
        {dim: used.coords[dim] for dim in used.sizes if used.sizes[dim] < subjects.x.sizes[dim]}
    )
    of_pairs = dict.fromkeys(("by_other", "feature_other", "population_size_other", "sampled"))
    # Only what was corrected in x, so that the ceilings are on the scale of the values.
    has_repeats = 0 in whole.job.sources and whole.job.sources[0].n_trials > 1
    applies = {"neurons": whole.attrs.get("sampled") != "other", "noise": has_repeats}
    correct = tuple(name for name in whole.attrs["correct"].split(", ") if applies.get(name, True))
    options = subjects.options | of_pairs | {"join": "exact", "correct": correct or False}
    alone = describe_whole(describe_corrected_cells, x, None, options, block)
    subject = subjects.table.dims[-1]
    cells = subjects.with_each_other(numbered_cells(alone))
    planned = plan_cells("cka", alone, x, None, options, block)
    return planned, cells.transpose(..., subject, of_other(subject))


def _ceilings(planned: PlannedCells, cells: xr.DataArray) -> xr.Dataset:
    from labeledsim.kernels.measures.contrasts import ceilings

    dims = Labelling.of(cells, cells.dims[:-2])
    table = planned.locate(cells).reshape(-1, *cells.shape[-2:])
    run = partial(combine, partial(ceilings, table), planned.run())
    return labelled(xr.Dataset, run, dict.fromkeys(CEILINGS, Field(dims)), dims, {})
