"""`tune`: finds the knobs with which each kernel runs fastest on this kind of processor.

`tasks.py` turns what the user gave into tasks. `tuner.py` shares the budget among them, and `search.py` proposes the
candidates for one. `measure.py` checks and times those, in a process of its own (`sandbox.py`), here or on other
machines (`cluster.py`). `model_tuner.py` decides what needs runs of the whole program.
"""

from cinn_py.tuning.api import tune
from cinn_py.tuning.results import TunedKernel, Tuning

__all__ = ["TunedKernel", "Tuning", "tune"]
