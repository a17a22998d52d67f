"""What ops mean, a folder for each framework. Nothing after the snapshot knows any of it."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Protocol

from tb_opgraph.model.capture import CaptureNotes

if TYPE_CHECKING:
    from tb_opgraph.analysis.diagnosis.advice import Advice
    from tb_opgraph.frameworks.explanation import Explanation
    from tb_opgraph.model.graph import LoggedGraph
    from tb_opgraph.model.kinds import Framework, OpKind
    from tb_opgraph.model.memory_advice import MemoryAdvice
    from tb_opgraph.model.snapshot import KerasLayer
    from tb_opgraph.model.trace import Trace

_PACKAGES = {"tensorflow": "tensorflow", "pytorch": "pytorch", "jax": "xla.jax"}


class FrameworkRules(Protocol):
    """The module `passes` in a framework's folder."""

    ADVICE: Advice

    def kind_of(self, op_type: str) -> OpKind: ...

    def explain(
        self, logged: LoggedGraph, trace: Trace | None, keras_layers: Sequence[KerasLayer]
    ) -> Explanation: ...


@cache
def rules_of(framework: Framework) -> FrameworkRules:
    """Imported on demand, so that a log pays only for its own framework."""
    return importlib.import_module(f"{__name__}.{_PACKAGES[framework]}.passes")


def memory_advice(framework: Framework | None) -> MemoryAdvice:
    """An export needs it too, and none of the rules."""
    package = _PACKAGES[framework or "tensorflow"]
    advice: MemoryAdvice = importlib.import_module(f"{__name__}.{package}.memory_advice").ADVICE
    return advice


def prepare(logged: LoggedGraph) -> None:
    """Does the work that needs no trace, so that one can be read meanwhile."""
    if framework_of(logged, None) == "tensorflow":
        from tb_opgraph.frameworks.tensorflow.passes import explain_graph

        logged.prepared = explain_graph(logged)


def framework_of(logged: LoggedGraph, trace: Trace | None) -> Framework:
    noted = (logged.notes or CaptureNotes()).framework
    has_graph = bool(logged.notes or logged.graph.nodes)
    framework = trace.framework if trace and (trace.steps or not has_graph) else noted
    # PyTorch's `add_graph` writes TensorFlow's format.
    types = () if logged.notes else logged.graph.nodes.types.values
    if framework != "jax" and any(each.startswith(("aten::", "prim::")) for each in types):
        return "pytorch"
    return "jax" if framework == "jax" else "pytorch" if framework == "pytorch" else "tensorflow"


def op_kind(framework: Framework | None, op_type: str) -> OpKind:
    """For the exports of earlier releases, which hold an op's type and not its kind."""
    return rules_of(framework or "tensorflow").kind_of(op_type)
