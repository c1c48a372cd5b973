"""The ways in which a graph reaches the compiler."""

import importlib

from cinn_py.ir import dtypes
from tests.fuzzing.growing import builder_scope

NAMES = ("builder", "paddle", "torch")


class FrontEnd:
    """The Builder, which can express every graph. The frameworks narrow that."""

    dtypes = dtypes.ALL
    lacks = frozenset()
    """Methods of the Builder, and "updates" of inputs."""
    takes_any_size = True
    """Whether empty tensors, and the sizes that are refused, are those of the reference."""

    def spells(self, name, *args):
        """Whether it has the op with these arguments, of which tensors are the Builder's values."""
        return True

    def program(self, graph):
        """The program, and the line behind each of its inputs."""
        scope = graph.evaluate(builder_scope(graph))
        outputs = [(f"y{i}", scope[name]) for i, name in enumerate(graph.outputs)]
        program = scope["b"].build(outputs, updates={scope[old]: scope[new] for old, new in graph.updates.items()})
        return program, [spec.name for spec in program.inputs]

    def may_refuse(self, graph, inputs, error):
        """Whether this ShapeError is right for these inputs, although the reference has a result."""
        return False


def front_end_named(name):
    """A framework is imported only for its own graphs."""
    return FrontEnd() if name == "builder" else importlib.import_module(f"tests.fuzzing.through_{name}").FRONT_END
