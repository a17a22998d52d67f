"""The path of the module that each call of a recorded step ran in."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from tb_opgraph.capture.pytorch.recorded import PytorchStep
from tb_opgraph.capture.pytorch.wiring import Variables
from tb_opgraph.readers.pytorch.op_types import kind_of
from tb_opgraph.readers.pytorch.roles import Role

_MAX_SKIPPED = 16


def modules_of_calls(step: PytorchStep, variables: Variables) -> dict[int, str | None]:
    """By call, where it ran in a module."""
    paths = step.model.paths
    found: dict[int, str | None] = {}
    called = {paths.get(module) for context in step.contexts for module in context.modules}
    # By call: the modules that were running when the backward node around it began.
    around_node: list[tuple[int, ...] | None] = []
    for index, (call, context) in enumerate(zip(step.calls, step.contexts, strict=True)):
        outer = around_node[call.parent] if call.parent >= 0 else None
        around_node.append(context.modules if call.role in (Role.NODE, Role.ENGINE) else outer)
        is_inner = call.parent >= 0 and step.calls[call.parent].role == Role.OP
        if context.modules == around_node[-1] or (
            is_inner and context == step.contexts[call.parent]
        ):
            continue
        path = next((paths[each] for each in reversed(context.modules) if each in paths), None)
        # MultiheadAttention never calls its `out_proj`, and hands that one's weights to an op.
        weights = filter(None, map(variables.of, step.executions[index].inputs))
        owners = {each.layer for each in weights}
        if path is not None and len(owners) == 1 and (owner := owners.pop()) not in called:
            path = owner if owner and owner.startswith(path) else path
        if path is not None:
            found[index] = path
    return dict(_recomputed(step, variables, found)) | found


def _recomputed(
    step: PytorchStep, variables: Variables, found: Mapping[int, str | None]
) -> Iterator[tuple[int, str | None]]:
    """A checkpoint's second run lacks the module around it, and on a GPU no module is seen at all,
    as it is in autograd's thread. It repeats the ops of the first run, and a weight tells which.
    """

    def trait(index: int) -> tuple[object, ...]:
        return step.calls[index].name, *(each.shape for each in step.executions[index].inputs)

    def weighted(index: int) -> tuple[object, ...] | None:
        if kind_of(step.calls[index].name) != "matmul":
            return None
        weights = frozenset(filter(None, map(variables.of, step.executions[index].inputs)))
        return (weights, *trait(index)) if weights else None

    forward: list[int] = []
    runs: defaultdict[int, list[int]] = defaultdict(list)
    for index, call in enumerate(step.calls):
        outer = step.calls[call.parent] if call.parent >= 0 else None
        if call.role != Role.OP or (outer and outer.name.startswith("aten::")):
            continue
        if outer and outer.role == Role.NODE:
            # Unlike the node's own ops, these are recorded by autograd.
            if step.executions[index].sequence >= 0:
                runs[call.parent].append(index)
        elif index in found:
            forward.append(index)
    places = {weighted(index): place for place, index in enumerate(forward)} if runs else {}
    places.pop(None, None)
    for run in runs.values():
        known = (
            (at, places[key]) for at, each in enumerate(run) if (key := weighted(each)) in places
        )
        if (anchor := next(known, None)) is None:
            continue
        for repeats, direction in ((run[anchor[0] :], 1), (run[anchor[0] :: -1], -1)):
            place = anchor[1]
            for index in repeats:
                # An op that takes nothing to differentiate, such as a mask, is in one list only.
                ahead = range(place, place + _MAX_SKIPPED * direction, direction)
                same = (
                    n for n in ahead if 0 <= n < len(forward) and trait(forward[n]) == trait(index)
                )
                if (match := next(same, None)) is not None:
                    yield index, found[forward[match]]
                    place = match + direction
