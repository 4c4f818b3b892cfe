"""Ways into the data model, and stores.

====================  ===========================================================================
``open``, ``save``    ``stores`` calls ``files`` for one path and ``archives`` for many. ``places``
                      makes a URL behave as a path, and ``brainscore`` renames an assembly's parts.
The formats           ``zarr_format``, with ``zarr_chunks`` for our own stores; ``netcdf_format``.
What both must hold   ``encoding``, through ``variables`` and ``attributes``.
Arrays in hand        ``arrays``, through ``containers``, ``tables`` and ``gathering``.
Spikes and models     ``spikes``, ``windows``, ``nwb*`` and ``capture*``.
Under all readers     ``lazy`` puts Dask over a file, in the shapes that ``chunks`` chooses.
====================  ===========================================================================
"""
