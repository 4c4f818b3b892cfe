"""Plans and Dask graphs, on arrays without labels.

``source`` describes an array, ``plan`` chooses a ``schedule`` for a ``job``, ``sweeps`` streams
the scheduled blocks, and ``routes`` turns them into terms.
"""
