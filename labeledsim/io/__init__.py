"""Ways into the data model, and stores.

``stores`` opens and saves files, and ``arrays`` labels what is in hand. ``spikes`` and ``nwb``
measure responses in ``windows``, whose ``times`` must be on one ``clock``, and ``capture`` takes
them from a model. Under them all, ``places`` makes a URL behave as a path, and ``lazy`` puts Dask
over a file in suitable ``chunks``.
"""
