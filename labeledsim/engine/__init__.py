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
)
from labeledsim.engine.routes.encoding import Encoding, encode, encoding_route
from labeledsim.engine.routes.matrices import Analysis, Form, matrices_route
from labeledsim.engine.routes.mixing import Mixing, mix_neurons
from labeledsim.engine.routes.neuronwise import (
    Neuronwise,
    map_neurons,
    map_populations,
    sum_neurons,
)
from labeledsim.engine.routes.selection import analyse, measure, plan_measure, terms_routes
from labeledsim.engine.routes.terms import Measure, Wanted
from labeledsim.engine.run import Plan, combine
from labeledsim.engine.source import FILE, Axes, GivenGram, Source, file_behind

__all__ = [
    "CHUNK_BYTES",
    "FILE",
    "Analysis",
    "Axes",
    "Encoding",
    "Form",
    "GivenGram",
    "Graph",
    "Grid",
    "Job",
    "Measure",
    "Missing",
    "Mixing",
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
    "encode",
    "encoding_route",
    "file_behind",
    "find_device",
    "find_resources",
    "grow_chunk",
    "lazy_snapshot",
    "map_neurons",
    "map_populations",
    "matrices_route",
    "measure",
    "mix_neurons",
    "plan_measure",
    "require_task_graphs",
    "stretches",
    "sum_neurons",
    "terms_routes",
]
