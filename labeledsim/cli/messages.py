"""Reword the library's errors and warnings, which speak of Python, for those who typed flags.

There are three steps. Some phrases get a remedy of their own. Then each ``keyword=value`` becomes a
flag, if the command has it. A message that still asks for Python then says so.
"""

import re
import shlex
from collections.abc import Collection

_REMEDIES = {
    # Calls that another command or a flag stands for.
    r"ls\.to_trials\(\w+, by='([^']*)'\)": r"`labeledsim convert --to-trials \1`",
    r"ls\.to_trials\(rows, trial='?([^')]*)'?\)": (
        r"`labeledsim convert --to-trials COORD --trial \1`"
    ),
    r"use ls\.to_trials\.": "use `labeledsim convert --to-trials`.",
    r"^by(='[^']*' must be a coordinate along one dim)": r"to_trials\1",
    r"from_spikes and from_nwb return the rows": "`labeledsim convert` keeps an NWB file's rows",
    r"copy it with ls\.save": "copy it with `labeledsim convert`",
    r"use \.cka\(correct=\.\.\.\)": "use `labeledsim compare --correct all`",
    r"use metric='crossvalidated' of rsa": (
        "use `labeledsim contrast --measure rsa --metric crossvalidated`"
    ),
    r"^(\w+ was whitened) with method='shrinkage'": r"\1 by shrinkage",
    r"Whiten with method='diagonal'": (
        "Whiten with `labeledsim noise --analysis whiten --method diagonal`"
    ),
    r"to whiten as by=, or use its method='diagonal'": (
        "to `labeledsim noise --analysis whiten --by`, or give it --method diagonal"
    ),
    r"compare with by='recording' and missing='per_group'": (
        "compare with --by recording --missing per_group"
    ),
    r"Lower n_folds": "Ask for fewer with `labeledsim predictivity --n-folds`",
    r"(is a Dataset; choose one of its variables)": r"\1 with variable=",
    r"(If it holds the repeats), use \w+\.rename\(.*": (
        r"\1, call it trial: name all dims in order with dims=."
    ),
    r"(Rename the dim of the repeats)": r"\1 with dims=",
    r"(Choose among them with \w+=), or rename one": r"\1, or name them all anew with dims=",
    r"^(other (?:is a Dataset|has no dim)|The dim \S+ of other)(.* with (?:variable|dims))=": (
        r"\1\2_other="
    ),
    r"Open it again\.": "Run the command again.",
    r"fewer threads": "fewer threads (set DASK_NUM_WORKERS)",
    r"^power_law ": "power-law ",
    r"^ls\.open ": "labeledsim ",
    # Alternatives and details that only Python has.
    r"; got None\.$": ".",
    r", or their \.sim\.gram\(\)": "",
    r"Pass feature= and by= to \.sim\.\w+\(\), or pass": "Pass",
    r", or name it with x\.assign_coords\(.*": ".",
    r"'cpu', or a torch\.device of those": "or 'cpu'",
    r", which pathlib shortens\. Pass it as a string": "",
    r"or None if it is unknown": "or leave it out if it is unknown",
    r"(from -1 to 1), or None": r"\1",
    r"window=\(start, stop\), (measured from each onset), or stops=,": r"window= \1,",
    # Keywords that are written as plain words.
    r"\b(in|out of) (correct|dim)(?=[.,])": r"\1 \2=",
    r"(is in both dim) and (feature\w*)": r"\1= and \2=",
    r"^(by|n_draws) and (subject|seed) are": r"\1= and \2= are",
    r"\b(Leave|Change) (by|center|window) (out|or)": r"\1 \2= \3",
    r"^(dim|families) (names|needs)": r"\1= \2",
}
_VALUE = r"""'[^']*'|\([^()]*\)|\[[^][]*\]|-?\w+(?:[.-]\w+)*"""
_NOTHING = "(?!)"
_WORDS = {"True": "", "False": "none", "None": "none"}
_NOT_KEYWORDS = r"""
    (?<!\w)'[^']*' | (?<!\w)"[^"]*"          # Labels in quotes.
    | none\ has\ .*?\.\ Select               # Labels as name=label.
    | The\ first:\ .*
    | trials,\ such\ as\ \S+
    | intervals=\ a\ DataFrame               # What no flag can take.
"""
_PYTHON = re.compile(
    r"\b(?:[Rr]ename (?:that|it|one)|with rename|assign_coords|astype|drop_sel|groupby|set_index"
    r"|Unstack|DataFrame|ls\.from_\w+|x\.(?:stack|where)\(|attrs|drop or label|capture with)"
    r"|\.sim\.\w+\("
)
_NEEDS_PYTHON = (
    "A step that names no flag takes Python, where ls.open reads a store and ls.save writes one."
)


def for_shell(message: str, keywords: Collection[str]) -> str:
    """Return one line, with ``--by-other area`` for ``by_other='area'`` if that is a keyword."""
    message = " ".join(line.strip() for line in message.splitlines())
    for pattern, remedy in _REMEDIES.items():
        message = re.sub(pattern, remedy, message)
    message = _with_flags(message, keywords)
    return f"{message} {_NEEDS_PYTHON}" if _PYTHON.search(message) else message


def about_other(message: str) -> str:
    """Reword an error in opening the second file, which has flags of its own."""
    return re.sub(r"(?<!\S)(variable|dims)(?==)", r"\1_other", message)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _with_flags(message: str, keywords: Collection[str]) -> str:
    names = "|".join(name for name in keywords if name not in ("x", "other")) or _NOTHING
    compounds = "|".join(name for name in keywords if "_" in name) or _NOTHING
    # A word such as "memory" is a keyword only with "=", or as the subject of a sentence.
    pattern = rf"""
        {_NOT_KEYWORDS}
        | (?<!\S) (?P<given>{names}) = (?![^()]*\)) (?P<value>{_VALUE})?
        | (?:^|(?<=^Each\ of\ )|(?<=,\ )) (?P<subject>{names}) (?=\ (?:must|takes|is)\ )
        | (?<!\S) (?P<compound>{compounds}) (?=[,.]?(?:\ |$))
    """

    def as_typed(match: re.Match[str]) -> str:
        name = match["given"] or match["subject"] or match["compound"]
        return f"{flag(name)} {_typed_value(match['value'] or '')}".rstrip() if name else match[0]

    return re.sub(pattern, as_typed, message, flags=re.VERBOSE)


def _typed_value(value: str) -> str:
    """Names are joined by commas, and the times of a window by spaces."""
    if names := re.findall("'([^']*)'", value):
        return shlex.quote(",".join(names))
    return _WORDS.get(value, value.strip("()[]").replace(",", ""))
