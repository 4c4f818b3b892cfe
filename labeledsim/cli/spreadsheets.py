"""Tables as CSV, with labels that a spreadsheet neither runs nor converts."""

import re
from numbers import Integral, Real

import numpy as np
import pandas as pd

from labeledsim.cli.terminal import printable

_MONTHS = "january february march april may june july august september october november december"
_MONTH = "|".join(name[:end] for name in _MONTHS.split() for end in range(3, len(name) + 1))
_DATE_OR_BOOLEAN = re.compile(rf"(?:{_MONTH})[ ./-]*\d[\d ,./:-]*|true|false", re.IGNORECASE)
_MISSING_OR_NUMBER = re.compile("n/?a|nan|none|null|inf|infinity", re.IGNORECASE)
"""To pandas or R, anywhere but in a header."""
_SEMICOLON_BEFORE_SYMBOL = re.compile(r";(?=\s*[^\w\s])")
"""A spreadsheet that splits at semicolons would begin a cell with that symbol."""
_LARGEST_EXACT = 10**15
"""A spreadsheet keeps 15 digits."""


def as_csv(table: pd.DataFrame) -> bytes:
    """Return every row and every digit. Without the byte order mark, Excel misreads UTF-8."""
    columns = [
        pd.Series(list(map(_cell, column)), name=_as_text(name), dtype=object)
        if column.dtype.kind == "O"
        else column.rename(_as_text(name)).reset_index(drop=True)
        for name, column in table.items()
    ]
    return pd.concat(columns, axis=1).to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def _cell(label: object) -> str:
    if label is None or label is pd.NA or (isinstance(label, Real) and label != label):
        return ""
    if isinstance(label, Real | np.bool_):
        too_long = isinstance(label, Integral) and abs(int(label)) >= _LARGEST_EXACT
        return f"'{label}" if too_long else str(label)
    return f"'{label}" if _MISSING_OR_NUMBER.fullmatch(str(label)) else _as_text(label)


def _as_text(label: object) -> str:
    """Put an apostrophe before text that could be read as something else. Quotes would not do.

    Whatever does not begin with a letter may be a formula, a number, a date or a time. That covers
    a label's own apostrophe too, so that ours can always be removed to give the label back.
    """
    text = _SEMICOLON_BEFORE_SYMBOL.sub(";'", printable(label))
    safe = text[:1].isalpha() and not _DATE_OR_BOOLEAN.fullmatch(text.rstrip())
    return text if safe else f"'{text}"
