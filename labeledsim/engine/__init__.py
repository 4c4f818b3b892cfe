"""Plans and Dask graphs. The engine knows nothing of labels, and exports only what is here.

The manual's page on the engine has a diagram and a glossary.
"""

from labeledsim.engine.blocks.grid import Grid
from labeledsim.engine.blocks.prepare import Neurons
from labeledsim.engine.chunking import CHUNK_BYTES, chunk_slices, grow_chunk, stretches
from labeledsim.engine.graph import Graph, Visit
from labeledsim.engine.job import Job, Missing, Sides
from labeledsim.engine.keys import lazy_snapshot
from labeledsim.engine.placement import find_device
from labeledsim.engine.planning.route import Route
from labeledsim.engine.planning.search import check_memory
from labeledsim.engine.resources import (
    TooLittleMemoryError,
    find_resources,
    require_task_graphs,
    too_little_memory,
)
from labeledsim.engine.routes.encoding import Encoding, encode, encoding_route
from labeledsim.engine.routes.many_groups import many_groups_routes
from labeledsim.engine.routes.matrices import Form, analyse, matrices_route
from labeledsim.engine.routes.neuron import neuron_routes
from labeledsim.engine.routes.neuronwise import (
    Neuronwise,
    map_neurons,
    map_populations,
    sum_neurons,
)
from labeledsim.engine.routes.sketch import sketch_routes
from labeledsim.engine.routes.stimulus import stimulus_routes
from labeledsim.engine.routes.terms import Measure, Wanted, measure
from labeledsim.engine.run import Plan, combine, describe_plan
from labeledsim.engine.source import FILE, Axes, GivenGram, Source, file_behind

__all__ = [
    "CHUNK_BYTES",
    "FILE",
    "Axes",
    "Encoding",
    "Form",
    "GivenGram",
    "Graph",
    "Grid",
    "Job",
    "Measure",
    "Missing",
    "Neurons",
    "Neuronwise",
    "Plan",
    "Route",
    "Sides",
    "Source",
    "TooLittleMemoryError",
    "Visit",
    "Wanted",
    "analyse",
    "check_memory",
    "chunk_slices",
    "combine",
    "describe_plan",
    "encode",
    "encoding_route",
    "file_behind",
    "find_device",
    "find_resources",
    "grow_chunk",
    "lazy_snapshot",
    "many_groups_routes",
    "map_neurons",
    "map_populations",
    "matrices_route",
    "measure",
    "neuron_routes",
    "require_task_graphs",
    "sketch_routes",
    "stimulus_routes",
    "stretches",
    "sum_neurons",
    "too_little_memory",
]
