"""Decode the chunks of Zarr arrays that have the common codecs, straight into their place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

Buffer = bytes | memoryview
_COMPRESSORS = ("blosc", "zstd", "gzip", "zlib", "lz4")
_INTACT = 0x48674BC7
"""The CRC-32C of any bytes that are followed by their own."""
_OTHER_ARRAY = "it belongs to another array"


@dataclass(frozen=True)
class Codecs:
    """Little-endian values in C order, perhaps compressed, perhaps followed by a CRC-32C."""

    compressor: str | None
    checksum: bool

    @classmethod
    def of(cls, codecs: Sequence[Mapping[str, Any]]) -> Self | None:
        """Read a list of codecs in Zarr's format 3. Return None if only zarr can decode them."""
        first, *names = (each["name"] for each in codecs)
        if first != "bytes" or codecs[0].get("configuration", {}).get("endian") == "big":
            return None
        if checksum := names[-1:] == ["crc32c"]:
            names.pop()
        if len(names) > 1 or not {*names} <= {*_COMPRESSORS}:
            return None
        return cls(names[0] if names else None, checksum)

    @classmethod
    def of_format_2(cls, metadata: Mapping[str, Any]) -> Self | None:
        name = (metadata["compressor"] or {"id": None})["id"]
        plain = not metadata.get("filters") and metadata["order"] == "C"
        return cls(name, checksum=False) if plain and name in (None, *_COMPRESSORS) else None

    @property
    def added_bytes(self) -> int:
        return 4 * self.checksum

    def decode(self, content: Buffer, values: np.ndarray) -> None:
        """Fill a contiguous array, or raise an error if ``content`` is not a chunk of its size."""
        import google_crc32c
        from numcodecs import VLenUTF8, get_codec

        if self.checksum:
            if len(content) <= 4 or google_crc32c.value(bytes(content)) != _INTACT:
                raise ValueError("its checksum does not match")
            content = memoryview(content)[:-4]
        flat = values.reshape(-1)
        if self.compressor:
            codec = get_codec({"id": self.compressor})
            # A codec says nothing if it fills only part of the array.
            if _declared_size(self.compressor, content) == flat.nbytes and flat.dtype != object:
                codec.decode(content, flat.view(np.uint8))
                return
            content = codec.decode(content)
        if flat.dtype == object:
            flat[:] = VLenUTF8().decode(content).reshape(flat.shape)
        elif len(content) == flat.nbytes:
            flat[:] = np.frombuffer(content, flat.dtype)
        else:
            raise ValueError(_OTHER_ARRAY)


def _declared_size(compressor: str, content: Buffer) -> int | None:
    """Return the number of decoded bytes that a header promises, if it does."""

    def number(start: int, length: int) -> int:
        return int.from_bytes(content[start : start + length], "little")

    if compressor == "blosc":
        # Blosc would read past the end of a file that is cut short.
        if not 16 <= number(12, 4) <= len(content):
            raise ValueError("it is cut short")
        return number(4, 4)
    if compressor == "zstd":
        # The frame's descriptor says whether a size of four bytes follows it, or the window's.
        return {0b101_00000: number(5, 4), 0b100_00000: number(6, 4)}.get(number(4, 1) & ~0b100)
    return None
