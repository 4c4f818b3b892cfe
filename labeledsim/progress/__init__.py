"""Show how far long work has come, and stop it when nobody waits for it any more.

Every long loop goes through ``kernels.steps.steps``, which hands it to the thread's current
``Work``. That counts the steps for a bar to read, and checks before each one whether to go on.
"""

from labeledsim.progress.bar import set_options
from labeledsim.progress.graphs import on_threads, with_bar
from labeledsim.progress.tasks import TaskWork
from labeledsim.progress.work import Work

__all__ = ["TaskWork", "Work", "on_threads", "set_options", "with_bar"]
