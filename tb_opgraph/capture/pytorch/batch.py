"""The examples in a recorded step, where they are not the first axis of what the loop fetched."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from tb_opgraph.capture.notes.batch_shapes import Batch
from tb_opgraph.capture.pytorch.recorded import Execution, PytorchStep
from tb_opgraph.capture.pytorch.wiring import Variables, Wired
from tb_opgraph.model.snapshot import Op, producer
from tb_opgraph.readers.pytorch.roles import Role

# A recurrent cell has few weights.
_WEIGHTS_TRIED = 4


def find_examples(
    step: PytorchStep,
    ops: Mapping[int, Op],
    wired: Sequence[Wired],
    variables: Variables,
    fetched: Batch,
) -> int | None:
    """Of a `fetched` batch, only if its steps in time come first. Else of the model's input."""
    in_model = [
        (step.executions[index], step.contexts[index].modules)
        for index, op in ops.items()
        if op.phase == "forward" and op.parent is None and step.contexts[index].modules
    ]
    given = fetched or _model_input(step, in_model, variables, micro_batches(step, ops))
    shapes = [shape for shape in given if shape[1:]]
    if not shapes:
        return None
    sequences = (
        tensor.shape[1]
        for ran, modules in in_model
        if modules[-1] in step.model.time_first
        for tensor in ran.inputs
        if len(tensor.shape) == 3 and not variables.of(tensor)
    )
    rows = next(sequences, None) or _rows_of_recurrence(wired, variables, shapes[0][0])
    if any(shape[1] == rows for shape in shapes) and all(shape[0] != rows for shape in shapes):
        return rows
    return None if fetched or (rows or 0) % (shapes[0][0] or 1) else shapes[0][0]


def micro_batches(step: PytorchStep, ops: Mapping[int, Op]) -> int:
    """Its backward passes, if they serve one update and each follows a call of the first model."""
    phases = (op.phase for op in ops.values() if op.phase in ("forward", "backward"))
    passes = sum(phase == "backward" for phase, _ in groupby(phases))
    is_one_update = sum(call.role == Role.UPDATE for call in step.calls) == 1
    calls = next((count for count in step.outermost_calls.values() if count), 0)
    return passes if is_one_update and calls == passes > 0 else 1


def _model_input(
    step: PytorchStep,
    in_model: Sequence[tuple[Execution, Sequence[int]]],
    variables: Variables,
    batches: int,
) -> Batch:
    """The shape of the first tensor that the model takes, if it is called once for each batch."""
    # What the model made by itself, such as an LSTM's first state.
    own: set[int] = set()
    for ran, modules in in_model:
        given = (each for each in ran.inputs if each.shape and each.storage not in own)
        if data := [each.shape for each in given if not variables.of(each)]:
            return (data[0],) if step.outermost_calls[modules[0]] == batches else ()
        own.update(each.storage for each in ran.outputs)
    return ()


def _rows_of_recurrence(wired: Sequence[Wired], variables: Variables, turns: int) -> int | None:
    """Of the state in a Python loop of that many turns, each of which takes the last one's."""
    forward = [each for each in wired if each.op.phase == "forward" and each.op.parent is None]
    readers = defaultdict(list)
    for each in (each for each in forward if each.op.kind == "matmul"):
        for weight in set(filter(None, map(variables.of, each.taken))):
            readers[weight].append(each)
    # The last step of a sequence may only be a target.
    loops = [each for each in readers.values() if len(each) > 1 and 0 <= turns - len(each) <= 1]
    for first, second, *_ in loops[:_WEIGHTS_TRIED]:
        later = {first.op.name}
        for each in forward[forward.index(first) : forward.index(second) + 1]:
            if not later.isdisjoint(map(producer, each.inputs)):
                later.add(each.op.name)
        states = [t.shape for t in second.taken if len(t.shape) > 1 and not variables.of(t)]
        if second.op.name in later and states:
            return states[0][0]
    return None
