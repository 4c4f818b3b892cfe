"""Plans and Dask graphs, on arrays without labels.

``source`` describes an array, ``plan`` chooses a ``schedule`` for a ``job``, and ``sweeps`` streams
the scheduled blocks. ``by_stimulus``, ``by_neuron`` and ``by_sketch`` turn them into terms, and
``run`` drives it.
"""
