"""Other programs' Zarr arrays, which are decoded without zarr where their codecs are common."""

from unittest.mock import patch

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)

import labeledsim as ls
from labeledsim.engine import file_behind
from labeledsim.io.chunk_files import ChunkFiles

INDEX_FIRST = ShardingCodec(chunk_shape=(3, 4), index_location="start", index_codecs=[BytesCodec()])
COMMON = {
    "zstd": {},
    "zstd with its checksum": {"compressors": ZstdCodec(checksum=True)},
    "blosc": {"compressors": BloscCodec(cname="zstd")},
    "gzip and CRC": {"compressors": [GzipCodec(), Crc32cCodec()]},
    "raw": {"compressors": None},
    "shards": {"shards": (6, 12)},
    "index first": {"chunks": (6, 12), "serializer": INDEX_FIRST, "compressors": None},
    "format 2": {"zarr_format": 2},
    "format 2, raw": {"zarr_format": 2, "compressors": None},
    "format 2, zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib()},
    "format 2, lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
}
RARE = {
    "transposed": {"filters": TransposeCodec(order=(1, 0))},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "format 2, Fortran": {"zarr_format": 2, "order": "F"},
    "format 2, filtered": {"zarr_format": 2, "filters": numcodecs.Delta("i2")},
}
VALUES = np.random.default_rng(0).integers(2, 999, (14, 27), "i2")
VALUES[:6, :16] = 1  # zarr leaves out these chunks: a whole shard, and a part of the next.


def written(path, values=VALUES, **options):
    options = {"chunks": (3, 4), "fill_value": 1} | options
    zarr.create_array(path, shape=values.shape, dtype=values.dtype, **options)[:] = values
    return path


@pytest.mark.parametrize("kind", COMMON | RARE)
def test_any_box(kind, tmp_path):
    x = ls.open(written(tmp_path / "x.zarr", **(COMMON | RARE)[kind]))
    rng = np.random.default_rng(1)
    corners = [np.sort(rng.integers(0, size + 1, (40, 2))).tolist() for size in x.shape]
    boxes = [(slice(*rows), slice(*columns)) for rows, columns in zip(*corners, strict=True)]
    original = zarr.Array.__getitem__
    with patch.object(zarr.Array, "__getitem__", autospec=True, side_effect=original) as by_zarr:
        for box in [*boxes, np.s_[0:14, 0:27], np.s_[6:9, 4:8]]:
            np.testing.assert_array_equal(file_behind(x.data).read(box), VALUES[box], strict=True)
    assert by_zarr.called == (kind in RARE)


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "emptied", "smaller", "larger"])
@pytest.mark.parametrize("kind", COMMON)
def test_a_file_that_does_not_hold_its_chunk(kind, damage, tmp_path):
    def last_file(path):
        return max(each for each in path.rglob("*[0-9]") if each.is_file())

    file = last_file(path := written(tmp_path / "x.zarr", **COMMON[kind]))
    if damage in ("cut", "emptied"):
        content = file.read_bytes()[: -3 if damage == "cut" else 0]
    else:
        other = VALUES.astype("i1" if damage == "smaller" else "i4")
        content = last_file(written(tmp_path / "y.zarr", other, **COMMON[kind])).read_bytes()
    file.write_bytes(content)
    with pytest.raises(OSError, match=f"{file.name} is corrupt"):
        ls.open(path).compute()


@pytest.mark.parametrize("columns", [400, 8000])  # Zstandard gives these two kinds of header.
def test_large_chunks_fill_their_place_exactly(columns, tmp_path):
    values = np.random.default_rng(0).integers(2, 9, (100, columns), "i4")
    path = written(tmp_path / "x.zarr", values, chunks=values.shape)
    np.testing.assert_array_equal(ls.open(path), values)
    (path / "c/0/0").write_bytes(numcodecs.Zstd().encode(values[:-1]))
    with pytest.raises(OSError, match="another array"):
        ls.open(path).compute()


def test_a_part_of_a_shard_is_read_without_the_rest(tmp_path):
    x = ls.open(written(tmp_path / "x.zarr", VALUES + 1, chunks=(14, 1), shards=(14, 27)))
    with patch.object(ChunkFiles, "read", autospec=True, side_effect=ChunkFiles.read) as read:
        file_behind(x.data).read(np.s_[0:14, 20:24])
    _index, run = (call.args[2] for call in read.call_args_list)
    assert run.stop - run.start < (tmp_path / "x.zarr/c/0/0").stat().st_size / 5
