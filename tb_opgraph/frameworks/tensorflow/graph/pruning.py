"""The ops that can run. The runtime drops each one that no result and no effect needs."""

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import LOOPS, VARIABLE_DEFINITIONS, is_report
from tb_opgraph.model.capture import EAGER_ATTR
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.model.snapshot import Op


def live_ops(flat: FlatGraph, flow: Dataflow) -> list[bool]:
    """By op; needs the phases. Dead are, for instance, the gradients of the batch and of frozen
    layers, and the call of a cell by which Keras learns its output's shape.

    A call, loop or branch keeps only the outputs that are used.
    """
    ops = flat.ops
    live = [False] * len(ops)
    stack = [index for index, op in enumerate(ops) if _has_effect(op)]
    for index in _results(flat, flow):
        stack += [index, *(r for frame in flat.bodies.get(index, ()) for r in frame.results)]
    while stack:
        index = stack.pop()
        if live[index]:
            continue
        live[index] = True
        edges = list(zip(flat.sources[index], flat.ports[index], strict=True))
        if frames := flat.bodies.get(index):
            # It needs what decides its course. The inner ops ask for their own arguments.
            is_loop = ops[index].type in LOOPS
            stack += frames[0].results if is_loop else ()
            edges = edges[:1] if frames[0].role and not is_loop else []
        for source, port in edges:
            stack += [source, *(flat.results_behind(source, port) if source in flat.bodies else ())]
        stack += [flat.by_name[name] for name in ops[index].control_inputs if name in flat.by_name]
        if (caller := flat.frame_of[index].caller) is not None:
            stack.append(caller)
    return live


def _has_effect(op: Op) -> bool:
    return op.kind in ("write", "collective", "python") or op.type == "Assert" or is_report(op.type)


def _results(flat: FlatGraph, flow: Dataflow) -> list[int]:
    """The top-level ops whose values are asked for."""
    ops, top = flat.ops, flat.frames[0].members if flat.frames else []
    eager = {index for index in top if ops[index].details.attr(EAGER_ATTR)}
    used = eager.union(source for index in top for source in flat.sources[index])
    ends = [index for index in top if index not in used]
    trains = any(ops[index].phase == "optimizer" for index in flow.writes)
    if any(ops[index].type in VARIABLE_DEFINITIONS for index in top):
        # A session can fetch any op, but hardly a gradient that its optimizer does not take.
        return [index for index in ends if not trains or ops[index].phase != "backward"]
    if returned := [index for index in ends if _is_returned(ops[index])]:
        return [*eager, *returned]
    if all(i in eager or ops[i].kind == "call" or ops[i].is_plumbing for i in top):
        return top  # Python calls each function of the step for all of its results
    return [*eager, *(() if trains else ends)]


def _is_returned(op: Op) -> bool:
    return op.type == "_Retval" or unnumbered(op.name) == op.type == "Identity"
