"""The commands' arguments. Each flag is the library's keyword of that name, with its default."""

import json
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any, NoReturn, get_args

from labeledsim.cli import commands
from labeledsim.cli.demo import demo
from labeledsim.cli.terminal import printable
from labeledsim.io.stores.archives import RecordingJoin
from labeledsim.kernels.matrices.dissimilarities import Method, Metric
from labeledsim.kernels.noise.distributions.families import At, Kind
from labeledsim.model.options import MissingOption, Sampled
from labeledsim.noise.population import Clustering, Split
from labeledsim.noise.whitening import Method as Whitening
from labeledsim.sim.contrasts import Contrasted

_SOURCE = "a Zarr store, a netCDF or .npy file, or a URL"
_NAMES: dict[str, Any] = {"type": lambda text: text.split(","), "metavar": "A,B"}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"labeledsim: error: {printable(message)}. See `{self.prog} --help`.\n")


def parser() -> ArgumentParser:
    top = _Parser("labeledsim", description="Compare neural populations.")
    top.add_argument("--version", action="version", version=f"labeledsim {version('labeledsim')}")
    subparsers = top.add_subparsers(required=True, metavar="command")
    flags: dict[Callable[..., None], list[Callable[[ArgumentParser], None]]] = {
        commands.info: [_info, _reading, _nwb],
        commands.convert: [_convert, _reading, _nwb, _running],
        commands.compare: [_pair, _corrections, _compare, _analysing, _seed, _reading, _running],
        commands.contrast: [_pair, _corrections, _contrast, _analysing, _reading, _running],
        commands.predictivity: [_predictivity, _analysing, _seed, _reading, _running],
        commands.power_law: [_power_law, _analysing, _reading, _running],
        commands.noise: [_noise, _analysing, _seed, _reading, _running],
        demo: [],
    }
    for command, groups in flags.items():
        about = command.__doc__
        one = subparsers.add_parser(
            command.__name__.replace("_", "-"), help=about, description=about, allow_abbrev=False
        )
        one.set_defaults(command=command)
        one.add_argument("--traceback", action="store_true", help="show where an error arose")
        for add_group in groups:
            add_group(one)
    return top


def _info(parser: ArgumentParser) -> None:
    parser.add_argument("x", help=f"{_SOURCE}; or an NWB file")


def _convert(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("x", nargs="+", help=f"{_SOURCE}; or an NWB file. Several are joined along neuron")
    add("--out", required=True, metavar="PATH", help="the store to write: .zarr or .nc")
    add(
        "--join",
        choices=get_args(RecordingJoin),
        help="keep the stimuli that all sources have (inner) or that any has (outer)",
    )
    add("--to-trials", metavar="COORD", help="group the rows into trials by this coordinate")
    add("--trial", metavar="COORD", help="with --to-trials: which run or repeat each row is")


def _pair(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("x", help=_SOURCE)
    add("other", nargs="?", help="the second side (default: x itself)")
    add("--center", choices=("stimulus", "neuron", "none"), help="(default: stimulus)")
    _two_sides(parser)


def _two_sides(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--also", nargs="+", metavar="PATH", help="more recordings, joined with x along neuron")
    add("--by-other", **_NAMES, help="--by for the second side")
    add("--feature-other", **_NAMES, help="--feature for the second side")
    add("--variable-other", metavar="NAME", help="--variable for the second side")
    add("--dims-other", **_NAMES, help="--dims for the second side")
    add(
        "--join",
        choices=get_args(RecordingJoin),
        help="inner: the stimuli that all files have; outer: those of other that any recording has",
    )
    add("--device", help="multiply with PyTorch, on a device such as cuda")


def _corrections(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("corrections").add_argument
    add("--correct", **_NAMES, help="any of neurons, stimuli and noise; or all, or none")
    add("--sampled", choices=get_args(Sampled), help="whose neurons are a sample (default: auto)")
    add("--population-size", type=float, metavar="N", help="of which x's neurons are a sample")
    add("--population-size-other", type=float, metavar="N", help="the same for the second side")
    add("--block", metavar="COORD", help="for intervals: which stimuli are not independent")


def _compare(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--interval", action="store_true", help="correct each measure, and give its 95%% interval")
    add("--denoised", action="store_true", help="give the corrected CKA, with a 95%% interval")
    add("--probes", type=int, metavar="N", help="estimate from N random probes, with errors")


def _contrast(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--measure", choices=get_args(Contrasted), help="what to compare (default: cka)")
    add("--metric", choices=get_args(Metric), help="the distance, for rsa (default: euclidean)")
    add("--method", choices=get_args(Method), help="the comparison, for rsa (default: pearson)")
    add("--across", metavar="DIM", help="whose entries to compare (default: --by-other, or --by)")
    add("--subject", metavar="COORD", help="divide x into subjects, and generalise to new ones")
    add("--alpha", type=float, help="the chance of any false difference (default: 0.05)")


def _predictivity(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("x", help=f"the recording: {_SOURCE}")
    add("other", help="the model, or its Gram matrix")
    _two_sides(parser)
    add("--n-folds", type=int, metavar="N", help="for cross-validation (default: 5)")
    add("--block", metavar="COORD", help="which stimuli are not independent, and stay together")
    add("--penalties", type=numbers, metavar="A,B", help="to choose from (default: 12, to scale)")


def numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def _power_law(parser: ArgumentParser) -> None:
    parser.add_argument("x", help=_SOURCE)
    parser.add_argument("--device", help="multiply with PyTorch, on a device such as cuda")


def _noise(parser: ArgumentParser) -> None:
    parser.add_argument("x", help=f"{_SOURCE}, with a trial dim")
    parser.add_argument("--analysis", choices=commands.ANALYSES, help="(default: summary)")
    parser.add_argument("--n-draws", type=int, metavar="N", help="for the tests of the analysis")

    add = parser.add_argument_group("with --analysis fit").add_argument
    add("--at", choices=get_args(At), help="which stimuli to fit (default: preferred)")
    add("--families", **_NAMES, help="the families to fit (default: all five)")
    add("--kind", choices=get_args(Kind), help="how to score the responses (default: auto)")
    add("--step", type=float, help="the size of one count")
    add("--alpha", type=float, help="the level of the test for a mixture (default: 0.05)")

    add = parser.add_argument_group("with --analysis coupling").add_argument
    add("--n-clusters", type=int, metavar="N", help="of the other neurons (default: 100)")
    add("--split", choices=get_args(Split), help="which trials train (default: interleaved)")
    add("--clustering", choices=get_args(Clustering), help="shared is quicker (default: each)")

    add = parser.add_argument_group(
        "with --analysis subspaces; --group also with alignment"
    ).add_argument
    add("--group", metavar="COORD", help="each stimulus's class (default: clip, for subspaces)")
    add("--min-reliability", type=float, metavar="R", help="leave out less reliable neurons")
    add("--min-neurons", type=int, metavar="N", help="give NaN for smaller populations")

    add = parser.add_argument_group("with --analysis whiten").add_argument
    add("--method", choices=get_args(Whitening), help="the noise model (default: shrinkage)")


def _analysing(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--by", **_NAMES, help="divide the neurons into groups, such as area or step,layer")
    add("--dim", **_NAMES, help="the dims of the stimuli (default: stimulus)")
    add("--feature", **_NAMES, help="the dims of the population (default: neuron)")
    add("--missing", choices=get_args(MissingOption), help="what to do about NaN (default: raise)")
    add("--memory", metavar="SIZE", help="working memory for each process, such as 4GB")
    add(
        "--out",
        action="append",
        metavar="PATH",
        help="also save the table (.csv) or the whole result (.zarr or .nc); repeat it for both",
    )


def _seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, help="for whatever is random (default: 0)")


def _reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--variable", metavar="NAME", help="which variable, if a file has several")
    add("--dims", **_NAMES, help="names for the dims of an array that has none")
    add("--storage-options", type=_mapping, metavar="JSON", help="fsspec's options for URLs")


def _nwb(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading NWB").add_argument
    add("--intervals", metavar="TABLE", help="the table of intervals (default: trials)")
    add("--stimulus", metavar="COLUMN", help="its column that says what was shown")
    add("--window", type=float, nargs=2, metavar=("FROM", "TO"), help="seconds from each start")
    add("--bin-size", type=float, metavar="SECONDS", help="count in time bins")
    add("--bin-edges", type=float, nargs="+", metavar="SECONDS", help="in place of --window")
    add("--series", metavar="NAME", help="units, or an ROI response series")
    add("--area", metavar="COLUMN", help="the column that holds the areas")
    add("--sampling-rate", type=float, metavar="HZ", help="of the frames or the spike times")


def _running(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--overwrite", action="store_true", help="replace what is at --out")
    add("--scheduler", metavar="ADDRESS", help="run on a Dask cluster, such as tcp://host:8786")


def _mapping(text: str) -> dict[str, Any]:
    """Parse JSON. It may hold credentials, so the error does not repeat it."""
    with suppress(ValueError):
        if isinstance(options := json.loads(text), dict):
            return options
    raise ArgumentTypeError("""must be a JSON object, such as '{"anon": true}'""")
