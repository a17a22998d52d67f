"""The forward pass that PyTorch's `add_graph` logs, in the format of a TensorFlow graph."""

from tb_opgraph.analysis.shared_findings import Hints
from tb_opgraph.frameworks.explanation import Explanation
from tb_opgraph.frameworks.tensorflow.graph.inlining import inline
from tb_opgraph.model import how_to_log
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.snapshot import Op
from tb_opgraph.readers.pytorch.op_types import kind_of

_FORWARD_ONLY = Finding(
    "pytorch_graph",
    "PyTorch's add_graph wrote this graph. It holds only the forward pass, no times, "
    "and not all edges.",
    how_to_log.RECORD,
    "info",
)


def explain_add_graph(logged: LoggedGraph) -> Explanation:
    ops = inline(logged.graph).ops
    for op in ops:
        op.kind, op.phase, op.layer = kind_of(op.type), "forward", _module_of(op)
    return Explanation(ops, lambda _: [_FORWARD_ONLY], hints=Hints(may_hold_a_step=False))


def _module_of(op: Op) -> str | None:
    """`Net/Linear[head]/7` is in `Net/Linear[head]`, and so is `Net/Linear[head]/weight/5`."""
    if op.type == "IO Node":
        return None
    scopes = op.name.split("/")[: -2 if op.type == "prim::GetAttr" else -1]
    return "/".join(scopes) or None
