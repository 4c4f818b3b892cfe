"""The forms in which analyses of whole matrices take the two sides."""

from labeledsim.engine import Form, Job, Sides


def smaller_forms(job: Job, held: Sides = (), n_components: int | None = None) -> Form:
    """Hold each side as data or as Gram matrices, whichever is smaller; ``held`` always as data.

    An analysis keeps one such matrix for each population, and works on a few more. Those are
    smaller if it needs only ``n_components`` eigenvectors of data.
    """
    widths = [widest(job, side) for side in range(len(job.sides))]
    held = tuple(
        at
        for at, side in job.sources.items()
        if at in held or side.shape[2] < job.n_rows * side.n_populations
    )
    as_grams = len(held) < len(job.sides)
    squares = [
        job.n_rows * (job.n_rows if as_grams else min(job.n_rows, width)) for width in widths
    ]
    kept = sum(square * count for square, count in zip(squares, job.n_populations, strict=True))
    at_work = max(squares)
    if n_components and not as_grams:
        at_work = min(at_work, max(widths) ** 2 + 2 * n_components * job.n_rows)
    return Form(held, workspace=8 * (2 * kept + 4 * at_work))


def gram_forms(job: Job) -> Form:
    """Hold Gram matrices, with room for a derived matrix beside each."""
    return Form(workspace=8 * job.n_rows**2 * (sum(job.n_populations) + 3))


def product_forms(job: Job, folds: int = 1) -> Form:
    """Stream the neuron × neuron products of both sides."""
    joint = widest(job, 0) + widest(job, len(job.sides) - 1)
    axes = folds * widest(job, 0) ** 2 if folds > 1 else 0
    return Form(folds=folds, workspace=8 * (joint**2 * (folds + 5) + axes))


def either_forms(job: Job, folds: int = 0) -> Form:
    """Choose the forms for an analysis that needs nothing by stimulus, but perhaps by fold."""
    if not job.grams and sum(side.shape[2] for side in job.sides) <= job.n_rows:
        return product_forms(job, max(1, folds))
    form = smaller_forms(job)
    joint = sum(min(job.n_rows, widest(job, side)) for side in (0, len(job.sides) - 1))
    return form._replace(workspace=form.workspace + bool(folds) * 8 * joint**2 * (2 * folds + 5))


def widest(job: Job, side: int) -> int:
    """Return the most neurons that one population can have; for a Gram matrix, its size."""
    return int(job.sources[side].population_sizes.max()) if side in job.sources else job.n_rows
