"""Size and decoding speed of one chunk under each codec, on one core."""

import timeit

import numpy as np
from numcodecs import Blosc, Zstd, blosc

if __name__ == "__main__":
    blosc.use_threads = False
    rng = np.random.default_rng(0)
    chunks = rng.poisson(3, 2**22).astype(np.int16), rng.standard_normal(2**21, np.float32)
    codecs = {
        "Blosc LZ4, by bit": Blosc("lz4", 5, Blosc.BITSHUFFLE),
        "Blosc LZ4, by byte": Blosc("lz4", 5, Blosc.SHUFFLE),
        "Blosc Zstandard, by bit": Blosc("zstd", 1, Blosc.BITSHUFFLE),
        "Zstandard (Zarr's default)": Zstd(0),
    }
    print("| Codec | int16 counts | float32 normals |\n|---|---|---|")
    for name, codec in codecs.items():
        cells = []
        for chunk in chunks:
            encoded = codec.encode(chunk)
            seconds = min(timeit.repeat(lambda c=codec, e=encoded: c.decode(e), number=1))
            cells.append(
                f"{len(encoded) / chunk.nbytes:.0%}, {chunk.nbytes / seconds / 1e9:.1f} GB/s"
            )
        print(f"| {name} | {' | '.join(cells)} |")
