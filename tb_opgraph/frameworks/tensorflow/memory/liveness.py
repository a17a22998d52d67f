"""From when until when each result of the graph is needed, with the ops run one by one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.memory.values import SHAPE_READERS, Value, Values

# TensorFlow knows that their gradients need only their results, or nothing.
_INPUTS_NOT_TAPED = frozenset(
    {
        "BiasAdd", "Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Tanh", "Softmax", "LogSoftmax",
        "Exp", "Neg", "Sqrt", "Rsqrt", "Reciprocal", "Identity", "StopGradient", "Transpose",
        "Split", "SplitV", "Pack", "Unpack", "AddN",
    }
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Buffer:
    """A result with memory of its own."""

    value: Value
    # The places of the op that makes it, and of the last one that needs it.
    first: int
    last: int
    # The loops that keep one for each of their turns.
    stacked_by: Sequence[int]


def find_buffers(
    values: Values, running: Sequence[int], eager: set[int], stopped: bool
) -> list[Buffer]:
    """`running` has the ops that are not pruned.

    `eager` ops are neither moved nor merged. If they `stopped`, the tape never let go of anything.
    """
    flat = values.flat
    ends = {caller: flat.inner_range(caller).stop - 1 for caller in flat.bodies}
    place = _places(flat, ends, eager)
    first_of = values.repeats([index for index in running if index not in eager])
    loops = _loops_around(flat)
    shares: dict[Value, Sequence[Value]] = {}
    owners: list[Value] = []
    uses: defaultdict[int, list[Value]] = defaultdict(list)
    for index in running:
        op = flat.ops[index]
        for port in range(1 if op.kind == "result" else len(values.outputs_of(index))):
            if index in first_of:
                shares[index, port] = [(first_of[index], port)]
            elif (shared := values.shared_with((index, port))) is None:
                owners.append((index, port))
            else:
                shares[index, port] = shared
        only_refers = op.is_plumbing or index in ends or (index, 0) in shares
        only_refers |= op.type in SHAPE_READERS
        caller = flat.frame_of[index].caller
        if op.kind == "argument" and caller is not None and flat.ops[caller].kind == "loop":
            uses[place[ends[caller]]].append((index, 0))  # each turn needs it anew
        elif op.kind == "write" or index in eager or not only_refers:
            uses[place[index]] += values.inputs_of(index)
    for index, released in _on_tape(flat, sorted(eager), stopped):
        uses[place[released]] += values.inputs_of(index)
    last = _latest(uses, shares)

    listed: defaultdict[int, list[Value]] = defaultdict(list)
    for index in running:
        if (element := values.appended(index)) is not None:
            listed[last.get((index, 0), 0)].append(element)
    in_list_until = _latest(listed, shares)

    def buffer(value: Value) -> Buffer:
        first, until = place[value[0]], in_list_until.get(value, 0)
        stacked_by = [loop for loop in loops[flat.frame_of[value[0]]] if place[ends[loop]] < until]
        return Buffer(value, first, max(first, last.get(value, 0)), stacked_by)

    return list(map(buffer, owners))


def _on_tape(flat: FlatGraph, eager: Sequence[int], stopped: bool) -> Iterator[tuple[int, int]]:
    """Eager ops whose inputs the tape keeps, each with the op after which it lets them go.

    It keeps whatever a gradient function might look at: both sides of an `AddV2`, for their shapes.
    """
    partners = {op.forward_op: index for index, op in enumerate(flat.ops) if op.forward_op}
    released: dict[int, int] = {}
    for index in eager:
        op = flat.ops[index]
        # A gradient that passes through unchanged has no op. It passes before its inputs' do.
        sources = flat.sources[index] if op.type in ("Add", "AddV2", "Sub", "Identity") else ()
        later = (released[source] for source in sources if source in released)
        end = eager[-1] if stopped else partners.get(op.name) or min(later, default=0)
        if op.phase == "forward" and end:
            released[index] = end
            if op.type not in _INPUTS_NOT_TAPED and index not in flat.bodies:
                yield index, end


def _latest(uses: dict[int, list[Value]], shares: dict[Value, Sequence[Value]]) -> dict[Value, int]:
    """For each value, the last place that uses it or any value that shares its memory."""
    latest: dict[Value, int] = {}
    for place in sorted(uses, reverse=True):
        pending = list(uses[place])
        while pending:
            if (value := pending.pop()) not in latest:
                latest[value] = place
                pending += shares.get(value, ())
    return latest


def _places(flat: FlatGraph, ends: dict[int, int], eager: set[int]) -> list[int]:
    """The order of creation, except that a metric runs as soon as it can, as it really does.

    Keras writes `ArgMax(logits)` after the update, and that would keep the logits all step long.
    """
    ready = list(range(len(flat.ops)))
    for index, op in enumerate(flat.ops):
        is_bound = op.kind in ("argument", "result") or index in ends or index in eager
        if op.phase == "other" and not is_bound and flat.sources[index]:
            ready[index] = min(index, max(ready[ends.get(i, i)] for i in flat.sources[index]))
        elif op.kind == "constant":
            ready[index] = flat.frame_of[index].members[0]
    order = sorted(range(len(ready)), key=ready.__getitem__)
    return sorted(range(len(order)), key=order.__getitem__)


def _loops_around(flat: FlatGraph) -> dict[Frame, tuple[int, ...]]:
    loops: dict[Frame, tuple[int, ...]] = {}
    for frame in flat.frames:
        outer = loops[frame.outer] if frame.outer else ()
        is_loop = frame.caller is not None and flat.ops[frame.caller].kind == "loop"
        loops[frame] = (*outer, frame.caller or 0) if is_loop else outer
    return loops
