"""The backward passes of a step, and the forward op of each op in them."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from tb_opgraph.frameworks.tensorflow.gradients.backward_by_name import find_gradient_scopes
from tb_opgraph.frameworks.tensorflow.gradients.pairs import find_forward_ops
from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.phases.backward import BackwardPass, find_backward_passes
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence, sequence_of
from tb_opgraph.model.capture import EAGER_ATTR
from tb_opgraph.model.snapshot import Op


class Gradients(Struct):
    step: StepSequence
    passes: list[BackwardPass]
    # The op that each op differentiates, by index.
    pairs: dict[int, int]

    def backward_pairs(self) -> dict[int, int]:
        """Once the phases are known: a gradient's name can be on a forward op too."""
        ops = self.step.flat.ops
        return {i: forward for i, forward in self.pairs.items() if ops[i].phase == "backward"}


def find_gradients(flat: FlatGraph, flow: Dataflow) -> Gradients:
    """What a capture saw overrides what is inferred. Of an eager op, it saw all."""
    step = sequence_of(flat, flow, find_gradient_scopes(flat, flow))
    passes = find_backward_passes(step)
    pairs = find_forward_ops(step, passes)
    for index, note in flat.notes.items():
        if (forward := flat.frame_of[index].by_name.get(note.forward_op or "")) is not None:
            pairs[index] = forward
        elif note.phase is not None and flat.ops[index].details.attr(EAGER_ATTR):
            pairs.pop(index, None)
    return Gradients(step, passes, pairs)


def assign_forward_ops(ops: Sequence[Op], pairs: Mapping[int, int]) -> None:
    for index, forward in pairs.items():
        ops[index].forward_op = ops[forward].name
