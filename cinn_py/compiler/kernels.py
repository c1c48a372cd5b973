"""From a group of nodes to a scheduled loop tree."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from cinn_py import ir, ops
from cinn_py.compiler.steps import reduction_flops, step_for, work_of
from cinn_py.compiler.user_strategies import CustomOp, original_of
from cinn_py.cpu import IMPLEMENTATIONS
from cinn_py.graph import patterns
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.inference import TracedOp, exact_key
from cinn_py.graph.nodes import Value
from cinn_py.graph.passes.buffers import View
from cinn_py.graph.passes.fusion import Group
from cinn_py.ir.dtypes import itemsize
from cinn_py.ir.tensor import Stage, stages_of
from cinn_py.ir.tracing import tracing
from cinn_py.ops.partial_writes import PARTIAL_WRITES
from cinn_py.runtime.image import Step
from cinn_py.schedules import Schedule
from cinn_py.schedules.autoscheduler import schedule_automatically
from cinn_py.schedules.strategies.common import inline_all_but
from cinn_py.schedules.strategies.streaming import stream_outputs
from cinn_py.schedules.strategy import BuiltIn, Call, Knobs
from cinn_py.target import Target

_MOST_PLAIN_STEPS = 2**23


def identity_of(group: Group, views: Mapping[Value, View]) -> Hashable:
    """A key that is equal for groups that one kernel can serve."""
    values = [*group.inputs, *(result for node in group.nodes for result in node.results)]
    names = {value: f"%{position}" for position, value in enumerate(values)}
    layouts = tuple([(value.shape, value.dtype, views[value].strides) for value in (*group.inputs, *group.outputs)])
    calls = tuple([(node.op, exact_key(node.arguments(names.__getitem__))) for node in group.nodes])
    return layouts, calls


def arguments_of(group: Group, views: Mapping[Value, View]) -> tuple[list[View], tuple[ir.Extent, ...]]:
    """What the group's kernel is called on, and the lengths of the tensors if it runs over a list."""
    if not group.batch:
        return [views[value] for value in (*group.inputs, *group.outputs)], ()
    places = [(views[x], at * itemsize(x.dtype)) for x, at in group.batch.arguments]
    return [View(x.storage, x.offset + at, x.strides) for x, at in places], tuple([x.size for x in group.outputs])


def scheduled(
    group: Group, views: Mapping[Value, View], knobs: Knobs, cpu: Target, runs_once: bool, outgrows_cache: bool
) -> tuple[Schedule, list[ir.Tensor]]:
    """The group's schedule, and its inputs."""
    tensors = {value: ir.placeholder(value.shape, value.dtype, f"in{i}") for i, value in enumerate(group.inputs)}
    inputs, calls, requirements = list(tensors.values()), list[Call](), []
    marked = [node for node in group.nodes if isinstance(node.op, CustomOp)][-1:]
    own_call, packed = None, list[Stage]()
    for node in group.nodes:
        arguments = node.arguments(tensors.__getitem__)
        with tracing(node.op.name) as trace:
            result = node.op.function(*arguments)
        requirements += trace.requirements
        results = [result] if isinstance(result, ir.Tensor) else list(result)
        is_anchor = not patterns.is_injective(node.traced) or (group.implementation and group.nodes == (node,))
        if is_anchor or (node in marked and not calls):
            earlier = set(stages_of(tensors[operand] for operand in node.operands))
            own = [stage for stage in stages_of(results) if stage not in earlier]
            by_name = dict(zip(node.op.signature.parameters, arguments, strict=True))
            feeder = calls[-1] if calls else None
            calls.append(Call(original_of(node.op), by_name, own, feeder, outgrows_cache=outgrows_cache))
        own_call = calls[-1] if node in marked else own_call
        packed += results[0].stages if group.implementation and node.op is group.implementation.packing else ()
        tensors.update(zip(node.results, results, strict=True))
    outputs: list[ir.Tensor] = []
    for tensor in (tensors[value] for value in group.outputs):
        # A reduction is followed by a copy, so that its accumulators can stay in registers until they are final.
        needs_copy = not tensor.stages or tensor.stages[-1].init or tensor in outputs
        outputs.append(ops.identity(tensor) if needs_copy else tensor)
    for tensor, value in zip((*inputs, *outputs), (*group.inputs, *group.outputs), strict=True):
        tensor.strides = views[value].strides
    schedule = Schedule(outputs)
    for requirement in requirements:
        schedule.require(requirement.condition, requirement.message)
    if group.roles:
        last = replace(calls[-1], producers=dict(zip(group.roles, calls[:-1], strict=True)))
        own_call, calls[-1] = last if own_call is calls[-1] else own_call, last

    def built_in(s: Schedule, knobs: Knobs, cpu: Target) -> None:
        implementation = group.implementation or (own_call and _implementation_alone(own_call))
        if implementation and implementation.strategy:
            implementation.strategy(s, calls[-1], knobs, cpu)
        else:
            schedule_automatically(s, knobs, cpu)
            if outgrows_cache:
                stream_outputs(s, knobs)

    if own_call and isinstance(op := marked[0].op, CustomOp):
        op.strategy(schedule, _isolate(schedule, own_call, packed, built_in), knobs, cpu)
    elif runs_once and is_quick(group):
        inline_all_but(schedule, ())
    else:
        built_in(schedule, knobs, cpu)
    return schedule, inputs


def _implementation_alone(call: Call) -> Implementation | None:
    """The implementation for an op that a user's strategy has kept from its usual kernel."""
    return next((x for x in IMPLEMENTATIONS if call.op in x.anchors and not x.absorb), None)


def is_quick(group: Group) -> bool:
    """Whether plain loops would be done sooner than fast ones could be compiled."""
    if any(stage.is_routine for node in group.nodes for stage in stages_of(node.traced.outputs)):
        return False
    steps = (patterns.reductions_in(node.traced) + ir.estimate(node.results[0].size) for node in group.nodes)
    return sum(steps) <= _MOST_PLAIN_STEPS


def _isolate(s: Schedule, call: Call, packed: Sequence[Stage], built_in: BuiltIn) -> Call:
    """Inline the ops that are fused around `call`, so that a user's strategy meets the same stages in any model.

    Those are the op's own, but for the last: the output stands for that, unless it is a reduction or a routine.
    """
    inline_all_but(s, [*call.stages[:-1], *packed])
    prepared = str(s)

    def from_the_start(s: Schedule, knobs: Knobs, cpu: Target) -> None:
        if str(s) == prepared:  # it may place some of the stages that were inlined
            s.reset()
        built_in(s, knobs, cpu)

    return replace(call, stages=[stage for stage in call.stages if stage in s.stages], built_in=from_the_start)


def name_of(group: Group) -> str:
    nodes = (*group.nodes, group.batch.node) if group.batch else group.nodes
    return "_".join(list(dict.fromkeys(node.op.name for node in nodes if node.op is not ops.full))[:4]) or "full"


def describe(group: Group, counts_work: bool = True) -> Step:
    nodes = [node for node in group.nodes if node.op is not ops.full] or group.nodes
    layers = tuple(dict.fromkeys(node.layer for node in nodes if node.layer))
    if not counts_work:
        return Step(name_of(group), (), layers, "", 0, 0)
    arithmetic = [node for node in nodes if _is_arithmetic(node.traced)]
    flops = [product for node in nodes for product in reduction_flops(node.traced.outputs)]
    flops += [result.shape for node in arithmetic for result in node.results]
    last = group.nodes[-1]
    flops += group.implementation.flops(last) if group.implementation and group.implementation.flops else []
    work = work_of(flops, group.inputs, group.outputs)
    if last.op in PARTIAL_WRITES and last.named_args["old"] is None:  # it stores only its last operand
        work = work._replace(bytes=work_of((), group.inputs, last.operands[-1:]).bytes)
    return step_for(name_of(group), tuple([node.op.name for node in nodes]), layers, work)


def _is_arithmetic(traced: TracedOp) -> bool:
    if traced.has_own_kernel:
        return not patterns.reductions_in(traced)
    return patterns.is_injective(traced) and not patterns.only_moves(traced)
