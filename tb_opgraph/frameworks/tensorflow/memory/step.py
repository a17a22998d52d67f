"""What the graph says of its tensors, for a measurement and an estimate alike."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

from msgspec import Struct

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.columns import Categories, mask_of, rows_where, spread, taken
from tb_opgraph.model.device_names import is_accelerator, short_device
from tb_opgraph.model.graph import Output
from tb_opgraph.model.memory import Holder, Shape, Tensor, size_in_bytes
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import Op, Variable

# The device of a step that never ran, and whose ops ask for none.
_UNPLACED = "default"


def elements(shape: Shape | None) -> int | None:
    return None if shape is None or None in shape else math.prod(size or 0 for size in shape)


class StepTensors(Struct, eq=False, dict=True):
    flat: FlatGraph
    flow: Dataflow
    phases: Categories[Phase]
    live: Callable[[], Mask]
    all_variables: Sequence[Variable]
    notes: CaptureNotes | None

    @cached_property
    def devices(self) -> Categories[str]:
        """By op. One that was not seen to run, such as a variable, is where its value is used."""
        found = [op.device or op.requested_device for op in self.flat.ops]
        edges = self.flow.producers
        edges = edges.only(Categories.of(found).among(None)[edges.items])
        for user, source in zip(edges.rows[::-1].data, edges.items[::-1].data, strict=True):
            found[source] = found[source] or found[user]
        counts = Counter(filter(None, found))
        usual = max(
            counts, key=lambda name: (is_accelerator(name), counts[name]), default=_UNPLACED
        )
        # A requested device is spelled shorter than a real one.
        fullest = {short_device(name): name for name in sorted((*counts, usual), key=len)}
        return Categories.of(found).mapped(lambda name: fullest[short_device(name or usual)])

    @cached_property
    def variables(self) -> list[tuple[Tensor, int, str]]:
        """Each with its bytes and device. Empty if the size of a weight is not known."""
        flat, found = self.flat, []
        reads = {
            variable: read
            for read, variable in self.flow.reads.items()
            if _is_whole(flat.ops[read].type)
        }
        usual = Counter(self.devices).most_common(1)
        for variable in self.all_variables:
            index = flat.by_name.get(variable.op or "")
            value = Output(variable.dtype, variable.shape)
            if elements(value.shape) is None and index in reads:
                value = (flat.ops[reads[index]].outputs or [value])[0]
            category = _category(variable, None if index is None else flat.ops[index])
            if category == "weights" and elements(value.shape) is None:
                return []
            if usual and (size := size_in_bytes(value.dtype, value.shape)):
                tensor = Tensor(
                    variable.name, value.dtype, value.shape, category, variable.layer, False
                )
                found.append((tensor, size, usual[0][0] if index is None else self.devices[index]))
        return found

    @cached_property
    def arguments(self) -> list[tuple[Tensor, int, str]]:
        """What the step is called with, which is mostly its batch."""
        flat = self.flat
        rows = flat.kinds.among("argument") & (flat.callers < 0)
        return [
            (Tensor(op.name, o.dtype, o.shape, batch_power=self.has_batch(o.shape)), size, device)
            for op, device in zip(taken(flat.ops, rows), self.devices.at(rows), strict=True)
            for o in op.outputs or ()
            if (size := size_in_bytes(o.dtype, o.shape))
        ]

    @cached_property
    def batch(self) -> int | None:
        """The first axis of the model's largest input: under a strategy, one replica's share."""
        ops, notes = self.flat.ops, self.notes
        edges = self.flow.producers
        edges = edges.only(self.phases.among("input")[edges.items])
        edges = edges.only(self.phases.among("forward")[edges.rows])
        inputs = {
            (math.prod(shape), shape[0])
            for user, source in zip(edges.rows.data, edges.items.data, strict=True)
            # A strategy hides a replica's batch size until the first op has used it.
            for shape in _known_shapes(ops[source]) or _known_shapes(ops[user])
        }
        if not notes or not notes.examples_per_step:
            return max(inputs)[1] if inputs else None
        whole = round(notes.examples_per_step / notes.batches_per_step / notes.timed_batch_share)
        # Another input, such as a table that the step looks things up in, may be the largest.
        return max((each for each in inputs if whole % each[1] == 0), default=(0, whole))[1]

    def grows(self, index: int, shape: Shape | None) -> bool:
        """Whether a result of that op is in proportion to the batch."""
        return self.has_batch(shape) and not self.is_like_weight[index]

    def has_batch(self, shape: Shape | None) -> bool:
        batch = self.batch
        return bool(batch and any(size and size % batch == 0 for size in shape or ()))

    @cached_property
    def is_like_weight(self) -> Mask:
        """Ops whose size follows a weight's. A shape cannot tell: with a batch of 512, a
        Dense(512) has results, a kernel and both their gradients of 512 by 512.
        """
        return self.phases.among("optimizer") | self._weight_gradients() | self._made_of_weights()

    def _weight_gradients(self) -> Mask:
        """Back from the update through sums and casts, to where each was made."""
        ops, producers = self.flat.ops, self.flow.producers
        weights = {elements(tensor.shape) for tensor, _, _ in self.variables}
        applied = producers.items_of(self.phases.among("optimizer")) & self.phases.among("backward")
        pending: list[tuple[int, int | None]] = [(index, None) for index in rows_where(applied)]
        found: set[int] = set()
        while pending:
            index, size = pending.pop()
            op = ops[index]
            if op.phase == "backward" and index not in found:
                own = elements(outputs[0].shape) if (outputs := op.outputs) else size
                if own in weights and size in (None, own):
                    found.add(index)
                    pending += [(each, own) for each in producers[index] if op.kind != "matmul"]
        return mask_of(found, len(ops))

    def _made_of_weights(self) -> Mask:
        """Of weights alone, such as a kernel cast to half precision."""
        flat, edges = self.flat, self.flow.producers
        is_weight = (self.flow.variables_read.counts > 0) & flat.types.where(_is_whole)
        edges = edges.only(~flat.kinds.among("constant")[edges.items] & ~is_weight[edges.rows])
        is_later = (edges.items >= edges.rows) & ~is_weight[edges.items]
        other = (edges.counts == 0) | flat.types.among("Tile", "BroadcastTo")
        other[edges.rows[is_later]] = True
        return ~spread(other & ~is_weight, edges.items, edges.rows)


def _known_shapes(op: Op) -> list[list[int]]:
    shapes = (output.shape or () for output in op.outputs or ())
    return [[size or 0 for size in shape] for shape in shapes if shape and all(shape)]


def _is_whole(read_type: str) -> bool:
    """An embedding's lookup reads only rows."""
    return not read_type.startswith(("ResourceGather", "Gather"))


def _category(variable: Variable, op: Op | None) -> Holder:
    phase = op.phase if op else None
    if variable.parameters is not None or phase == "forward" or (op is None and variable.layer):
        return "weights"
    return "optimizer" if phase == "optimizer" else "other"
