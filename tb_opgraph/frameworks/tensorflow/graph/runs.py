"""How often each op runs in one step, as far as the graph alone tells."""

import operator
from collections.abc import Callable

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.op_types import LOOPS
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.columns import Categories

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Maximum": max,
    "Minimum": min,
}
# Of a scalar, the largest and the smallest element are itself.
_RELAYS = frozenset({"Identity", "Cast", "Max", "Min", "_Retval"})
# Working out a recurrent layer's backward loop looks at about 40 ops. The limit ends cycles.
_MAX_OPS_SEEN = 150


def runs_per_step(flat: FlatGraph, live: Mask) -> Categories[int | None]:
    """By op. None in a branch, and in a loop whose number of turns depends on the data."""
    of_frame: dict[Frame, int | None] = {}
    for frame in flat.frames:
        outer = 1 if frame.outer is None else of_frame[frame.outer]
        own: int | None = None if frame.role else 1
        if frame.role in ("body", "cond") and frame.caller is not None:
            turns = turns_of(flat, frame.caller)
            own = None if turns is None else turns + (frame.role == "cond")
        of_frame[frame] = None if outer is None or own is None else outer * own
    runs = flat.frame_of.mapped(of_frame.__getitem__)
    runs.values = [*runs.values, None, 0]
    runs[np.flatnonzero(_behind_switches(flat))] = None
    runs[~live] = 0
    return runs


def turns_of(flat: FlatGraph, loop: int) -> int | None:
    """Where the loop's condition only compares counters with known bounds:

    cond    LogicalAnd(Less(counter, 50), Less(time, StridedSlice(Shape(x))))
    body    AddV2(counter, 1), AddV2(time, 1)
    """
    return _WholeNumbers(flat).turns(loop)


def _behind_switches(flat: FlatGraph) -> list[int]:
    """In TensorFlow 1, a Switch opens a branch or a loop, and a Merge or an Exit ends it."""
    depths = [0] * len(flat.ops)
    if "Switch" not in flat.types.values:
        return depths
    for index, (op, sources) in enumerate(zip(flat.ops, flat.sources, strict=True)):
        starts_loop = any(flat.ops[source].type == "Enter" for source in sources)
        ends = op.type == "Exit" or (op.type == "Merge" and not starts_loop)
        depth = max((depths[source] for source in sources if source < index), default=0)
        depths[index] = max(depth + (op.type in ("Switch", "RefSwitch")) - ends, 0)
    return depths


class _WholeNumbers:
    """Works out scalars from constants and known shapes. None where anything else comes in."""

    def __init__(self, flat: FlatGraph) -> None:
        self._flat, self._seen = flat, 0

    def turns(self, loop: int) -> int | None:
        results = self._flat.bodies[loop][0].results
        return self._turns_until_false(results[0], loop) if results else None

    def _turns_until_false(self, test: int, loop: int) -> int | None:
        op_type, sources = self._flat.ops[test].type, self._flat.sources[test]
        self._seen += 1
        if self._seen > _MAX_OPS_SEEN or not sources:
            return None
        if op_type in _RELAYS or op_type == "LogicalAnd":
            parts = sources if op_type == "LogicalAnd" else sources[:1]
            limits = [self._turns_until_false(part, loop) for part in parts]
            return None if None in limits else min(limit or 0 for limit in limits)
        arguments = self._flat.bodies[loop][0].arguments
        if op_type not in ("Less", "LessEqual") or sources[0] not in arguments:
            return None
        counter = self._counter(loop, arguments.index(sources[0]))
        bound = self._input(test, 1)
        if counter is None or bound is None or counter[1] <= 0:
            return None
        start, stride = counter
        return max(-((start - bound - (op_type == "LessEqual")) // stride), 0)

    def _counter(self, loop: int, position: int) -> tuple[int, int] | None:
        """The start and the stride of one of a loop's values."""
        flat, body = self._flat, self._flat.bodies[loop][-1]
        if position >= min(len(body.results), len(body.arguments)):
            return None
        argument, result = body.arguments[position], body.results[position]
        while flat.ops[result].type in _RELAYS and [] < flat.sources[result][:1] < [result]:
            result = flat.sources[result][0]
        stride = 0 if result == argument else None
        if flat.ops[result].type in ("Add", "AddV2") and flat.sources[result][:1] == [argument]:
            stride = self._input(result, 1)
        start = None if stride is None else self._input(loop, position)
        return None if start is None or stride is None else (start, stride)

    def _input(self, index: int, position: int) -> int | None:
        flat = self._flat
        self._seen += 1
        if self._seen > _MAX_OPS_SEEN or position >= len(flat.sources[index]):
            return None
        return self._value(flat.sources[index][position], flat.ports[index][position])

    def _value(self, index: int, port: int) -> int | None:
        flat, op = self._flat, self._flat.ops[index]
        if op.type == "Const":
            values = _constant(op.details.attr("value"))
            return values[0] if len(values) == 1 else None
        if op.type in _RELAYS:
            return self._input(index, 0)
        if op.type in _ARITHMETIC:
            left, right = self._input(index, 0), self._input(index, 1)
            return None if left is None or right is None else _ARITHMETIC[op.type](left, right)
        if op.type == "StridedSlice":
            return self._size_of_axis(index)
        if op.type == "_Arg":
            return self._argument(index)
        if op.type in LOOPS and index in flat.bodies:
            # A backward loop runs as often as the forward loop's counter says.
            counter = self._counter(index, port)
            turns = self.turns(index) if counter and counter[1] else 0
            return None if counter is None or turns is None else counter[0] + counter[1] * turns
        results = flat.results_behind(index, port) if index in flat.bodies else ()
        return self._input(results[0], 0) if len(results) == 1 else None

    def _argument(self, index: int) -> int | None:
        frame = self._flat.frame_of[index]
        if frame.role not in ("body", "cond") or frame.caller is None:
            return self._input(index, 0)
        counter = self._counter(frame.caller, index - frame.members[0])
        return counter[0] if counter and not counter[1] else None

    def _size_of_axis(self, index: int) -> int | None:
        """`tf.shape(x)[axis]`."""
        flat = self._flat
        axis = self._input(index, 1)
        if axis is None or flat.ops[index].details.attr("shrink_axis_mask") != 1:
            return None
        shape_op = flat.sources[index][0]
        if flat.ops[shape_op].type == "Const":
            sizes: tuple[int | None, ...] = _constant(flat.ops[shape_op].details.attr("value"))
        elif flat.ops[shape_op].type == "Shape" and flat.sources[shape_op]:
            outputs, port = flat.ops[flat.sources[shape_op][0]].outputs, flat.ports[shape_op][0]
            sizes = (outputs[port].shape if outputs and port < len(outputs) else None) or ()
        else:
            return None
        return sizes[axis] if -len(sizes) <= axis < len(sizes) else None


def _constant(tensor: object) -> tuple[int, ...]:
    values = tensor.get("values") if isinstance(tensor, dict) else None
    return tuple(values) if isinstance(values, list) and {*map(type, values)} == {int} else ()
