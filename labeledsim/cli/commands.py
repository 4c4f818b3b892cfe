"""The commands. Each gets only the flags that were given, so the defaults are the library's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from labeledsim import noise as noise_analyses
from labeledsim import sim
from labeledsim.cli import files, outputs, tables
from labeledsim.cli.contents import contents, shape
from labeledsim.cli.running import running
from labeledsim.cli.terminal import printable, show
from labeledsim.io import stores
from labeledsim.io.arrays import trials
from labeledsim.model.roles import check_responses
from labeledsim.progress import with_bar

ANALYSES = {
    "summary": set(),
    "fit": {"at", "families", "kind", "step", "alpha", "n_draws", "seed"},
    "coupling": {"by", "n_clusters", "split", "clustering", "seed"},
    "alignment": {"by", "group", "n_draws", "seed"},
    "subspaces": {"by", "group", "min_reliability", "min_neurons", "n_draws", "seed", "missing"},
    "whiten": {"by", "method"},
}
"""The options of each noise analysis, beyond those that all take."""
_OF_EVERY_ANALYSIS = {"dim", "feature", "memory"}
Storage = dict[str, Any] | None


def info(x: str, storage_options: Storage = None, **options: Any) -> None:
    """Show a file's dims, labels, groups and chunks."""
    show(contents(files.read([x], storage_options, **options)))


def convert(
    x: list[str],
    out: str,
    overwrite: bool,
    to_trials: str | None = None,
    trial: str | None = None,
    scheduler: str | None = None,
    storage_options: Storage = None,
    **options: Any,
) -> None:
    """Stream a file into a Zarr store or a netCDF file, in the data model."""
    if trial is not None and to_trials is None:
        files.refuse({"trial"}, "is used only with --to-trials")
    if not files.is_url(out):  # Saving checks too, but only after an NWB file has been read.
        outputs.check_store(out, overwrite, x)
    with running(scheduler):
        responses = files.read(x, storage_options, **options)
        if to_trials is not None:
            check_responses(responses, "x")
            responses = trials.to_trials(responses, to_trials, trial)
        stores.save(responses, out, overwrite, **files.for_urls([out], storage_options))
    show(f"Wrote {printable(out)}: {shape(responses)}")


def compare(denoised: bool, interval: bool, **options: Any) -> None:
    """Compare two populations, or the groups of one: ENSD, CKA and distance."""
    if not (interval or denoised):
        files.refuse(set(options) & {"block"}, "is used only with --interval or --denoised")
    analysis = sim.cka_denoised if denoised else partial(sim.compare, interval=interval)
    _analyse(analysis, tables.intervals if interval else tables.comparison, **options)


def contrast(**options: Any) -> None:
    """Say which layer, area or time bin is best, and which differ significantly."""
    _analyse(sim.contrast, tables.contrast, extra_tables=[tables.DIFFERENCES], **options)


def predictivity(**options: Any) -> None:
    """Say how much of the recorded neurons each layer of a model explains, by ridge regression."""
    _analyse(sim.predictivity, tables.predictivity, **options)


def power_law(**options: Any) -> None:
    """Estimate how fast the signal's spectrum falls, and test whether it is a power law."""
    _analyse(sim.power_law, tables.power_law, **options)


def _analyse(
    analysis: Callable[..., Any],
    report: Callable[[Any], tables.Report],
    x: str,
    overwrite: bool,
    other: str | None = None,
    also: Sequence[str] = (),
    out: Sequence[str] = (),
    scheduler: str | None = None,
    storage_options: Storage = None,
    extra_tables: Sequence[str] = (),
    **options: Any,
) -> None:
    outputs.check(out, overwrite, [x, *filter(None, [other]), *also], extra_tables)
    if options.get("center") == "none":
        options["center"] = None
    if options.get("correct") == ["none"]:
        options["correct"] = False
    joining = {"join": options["join"]} if also and "join" in options else {}
    if options.get("join") == "outer":  # Only recordings are joined so, and never the two sides.
        if not also:
            raise ValueError("--join outer joins x with more recordings. Name them with --also.")
        options["join"] = "inner"
    sides = [files.read_side([x, *also], storage_options, options, **joining)]
    if other is not None:
        sides.append(files.read_side([other], storage_options, options, "_other"))
    files.refuse(set(options) & {"variable_other", "dims_other"}, "needs a second file")
    with running(scheduler):
        result = analysis(*sides, **options).compute(scheduler=with_bar("Computing"))
    outputs.deliver(result, report, out, overwrite)


def noise(
    x: str,
    overwrite: bool,
    analysis: str = "summary",
    out: Sequence[str] = (),
    scheduler: str | None = None,
    storage_options: Storage = None,
    **options: Any,
) -> None:
    """Describe trial-to-trial variability: reliability, distributions, coupling and alignment."""
    outputs.check(out, overwrite, [x])
    responses, by = files.read_side([x], storage_options, options), options.get("by") or []
    if "by" not in ANALYSES[analysis]:  # Then it only groups the rows of the table.
        options.pop("by", None)
    unused = set(options) - ANALYSES[analysis] - _OF_EVERY_ANALYSIS
    files.refuse(unused, f"is not used by --analysis {analysis}")
    if analysis == "whiten":  # The result is as large as the responses, so it is only saved.
        if len(out) != 1 or outputs.is_csv(out[0]):
            raise ValueError("--analysis whiten needs one --out, .zarr or .nc, for the responses.")
        with running(scheduler):
            stores.save(noise_analyses.whiten(responses, **options), out[0], overwrite)
        return
    if analysis == "subspaces":
        options["masks"] = False  # They are as many as the responses.
    with running(scheduler):
        result = getattr(noise_analyses, analysis)(responses, **options)
        tables.check_groups(result, by)
        result = result.compute(scheduler=with_bar("Computing"))
    outputs.deliver(result, partial(tables.of_noise, by=by), out, overwrite)
