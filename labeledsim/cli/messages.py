"""Reword the library's messages, which speak of keywords, for those who typed flags."""

import re
from collections.abc import Collection

_VALUE = r"""'[^']*'|\([^()]*\)|\w+(?:\.\w+)?"""
_WORDS = {"True": "", "None": "none"}
_REMEDIES = {
    r"; got None\.$": ".",
    r"ls\.to_trials\(\w+, by='([^']*)'\)": r"`labeledsim convert --to-trials \1`",
    r"ls\.to_trials\(rows, trial='?([^')]*)'?\)": r"`labeledsim convert --trial \1`",
    r"ls\.to_trials": "`labeledsim convert --to-trials`",
    r"^by(='[^']*' must be a coordinate along one dim)": r"to_trials\1",
    r"with ls\.save": "with `labeledsim convert`",
    r"^x (is a Dataset; choose one of its variables)": r"x \1 with --variable",
    r"^other (is a Dataset; choose one of its variables)": r"other \1 with --variable-other",
}


def for_shell(message: str, options: Collection[str]) -> str:
    """Return one line, with ``--by-other area`` for ``by_other='area'`` if that is an option."""
    message = " ".join(line.strip() for line in message.splitlines())
    for pattern, remedy in _REMEDIES.items():
        message = re.sub(pattern, remedy, message)
    if names := "|".join(options):
        # After a space and outside a call, so that paths, labels and Python stay as they are.
        message = re.sub(rf"(?<!\S)({names})=(?![^()]*\))({_VALUE})?", _as_typed, message)
        subject = rf"(?:^|(?<=^Each of )|(?<=, ))(?!x |other )({names})(?= must | takes | is )"
        message = re.sub(subject, lambda match: flag(match[1]), message)
    return message


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _as_typed(match: re.Match[str]) -> str:
    value = match[2] or ""
    value = ",".join(re.findall("'([^']*)'", value)) or _WORDS.get(value, value)
    return f"{flag(match[1])} {value}".rstrip()
