"""Print text that came from files, whose control characters a terminal would obey."""

from typing import TextIO


def printable(text: object) -> str:
    r"""Spell out what is not a visible character or a space, as ``repr`` does.

    >>> print(printable("V1\x1b[2J\n\u202e"))
    V1\x1b[2J\n\u202e
    """
    spelled = str(text)
    if spelled.isprintable():
        return spelled
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in spelled)


def show(text: str, file: TextIO | None = None) -> None:
    """Print lines. A label in them must already be ``printable``, or it could start a new line."""
    lines = "\n".join(map(printable, text.split("\n")))
    print(lines, file=file, flush=True)  # A closed pipe is met here, and not as Python exits.
