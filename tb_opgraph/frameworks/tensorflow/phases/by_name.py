"""The phase of an op that only a profile knows. Names are the weaker evidence."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tb_opgraph.frameworks.tensorflow.op_types import (
    PLUMBING,
    is_data_source,
    is_fused_update,
    is_gradient,
    is_heavy,
    is_report,
    is_write,
)
from tb_opgraph.frameworks.tensorflow.runtime.runtime_names import Differentiated, is_op_name
from tb_opgraph.model.layer_paths import enclosing_layers, unnumbered
from tb_opgraph.model.optimizer_names import OPTIMIZER_PATTERN
from tb_opgraph.model.phase import Phase

_OPTIMIZER = re.compile(
    rf"(?:^|/)(?:{OPTIMIZER_PATTERN}|momentum|gradient_?descent|\w*optimizer|clip_by_global_norm"
    r"|global_norm|all_?reduce|update_\w*\d|LossScaleUpdate)(?:_\d+)*(?:/|$)",
    re.I,
)
_METRIC = re.compile(r"^(metrics?|accuracy|\w*summar\w+|save|assert\w*)(_\d+)?/", re.I)
_CONTROL_SCOPES = re.compile(r"((while|cond)(_\d+)?/)+")
# Unscaling each gradient, and checking that all are finite.
_LOSS_SCALING = frozenset({"mul", "truediv", "IsFinite", "All"})
# A session's feeds, and TensorFlow's own names for a copy that serves no op.
_FED = ("_recv_", "_arg_", "_EagerConst", "Memcpy", "MEMCPY")


class TimedOp(NamedTuple):
    # Without the runtime's marks.
    name: str
    type: str
    is_copy: bool
    # It copies from the host to an accelerator.
    uploads: bool
    in_dataset: bool
    eager: bool


def phases_by_name(
    ops: Mapping[int, TimedOp],
    gradients: Mapping[int, Differentiated],
    graph_trains: bool,
    has_layers: bool,
) -> dict[int, Phase]:
    """`has_layers` says that some matmul or convolution of the step has a scope."""
    is_named = graph_trains or bool(gradients)
    # Up to TensorFlow 2.1, a tape gives its ops no scope, and only their types show it.
    is_nameless = not is_named and any(map(_shows_training, ops.values()))
    rules = _Rules(ops, gradients, is_named or is_nameless, is_nameless and has_layers)
    phases = {row: "backward" if row in gradients else rules.phase(op) for row, op in ops.items()}
    # A copy is named after the op whose result it moves.
    of_name = {op.name: phases[r] for r, op in ops.items() if not op.is_copy and op.type != "_Arg"}
    for row, op in ops.items():
        if op.is_copy and not op.in_dataset and row not in gradients:
            phases[row] = of_name.get(op.name) or _phase_of_lone_copy(op) or phases[row]
    return phases


def _shows_training(op: TimedOp) -> bool:
    updates = is_fused_update(op.type) or (is_write(op.type) and _OPTIMIZER.search(op.name))
    return not op.eager and (is_gradient(op.type) or bool(updates))


def _phase_of_lone_copy(op: TimedOp) -> Phase | None:
    """The batch comes from an iterator, or is uploaded as an argument: "images/_1:_Send"."""
    last = op.name.rpartition("/")[2]
    is_argument = op.name[:1].islower() and "/" not in op.name and not is_op_name(last)
    is_fed = op.uploads and (is_argument or op.name.startswith(_FED))
    return "input" if is_fed or is_data_source(last) or last.startswith("Optional") else None


class _Rules:
    def __init__(
        self,
        ops: Mapping[int, TimedOp],
        gradients: Mapping[int, Differentiated],
        trains: bool,
        has_nameless_tape: bool,
    ) -> None:
        self._has_nameless_tape = has_nameless_tape
        self._trains, self._names = trains, {op.name for op in ops.values()}
        targets = {each.name for each in gradients.values() if each.meaning != "caller"}
        self._differentiated = {scope for name in targets for scope in enclosing_layers(name)} - {
            ""
        }
        # What starts a cluster that XLA has compiled, as "cluster_2/xla_run", is in no phase.
        launches = (op.name for op in ops.values() if op.type.startswith("_Xla"))
        self._clusters = {name.rpartition("/")[0] for name in launches} - {""}
        self._scales_loss = trains and any(op.type == "IsFinite" for op in ops.values())
        # Loss scaling skips an update, or changes the scale, in a branch. An optimizer with a name
        # of its own shows itself by its last op: `fast/AssignSubVariableOp_2`.
        self._update_scopes = {
            op.name.partition("/")[0]
            for op in (ops.values() if trains else ())
            if (op.name.startswith("cond") and (is_write(op.type) or _OPTIMIZER.search(op.name)))
            or op.name.partition("/")[2].startswith("AssignSubVariableOp")
        } - self._differentiated

    def phase(self, op: TimedOp) -> Phase:
        """The first rule that knows, from the most certain down."""
        return self._by_type(op) or self._by_scope(op.name) or self._by_default(op)

    def _by_type(self, op: TimedOp) -> Phase | None:
        """IteratorGetNext, ReluGrad and ResourceApplyAdam need no name."""
        if op.in_dataset or is_data_source(op.type):
            return "input"
        if op.type in ("OptionalGetValue", "OptionalHasValue") and op.name.endswith(op.type):
            return "input"
        if op.eager and op.uploads:
            return "input"
        if is_gradient(op.type):
            return "backward"
        if is_fused_update(op.type):
            return "optimizer"
        is_runtime = op.type.startswith(("_Xla", "XlaInstruction", "Memset"))
        return "other" if op.eager or is_runtime or is_report(op.type) else None

    def _by_scope(self, name: str) -> Phase | None:
        """A scope that has gradients is a layer, whatever it is called.

        adam/Sqrt           optimizer
        net/adam/MatMul     forward, where gradient_tape/net/adam/MatMul ran too
        metrics/acc/Sum     other
        """
        if name.rpartition("/")[0] in self._differentiated or name in self._differentiated:
            return "forward"
        found = _OPTIMIZER.search(name) if self._trains else None
        if found and name[: found.end()].rstrip("/") not in self._differentiated:
            return "optimizer"
        if name.partition("/")[0] in self._update_scopes:
            return "optimizer"
        return "other" if _METRIC.match(name) or name.rpartition("/")[0] in self._clusters else None

    def _by_default(self, op: TimedOp) -> Phase:
        """Only the model has scopes. In a training step, an op without one mostly keeps a metric.

        net/dropout/Mul, MatMul     forward
        AddN_3                      backward: a tape's sum
        mul_7, IsFinite_3           optimizer, with loss scaling
        Sum_2, Cast/ReadVariableOp  other; but in an inference step, Sum_2 is forward
        MatMul_1, Tile              backward, where the tape gave its ops no scope
        """
        control = _CONTROL_SCOPES.match(op.name)
        scope, _, last = op.name[control.end() if control else 0 :].rpartition("/")
        is_operand = op.type in PLUMBING or op.is_copy or last in ("input", "packed")
        if is_operand and "/" not in scope and (scope in self._names or is_op_name(scope)):
            scope, last = "", scope or last
        is_bookkeeping = op.type in PLUMBING or is_write(op.type) or "Call" in op.type
        if self._has_nameless_tape and not (scope or is_bookkeeping or op.is_copy):
            return "backward"
        if scope or is_heavy(op.type):
            return "forward"
        if self._scales_loss and unnumbered(last) in _LOSS_SCALING:
            return "optimizer"
        if self._trains:
            return "backward" if unnumbered(last) == "AddN" or op.type == "AddN" else "other"
        return "other" if is_bookkeeping or op.is_copy or op.type == op.name else "forward"
