"""Which routes suit a job. Only here does it matter whether its groups overlap."""

from dataclasses import replace
from functools import partial
from typing import Any

from labeledsim.engine.graph import Outputs, output_bytes
from labeledsim.engine.job import Job
from labeledsim.engine.planning.route import Route
from labeledsim.engine.routes.many_groups import many_groups_routes
from labeledsim.engine.routes.matrices import Analysis, Form, apply_analysis, matrices_route
from labeledsim.engine.routes.neuron import neuron_routes
from labeledsim.engine.routes.reductions import to_analysis, to_terms
from labeledsim.engine.routes.searchlights import searchlight_routes
from labeledsim.engine.routes.sketch import sketch_routes
from labeledsim.engine.routes.stimulus import stimulus_routes
from labeledsim.engine.routes.terms import Measure, Wanted, apply_formulas
from labeledsim.engine.run import Finish, Plan, describe_plan, run
from labeledsim.kernels.matrices.folds import Dealer
from labeledsim.kernels.terms.sketch.probes import Probes


def terms_routes(job: Job, wanted: Wanted | None, probes: Probes | None = None) -> list[Route]:
    """Return the ways to gather the terms of groups that do not overlap."""
    if probes:
        return sketch_routes(job, wanted, probes)
    kinds = many_groups_routes, stimulus_routes, neuron_routes
    routes = [route for kind in kinds for route in kind(job, wanted)]
    if wanted and wanted.rows_in_order:
        return [replace(each, access=each.access._replace(rows_in_order=True)) for each in routes]
    return routes


def measure(
    job: Job, wanted: Wanted | None, probes: Probes | None, formulas: Measure, outputs: Outputs
) -> dict[str, Any]:
    """Gather the terms by the best route, and apply ``formulas`` to them."""
    return run(job, *_for_formulas(job, wanted, probes, formulas, outputs), outputs)


def plan_measure(
    job: Job, wanted: Wanted | None, probes: Probes | None, formulas: Measure, outputs: Outputs
) -> Plan:
    """Say what ``measure`` would do."""
    return describe_plan(job, _for_formulas(job, wanted, probes, formulas, outputs)[0])


def _for_formulas(
    job: Job, wanted: Wanted | None, probes: Probes | None, formulas: Measure, outputs: Outputs
) -> tuple[list[Route], Finish]:
    if job.overlapping:
        return searchlight_routes(job, to_terms(job, wanted, formulas), outputs)
    return terms_routes(job, wanted, probes), partial(apply_formulas, formulas, job.pooled_trials)


def analyse(
    job: Job, form: Form, analysis: Analysis, outputs: Outputs, dealer: Dealer | None = None
) -> dict[str, Any]:
    """Apply an analysis to each batch. The ``dealer`` is needed if the form has several folds."""
    if not job.overlapping:
        route = matrices_route(job, form, output_bytes(outputs), dealer)
        return run(job, [route], partial(apply_analysis, analysis, len(job.sides)), outputs)
    if form.held or form.folds:
        raise NotImplementedError("Searchlights can be analysed only as Gram matrices.")
    # The form's workspace is for all groups at once. This route has its own, for each stack.
    return run(job, *searchlight_routes(job, [to_analysis(job, analysis)], outputs), outputs)
