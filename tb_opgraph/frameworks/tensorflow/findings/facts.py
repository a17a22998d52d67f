"""What the passes have found out, for the findings to look at."""

from msgspec import Struct

from tb_opgraph.frameworks.tensorflow.gradients.finder import Gradients
from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.layers.assignment import LayerDoubts
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.columns import rows_where
from tb_opgraph.model.snapshot import Op, Snapshot


class StepFacts(Struct):
    snapshot: Snapshot
    gradients: Gradients
    matched: MatchedOps
    layer_doubts: LayerDoubts
    notes: CaptureNotes | None

    @property
    def flat(self) -> FlatGraph:
        return self.gradients.step.flat

    @property
    def flow(self) -> Dataflow:
        return self.gradients.step.flow

    @property
    def matmuls(self) -> list[Op]:
        return [self.flat.ops[index] for index in rows_where(self.flat.kinds.among("matmul"))]

    @property
    def is_recorded(self) -> bool:
        return self.notes is not None and self.notes.is_of_training
