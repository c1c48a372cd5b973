"""In-place updates: puts the new values of updated inputs in the caller's arrays.

The graph is functional: an update is one more output, which is first given an allocation of its own. It moves into the
input's array, and costs no copy, if its kernel runs after every other reader of the old value and after every kernel
that can fail. Otherwise it is copied there at the very end.

Partial writes go last of all. To state, they happen in place even if a kernel that reads their result can fail.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cinn_py.graph import patterns
from cinn_py.graph.foreach import map_rows
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Input, Node, Result, State, Value
from cinn_py.graph.passes.buffers import Allocation, Argument, Placement, Storage, View, own_allocation, place, whole_of
from cinn_py.graph.passes.fusion import Group
from cinn_py.ir.shapes import strides_of
from cinn_py.ops.partial_writes import PARTIAL_WRITES, write_scattered


def place_with_updates(
    inputs: Sequence[Input],
    outputs: Sequence[Value],
    groups: Sequence[Group],
    overwrites: Mapping[int, int],
    implementations: Sequence[Implementation],
) -> Placement:
    """Like `place`, but `overwrites` maps the positions of some outputs to the inputs that they replace."""
    if not overwrites:
        return place(inputs, outputs, groups)
    updates = {outputs[position] for position in overwrites}
    # Where an update is an output too, it is the output that is the copy.
    both = [position for position, value in enumerate(outputs) if value in updates and position not in overwrites]
    copies, copying = _copies([outputs[position] for position in both], implementations)
    outputs = list((dict(enumerate(outputs)) | dict(zip(both, copies, strict=True))).values())
    allocations = {position: own_allocation(outputs[position]) for position in overwrites}
    placement = place(inputs, outputs, [*groups, *copying], allocations)
    targets = {allocations[position]: Argument(feed) for position, feed in overwrites.items()}

    uses = _Uses(placement)
    chains = {allocation: uses.update_chain(allocation, targets) for allocation in targets}
    changing = {allocation for update_chain in chains.values() for allocation in update_chain}
    patched = changing & {
        placement.views[k.outputs[0]].storage for k in placement.kernels if k.nodes[-1].op in PARTIAL_WRITES
    }
    uses = _Uses(_postpone(_postpone(placement, changing), patched))
    moves: dict[Storage, Storage] = {}
    for allocation, target in targets.items():
        is_atomic = not (isinstance(inputs[target.position], State) and allocation in patched)
        fitting = [
            allocations
            for allocations in (chains[allocation], [allocation])
            if uses.may_replace(target, allocations[0], is_atomic)
        ]
        moves |= dict.fromkeys(fitting[0] if fitting else (), target)
    views = {x: replace(view, storage=moves.get(view.storage, view.storage)) for x, view in placement.views.items()}
    kernels = [_in_place_form(kernel, views) for kernel in uses.kernels]

    waiting = {Input("", inputs[to.position].shape, inputs[to.position].dtype): at for at, to in targets.items()}
    waiting = {value: allocation for value, allocation in waiting.items() if allocation not in moves}
    copies, copying = _copies(list(waiting), implementations)
    for (value, allocation), copy in zip(waiting.items(), copies, strict=True):
        views[value], views[copy] = whole_of(allocation, value), whole_of(targets[allocation], copy)
    return Placement([*kernels, *copying], views)


def _copies(values: Sequence[Value], implementations: Sequence[Implementation]) -> tuple[list[Value], list[Group]]:
    copies = map_rows("identity", [[value] for value in values])
    nodes = dict.fromkeys(x.node for x in copies if isinstance(x, Result))
    return copies, [Group((node,), next(x for x in implementations if node.op in x.anchors)) for node in nodes]


def _postpone(placement: Placement, allocations: set[Storage]) -> Placement:
    """Moves the kernels that write `allocations`, and all that depend on them, after the others."""
    early, late, changed = [], [], set[Storage]()
    for kernel in placement.kernels:
        read, written = ({placement.views[x].storage for x in side} for side in (kernel.inputs, kernel.outputs))
        if written & allocations or read & changed:
            late.append(kernel)
            changed |= written
        else:
            early.append(kernel)
    return Placement(early + late, placement.views)


class _Uses:
    """Which kernels, by their number, read and write each storage."""

    def __init__(self, placement: Placement) -> None:
        self.kernels, self._views = placement.kernels, placement.views
        self._reads: dict[Storage, list[tuple[int, Value]]] = defaultdict(list)
        self._writes: dict[Storage, list[tuple[int, Value]]] = defaultdict(list)
        self._replaceable: dict[Value, Sequence[Value]] = {}
        self._last_to_fail = -1
        for step, kernel in enumerate(self.kernels):
            for uses, values in ((self._reads, kernel.inputs), (self._writes, kernel.outputs)):
                for value in values:
                    uses[self._views[value].storage].append((step, value))
            self._replaceable |= _replaceable_operands(kernel)
            if any(patterns.can_fail(node.traced) and not _is_prechecked(node) for node in kernel.nodes):
                self._last_to_fail = step

    def may_replace(self, old: Storage, new: Storage, is_atomic: bool) -> bool:
        """Whether `new` can lie in the caller's array `old`. If `is_atomic`, nothing may fail once it is written."""
        is_late = not is_atomic or all(step > self._last_to_fail for step, _ in self._writes[new])
        return is_late and self._may_share(old, new)

    def update_chain(self, allocation: Allocation, targets: Mapping[Allocation, Argument]) -> list[Storage]:
        """The allocations of an input's successive values, if each can overwrite the one before."""
        chain: list[Storage] = [allocation]
        while sources := self._sources(chain[0]):
            if targets[allocation] in sources:
                return chain
            passing = [storage for storage in sources if isinstance(storage, Allocation) and storage not in targets]
            earlier = [storage for storage in passing if self._may_share(storage, chain[0])]
            if not earlier:
                break
            chain.insert(0, earlier[0])
        return [allocation]

    def _sources(self, storage: Storage) -> list[Storage]:
        """The inputs that the only kernel writing `storage` may overwrite in place."""
        if len(writes := self._writes[storage]) != 1:
            return []
        result = writes[0][1]
        return [self._views[x].storage for x in self._replaceable[result] if self._coincide(x, result)]

    def _coincide(self, a: Value, b: Value) -> bool:
        return (
            (a.shape, a.dtype) == (b.shape, b.dtype)
            and _fills_storage(a, self._views[a])
            and _fills_storage(b, self._views[b])
        )

    def _may_share(self, old: Storage, new: Storage) -> bool:
        return all(
            read < written or (read == written and x in self._replaceable[result] and self._coincide(x, result))
            for written, result in self._writes[new]
            for read, x in self._reads[old]
        )


def _is_prechecked(node: Node) -> bool:
    """Only `as_partial_writes` gives a scatter its old value, and it has the indices checked beforehand."""
    return node.op is write_scattered and node.named_args["old"] is not None


def _fills_storage(value: Value, view: View) -> bool:
    is_all = not isinstance(view.storage, Allocation) or view.storage.bytes == own_allocation(value).bytes
    return bool(is_all and view.offset == 0 and view.strides == strides_of(value.shape))


def _replaceable_operands(kernel: Group) -> dict[Value, Sequence[Value]]:
    """For each result, the inputs that it may overwrite: the kernel reads no element after storing over it."""
    last = kernel.nodes[-1]
    if not last.op.overwrites:
        return {y: [x for x in kernel.inputs if _is_read_in_place(x, kernel.nodes)] for y in last.results}
    inputs, reads = set(kernel.inputs), Counter(x for node in kernel.nodes for x in node.operands)
    declared = zip(last.results, last.op.overwrites(**last.named_args), strict=True)
    return {y: [x for x in own if x in inputs and reads[x] == own.count(x)] for y, own in declared}


def _is_read_in_place(x: Value, nodes: Sequence[Node]) -> bool:
    derived = {x}
    for node in nodes:
        if not derived.isdisjoint(node.operands):
            if not patterns.is_elementwise(node) or node.results[0].shape != x.shape:
                return False
            derived.add(node.results[0])
    return True


def _in_place_form(kernel: Group, views: Mapping[Value, View]) -> Group:
    """The kernel with its op's `in_place` settings, if each result lies over an operand that it may overwrite."""
    *earlier, last = kernel.nodes
    if not last.op.in_place:
        return kernel
    for y, operands in _replaceable_operands(kernel).items():
        if not any((views[x].storage, views[x].offset) == (views[y].storage, views[y].offset) for x in operands):
            return kernel
    node = Node(last.op, tuple({**last.named_args, **last.op.in_place}.values()), last.layer)
    node.results = last.results  # the same value, made with less work
    return replace(kernel, nodes=(*earlier, node))
