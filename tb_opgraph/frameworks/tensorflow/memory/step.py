"""What the graph says of its tensors, for a measurement and an estimate alike."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.device_names import is_accelerator, short_device
from tb_opgraph.model.graph import Output
from tb_opgraph.model.memory import Holder, Shape, Tensor, size_in_bytes
from tb_opgraph.model.snapshot import Op, Variable

# The device of a step that never ran, and whose ops ask for none.
_UNPLACED = "default"


def elements(shape: Shape | None) -> int | None:
    return None if shape is None or None in shape else math.prod(size or 0 for size in shape)


class StepTensors:
    def __init__(
        self,
        flat: FlatGraph,
        flow: Dataflow,
        variables: Sequence[Variable],
        notes: CaptureNotes | None,
    ) -> None:
        self.flat, self.flow, self.notes = flat, flow, notes
        self._variables = variables

    @cached_property
    def devices(self) -> list[str]:
        """By op. One that was not seen to run, such as a variable, is where its value is used."""
        ops = self.flat.ops
        found = [op.device or op.requested_device for op in ops]
        for index in reversed(range(len(ops))):
            for source in self.flow.producers[index] if found[index] else ():
                found[source] = found[source] or found[index]
        counts = Counter(filter(None, found))
        usual = max(
            counts, key=lambda name: (is_accelerator(name), counts[name]), default=_UNPLACED
        )
        # A requested device is spelled shorter than a real one.
        fullest = {short_device(name): name for name in sorted((*counts, usual), key=len)}
        return [fullest[short_device(name or usual)] for name in found]

    @cached_property
    def variables(self) -> list[tuple[Tensor, int, str]]:
        """Each with its bytes and device. Empty if the size of a weight is not known."""
        flat, found = self.flat, []
        reads = {
            variable: read
            for read, variable in self.flow.reads.items()
            if _is_whole(flat.ops[read])
        }
        usual = Counter(self.devices).most_common(1)
        for variable in self._variables:
            index = flat.by_name.get(variable.op or "")
            value = Output(variable.dtype, variable.shape)
            if elements(value.shape) is None and index in reads:
                value = (flat.ops[reads[index]].outputs or [value])[0]
            holder = _holder(variable, None if index is None else flat.ops[index])
            if holder == "weights" and elements(value.shape) is None:
                return []
            if usual and (size := size_in_bytes(value.dtype, value.shape)):
                tensor = Tensor(
                    variable.name, value.dtype, value.shape, holder, variable.layer, False
                )
                found.append((tensor, size, usual[0][0] if index is None else self.devices[index]))
        return found

    @cached_property
    def arguments(self) -> list[tuple[Tensor, int, str]]:
        """What the step is called with, which is mostly its batch."""
        return [
            (Tensor(op.name, o.dtype, o.shape, grows=self._has_batch(o.shape)), size, device)
            for op, device in zip(self.flat.ops, self.devices, strict=True)
            if op.kind == "argument" and op.parent is None
            for o in op.outputs or ()
            if (size := size_in_bytes(o.dtype, o.shape))
        ]

    @cached_property
    def batch(self) -> int | None:
        """The first axis of the model's largest input: under a strategy, one replica's share."""
        ops, notes = self.flat.ops, self.notes
        inputs = {
            (math.prod(shape), shape[0])
            for index, op in enumerate(ops)
            if op.phase == "forward"
            for source in self.flow.producers[index]
            if ops[source].phase == "input"
            # A strategy hides a replica's batch size until the first op has used it.
            for shape in _known_shapes(ops[source]) or _known_shapes(op)
        }
        if not notes or not notes.examples_per_step:
            return max(inputs)[1] if inputs else None
        whole = round(notes.examples_per_step / notes.batches_per_step / notes.timed_batch_share)
        # Another input, such as a table that the step looks things up in, may be the largest.
        return max((each for each in inputs if whole % each[1] == 0), default=(0, whole))[1]

    def grows(self, index: int, shape: Shape | None) -> bool:
        """Whether a result of that op is in proportion to the batch."""
        return self._has_batch(shape) and index not in self._like_weights

    def _has_batch(self, shape: Shape | None) -> bool:
        batch = self.batch
        return bool(batch and any(size and size % batch == 0 for size in shape or ()))

    @cached_property
    def _like_weights(self) -> set[int]:
        """Ops whose size follows a weight's. A shape cannot tell: with a batch of 512, a
        Dense(512) has results, a kernel and both their gradients of 512 by 512.
        """
        ops, producers = self.flat.ops, self.flow.producers
        found = {index for index, op in enumerate(ops) if op.phase == "optimizer"}
        # A weight's gradient: back from the update through sums and casts, to where it was made.
        weights = {elements(tensor.shape) for tensor, _, _ in self.variables}
        pending: list[tuple[int, int | None]] = [(index, None) for index in found]
        while pending:
            index, size = pending.pop()
            for source in producers[index]:
                op = ops[source]
                if op.phase != "backward" or source in found:
                    continue
                own = elements(outputs[0].shape) if (outputs := op.outputs) else size
                if own in weights and size in (None, own):
                    found.add(source)
                    pending += [] if op.kind == "matmul" else [(source, own)]
        # What is made of weights alone, such as a kernel cast to half precision.
        of_weights = {index for index in self.flow.reads if _is_whole(ops[index])}
        for index, op in enumerate(ops):
            inputs = [source for source in producers[index] if ops[source].kind != "constant"]
            if inputs and of_weights.issuperset(inputs) and op.type not in ("Tile", "BroadcastTo"):
                of_weights.add(index)
        return found | of_weights


def _known_shapes(op: Op) -> list[list[int]]:
    shapes = (output.shape or () for output in op.outputs or ())
    return [[size or 0 for size in shape] for shape in shapes if shape and all(shape)]


def _is_whole(read: Op) -> bool:
    """An embedding's lookup reads only rows."""
    return not read.type.startswith(("ResourceGather", "Gather"))


def _holder(variable: Variable, op: Op | None) -> Holder:
    phase = op.phase if op else None
    if variable.parameters is not None or phase == "forward" or (op is None and variable.layer):
        return "weights"
    return "optimizer" if phase == "optimizer" else "other"
