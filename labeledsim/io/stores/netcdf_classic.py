"""How long a file in one of netCDF's classic formats must be.

The netCDF library reads whatever lies past the end of such a file as zeros, and does not say where
the variables begin. So their offsets are read from the header here.
"""

from math import prod
from pathlib import Path
from typing import BinaryIO

_ITEM_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))
"""By the number that the header gives to a type."""


def check_length(path: Path) -> None:
    with path.open("rb") as stream:
        if stream.read(3) != b"CDF":
            return
        try:
            whole = _Header(stream).file_length() <= path.stat().st_size
        except EOFError:
            whole = False
        except KeyError, IndexError:
            raise OSError(f"{path} is corrupt. Copy or download it again.") from None
    if not whole:
        raise OSError(f"{path} is cut short. Copy or download it again.")


def _padded(n_bytes: int) -> int:
    return -(-n_bytes // 4) * 4


class _Header:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        version = self._number(1)
        self._count_size, self._offset_size = {1: (4, 4), 2: (4, 8), 5: (8, 8)}[version]

    def file_length(self) -> int:
        n_records, sizes = self._count(), []
        for _ in self._list():
            self._skip(self._count())
            sizes.append(self._count())
        self._skip_attributes()
        ends, records = [0], []
        for _ in self._list():
            self._skip(self._count())
            shape = [sizes[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            n_bytes = _ITEM_SIZES[self._number(4)] * prod(filter(None, shape))
            self._count()  # The same size, which overflows in large files.
            start = self._number(self._offset_size)
            if 0 in shape:  # Such variables take turns, one record of each at a time.
                records.append((start, n_bytes))
            else:
                ends.append(start + n_bytes)
        if n_records:
            stride = records[0][1] if len(records) == 1 else sum(_padded(n) for _, n in records)
            ends += [start + (n_records - 1) * stride + n_bytes for start, n_bytes in records]
        return max(ends)

    def _number(self, n_bytes: int) -> int:
        if len(content := self._stream.read(n_bytes)) < n_bytes:
            raise EOFError
        return int.from_bytes(content)

    def _count(self) -> int:
        return self._number(self._count_size)

    def _list(self) -> range:
        self._number(4)  # What kind of list this is, which their order already says.
        return range(self._count())

    def _skip(self, n_bytes: int) -> None:
        self._stream.seek(_padded(n_bytes), 1)

    def _skip_attributes(self) -> None:
        for _ in self._list():
            self._skip(self._count())
            self._skip(_ITEM_SIZES[self._number(4)] * self._count())
