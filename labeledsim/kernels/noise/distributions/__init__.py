"""Fit families of distributions to many small samples, and test the mixture.

A *sample* is one neuron's trials at one stimulus. Kernels take it sorted, either as plain values or
as a *histogram*: the distinct counts, and how many trials had each. Every module but ``families``
and ``table_grid`` loads Numba.
"""
