"""What a capture logs beside the graph, because plain traces lack it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tb_opgraph.model.phase import Phase

# The plugin name of the summary that holds the notes, and the newest version of its format.
NOTES_PLUGIN = "opgraph"
NOTES_VERSION = 1

# The attribute that marks a top-level node as an op that ran eagerly.
EAGER_ATTR = "_opgraph_eager"

# The key of `CaptureNotes.nodes` for the nodes that are in no function.
TOP_LEVEL = ""


@dataclass(frozen=True, slots=True)
class Source:
    """The user's line that made an op."""

    file: str
    line: int
    function: str | None = None


@dataclass(frozen=True, slots=True)
class NodeNote:
    """What was seen as a node was made. A field that is None is left to the analysis."""

    source: Source | None = None
    phase: Phase | None = None
    layer: str | None = None
    # A node of the same function.
    forward_op: str | None = None
    # Where an eager op really ran.
    device: str | None = None


@dataclass(frozen=True, slots=True)
class VariableNote:
    name: str
    # The top-level node that stands for its handle; None if the step never touches it.
    node: str | None
    trainable: bool | None
    dtype: str | None
    shape: tuple[int | None, ...] | None
    # The second or a later copy of a mirrored variable: it adds no parameters.
    is_replica: bool = False


@dataclass(frozen=True, slots=True)
class CaptureNotes:
    # By function name, then by node name.
    nodes: Mapping[str, Mapping[str, NodeNote]] = field(default_factory=dict)
    variables: Sequence[VariableNote] = ()
    # The folder under plugins/profile that holds this capture's timing, if it has any.
    profile: str | None = None
    # True if top-level nodes stand for ops that ran eagerly, in this order: see EAGER_ATTR.
    eager: bool = False
    # Of a step that calls one function: that function. Its body is at the top level.
    function: str | None = None
