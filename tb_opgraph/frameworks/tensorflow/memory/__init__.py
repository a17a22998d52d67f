"""The lifetimes of a TensorFlow step's memory: measured where the profile can, else estimated."""

from collections.abc import Sequence

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.inlining import FlatGraph
from tb_opgraph.frameworks.tensorflow.memory.estimate import estimate
from tb_opgraph.frameworks.tensorflow.memory.measured import with_older_tensors, with_op_names
from tb_opgraph.frameworks.tensorflow.memory.step import StepTensors
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.memory import Lifetimes
from tb_opgraph.model.snapshot import Variable


def step_lifetimes(
    flat: FlatGraph,
    flow: Dataflow,
    joined: Joined,
    variables: Sequence[Variable],
    notes: CaptureNotes | None,
) -> list[Lifetimes]:
    step = StepTensors(flat, flow, variables, notes)
    measured = joined.profile.allocations() if joined.profile else ()
    # oneDNN's allocator sees only large blocks, and so knows less than an estimate does.
    if all(each.partial for each in measured) and (estimated := estimate(step)):
        return estimated
    return [with_older_tensors(with_op_names(each, step, joined), step) for each in measured]
