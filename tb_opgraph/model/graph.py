"""A graph as it was logged: nodes and functions, before any analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tb_opgraph.model.amounts import Count
from tb_opgraph.model.capture import CaptureNotes


@dataclass(frozen=True, slots=True)
class Output:
    dtype: str | None
    # None: the rank is unknown. A None inside: that size is unknown.
    shape: tuple[Count | None, ...] | None


class Details(Protocol):
    """The costly parts of a node. A reader decodes them only when they are asked for."""

    @property
    def attrs(self) -> Mapping[str, Any]:
        """Attributes as JSON values."""

    @property
    def outputs(self) -> Sequence[Output] | None:
        """None if the log does not even say how many there are."""

    @property
    def fingerprint(self) -> bytes | None:
        """Equal for nodes of equal type and attributes; None where decoding costs nothing."""

    def attr(self, name: str) -> Any:
        """One attribute, TensorFlow's private ones included; None if it is not set."""


@dataclass(frozen=True, slots=True)
class PlainDetails:
    attrs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[Output] | None = None
    fingerprint: bytes | None = None

    def attr(self, name: str) -> Any:
        return self.attrs.get(name)


NO_DETAILS = PlainDetails()


@dataclass(slots=True)
class Node:
    name: str
    type: str
    # As in a GraphDef: "node", "node:1", or "^node" for a control edge.
    inputs: Sequence[str] = ()
    device: str = ""
    details: Details = NO_DETAILS


@dataclass(slots=True)
class Function:
    """A function body. Its arguments are its first nodes, of type `_Arg`."""

    name: str
    nodes: Sequence[Node]
    argument_count: int
    # The tensor behind each result, in the form of `Node.inputs`.
    returns: Sequence[str]


@dataclass(slots=True)
class Graph:
    # In the order of the log, which mostly is the order of creation.
    nodes: Sequence[Node]
    functions: Mapping[str, Function] = field(default_factory=dict)


class RuntimeNode(Protocol):
    """A node of an optimized or partitioned graph: what the runtime really ran, and where."""

    @property
    def type(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def inputs(self) -> Sequence[str]: ...

    @property
    def details(self) -> Details: ...


@dataclass(slots=True)
class LoggedGraph:
    """A graph with all that was logged about it."""

    graph: Graph
    # By name. Empty unless RunMetadata holds the optimized or partition graphs.
    runtime_nodes: Mapping[str, RuntimeNode] = field(default_factory=dict)
    notes: CaptureNotes | None = None


def input_node(tensor: str) -> str:
    """The node's name in an entry of `Node.inputs`."""
    return tensor.lstrip("^").partition(":")[0]
