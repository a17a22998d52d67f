"""Phase and layer of the ops that only a profile knows. Names are the weaker evidence."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from tb_opgraph.frameworks.tensorflow.gradients.created_types import can_create
from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import (
    GRAD_SUFFIX,
    SYMBOLIC_SCOPE,
    TAPE_SCOPE,
)
from tb_opgraph.frameworks.tensorflow.layers.scopes import ScopeLayers, join
from tb_opgraph.frameworks.tensorflow.op_types import (
    PLUMBING,
    is_data_source,
    is_fused_update,
    is_heavy,
    is_report,
    is_write,
)
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined
from tb_opgraph.frameworks.tensorflow.runtime.resolver import innermost_name
from tb_opgraph.frameworks.xla.jax_names import is_backward_name
from tb_opgraph.model.layer_paths import enclosing_layers, unnumbered
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.profile import Label

_OPTIMIZER = re.compile(
    r"(?:^|/)(?:adam(?:_?w|ax|_?weight_?decay)?|nadam|sgd|rms_?prop|ada(?:grad|delta|factor)|ftrl"
    r"|lamb|lion|muon|momentum|gradient_?descent|\w*optimizer|clip_by_global_norm|global_norm"
    r"|all_?reduce|update_\w*\d)(?:_\d+)?(?:/|$)",
    re.I,
)
_METRIC = re.compile(r"^(metrics?|accuracy|\w*summar\w+|save|assert\w*)(_\d+)?/", re.I)
_GRADIENT_TYPE = re.compile(r"Grad(V\d|Ex)?$|BackpropFilter")
# The names that TensorFlow gives to ops by default, which a tape also uses as scopes.
_SINGLE_OP = re.compile("matmul|depthwise|mul|sub|truediv|div_no_nan|pow|transpose")
_OP_NAME = re.compile(
    rf"{_SINGLE_OP.pattern}|([A-Z][a-z0-9]+){{2,}}|Conv\dD|Mean|Sum|Mul|Add|Sub|Cast|Max|Pad|Relu"
    r"|Gelu|Equal|Einsum|Reshape|Squeeze|Tensordot|convolution|separable_conv2d|conv\d?d?_transpose"
    r"|einsum|while|cond|batchnorm|moments|strided_slice|stateless_dropout"
    r"|(stateless_)?random_(uniform|normal)"
)
# TensorFlow 1 names a copy after the op that makes its tensor.
_COPIED_EDGE = re.compile(r"^edge_\d+_")
_GRAPPLER_MARK = re.compile(r"(ArithmeticOptimizer|ConstantFolding)/|-\d+-[\w-]+-LayoutOptimizer$")
# "add" can be a layer too, but not one that reads a variable.
_READ_FOR_ADD = re.compile(r"/add(_\d+)?/(?=ReadVariableOp|Cast)")
# A tape's scope starts the name, but for the loop or branch around it.
_TAPE = re.compile(rf"(?:.*\b(?:while|body|cond|then|else)(?:_\d+)?/)?(?:{TAPE_SCOPE})+")
_GRADIENT_HELPERS = ("AddN", "Fill", "zeros", "grad_ys", "Shape", "VariableShape", "ones")
_ONEDNN = re.compile("^_Mkl(Native)?")
_CONTAINER = re.compile(r"/(?:body|cond|then|else)/|(?:^|/)\w*PartitionedCall(?:_\d+)?/")


class _Target(NamedTuple):
    """What a backward op's name says that it differentiates."""

    name: str
    # False if the name may be just a scope.
    is_op: bool


def has_backward_names(names: Iterable[str]) -> bool:
    return any(
        is_backward_name(name) or ("grad" in name and _forward_of(innermost_name(name)))
        for name in names
    )


class ProfileOnlyOps:
    """Ask for `phases`, `pairs` and `layers` in this order: each rests on the one before."""

    def __init__(self, joined: Joined) -> None:
        self._ops, self._labels = joined.ops, joined.unexplained
        self._names = {
            row: _plain_name(label.name, joined.model_prefix) for row, label in self._labels.items()
        }
        self._targets = {
            row: found for row, name in self._names.items() if (found := _forward_of(name))
        }

    def phases(self) -> dict[int, Phase]:
        names, targets = self._names, self._targets
        differentiated = {s for t in set(targets.values()) for s in enclosing_layers(t.name)} - {""}
        return {
            row: "backward"
            if row in targets
            else _phase(names[row], label, differentiated, bool(targets))
            for row, label in self._labels.items()
        }

    @cached_property
    def _forward(self) -> dict[str, int]:
        """The forward ops by name: the graph's, and those of the profile alone."""
        ops = self._ops if self._labels else ()
        forward = {
            op.name: i for i, op in enumerate(ops) if op.origin == "graph" and op.phase == "forward"
        }
        for row, name in self._names.items():
            if ops[row].phase == "forward":
                forward.setdefault(name, row)
        return forward

    @cached_property
    def pairs(self) -> dict[int, int]:
        """The op that each backward op differentiates, where its name is that op's."""
        ops = self._ops
        return {
            row: partner
            for row, target in self._targets.items()
            if (partner := self._forward.get(target.name)) is not None
            and (target.is_op or can_create(ops[partner].type, _ONEDNN.sub("", ops[row].type)))
        }

    def layers(self, of_graph: Sequence[str | None]) -> dict[int, str | None]:
        scopes, known = ScopeLayers(self._forward), self._known_layers(of_graph)
        layers: dict[int, str | None] = {}
        for row, label in self._labels.items():
            if self._ops[row].phase == "forward":
                layer = scopes.of(_READ_FOR_ADD.sub("/", self._names[row]).rpartition("/")[0])
                layers[row] = join(_caller_layer(label.name), _without_op_names(layer, known))
                known.update(enclosing_layers(layers[row]))
        for row, target in self._targets.items():
            if (partner := self.pairs.get(row)) is not None:
                layers[row] = of_graph[partner] if partner < len(of_graph) else layers[partner]
            else:
                scope = target.name.rpartition("/")[0] if target.is_op else target.name
                layers[row] = _without_op_names(scopes.of(scope), known)
        return layers

    def _known_layers(self, of_graph: Sequence[str | None]) -> set[str]:
        """The graph's, and scopes such as "net/mul" that hold work and so are no single op."""
        forward = self._forward
        layers = {of_graph[index] for index in forward.values() if index < len(of_graph)}
        with_work = {
            name.rpartition("/")[0] for name, i in forward.items() if not self._ops[i].is_plumbing
        }
        named_like_ops = {s for s in with_work if _SINGLE_OP.fullmatch(_last_name(s))}
        known = {scope for layer in layers for scope in enclosing_layers(layer)} | named_like_ops
        return known | {""} if forward else known


def _last_name(scope: str) -> str:
    return unnumbered(scope.rpartition("/")[2])


def _plain_name(name: str, model_prefix: str) -> str:
    name = _COPIED_EDGE.sub("", name)
    name = innermost_name(_GRAPPLER_MARK.sub("", name))
    if model_prefix:
        return name.removeprefix(model_prefix).replace(TAPE_SCOPE + model_prefix, TAPE_SCOPE)
    return name


def _forward_of(name: str) -> _Target | None:
    """None unless the name is a backward op's.

    gradients/net/dense/MatMul_grad/MatMul_1    the op net/dense/MatMul
    train/gradients/AddN                        something in the scope train
    gradient_tape/net/dense/MatMul_1            the op net/dense, or one in that scope
    """
    if "grad" not in name:
        return None
    end = 0
    while symbolic := SYMBOLIC_SCOPE.match(name[end:]):
        end += symbolic.end()
    if end and (suffix := GRAD_SUFFIX.search(name, end)):
        return _Target(name[end : suffix.start()], True)
    if end and name[end:].startswith(_GRADIENT_HELPERS):
        around = name[:end].removeprefix(TAPE_SCOPE).partition("gradients")[0]
        return _Target(around.rstrip("/"), False)
    if not (tape := _TAPE.match(name)):
        return None
    scope = name[tape.end() :].rpartition("/")[0]
    # An accumulator repeats the loop's scope inside the loop's own.
    return _Target(scope.partition("/while/")[0] if name.endswith("/accumulator") else scope, False)


def _phase(name: str, label: Label, differentiated: set[str], has_backward: bool) -> Phase:
    """The first rule that knows, from the most certain down."""
    return (
        _phase_by_type(name, label)
        or _phase_by_scope(name, differentiated, has_backward)
        or _phase_by_default(name, label.type, has_backward)
    )


def _phase_by_type(name: str, label: Label) -> Phase | None:
    """IteratorGetNext, ReluGrad and ResourceApplyAdam need no name."""
    op_type = label.type
    if label.in_dataset or is_data_source(op_type) or (label.eager and "Optional" in op_type):
        return "input"
    if _GRADIENT_TYPE.search(op_type):
        return "backward"
    if op_type.lower().startswith(("memcpy", "memset")):
        return "other"
    if is_fused_update(op_type):
        return "optimizer"
    return "other" if label.eager or is_report(op_type) else None


def _phase_by_scope(name: str, differentiated: set[str], has_backward: bool) -> Phase | None:
    """A scope that has gradients is a layer, whatever it is called.

    adam/Sqrt           optimizer
    net/adam/MatMul     forward, where gradient_tape/net/adam/MatMul ran too
    metrics/acc/Sum     other
    """
    if name.rpartition("/")[0] in differentiated or name in differentiated:
        return "forward"
    optimizer = _OPTIMIZER.search(name)
    if has_backward and optimizer and name[: optimizer.end()].rstrip("/") not in differentiated:
        return "optimizer"
    return "other" if _METRIC.match(name) else None


def _phase_by_default(name: str, op_type: str, has_backward: bool) -> Phase:
    """Only the model has scopes. In a training step, an op without one mostly keeps a metric.

    net/dropout/Mul, MatMul     forward
    AddN_3                      backward: a tape's sum
    Sum_2, Cast/ReadVariableOp  other; but in an inference step, Sum_2 is forward
    """
    scope = name.rpartition("/")[0]
    if op_type == "ReadVariableOp" and _OP_NAME.fullmatch(unnumbered(scope)):
        scope = ""
    if op_type in ("_Send", "_Recv", "_HostSend", "_HostRecv"):
        return "other"
    if scope or is_heavy(op_type):
        return "other" if op_type == "XlaInstruction" or name.startswith("Func/") else "forward"
    if has_backward:
        return "backward" if op_type == "AddN" else "other"
    is_bookkeeping = op_type in PLUMBING or is_write(op_type) or "Call" in op_type
    return "other" if is_bookkeeping or op_type == name else "forward"


def _caller_layer(name: str) -> str | None:
    """Names start afresh in a call, so its own scope goes in front."""
    container = _CONTAINER.search(name)
    if container is None or "PartitionedCall" not in container[0]:
        return None
    return name[: container.start()] or None


def _without_op_names(layer: str | None, known: set[str]) -> str | None:
    """An op that was fused or never timed is not there to show that a scope is its own."""
    for outer in enclosing_layers(layer):
        if outer in known:
            return outer or None
        if not _OP_NAME.fullmatch(_last_name(outer)):
            break
    if not layer:
        return None
    first, *rest = layer.split("/")
    while rest and unnumbered(first) in ("while", "cond"):
        first, *rest = rest
    kept = [part for part in rest if not _OP_NAME.fullmatch(unnumbered(part))]
    is_op = not rest and _OP_NAME.fullmatch(unnumbered(first))
    return None if is_op else "/".join([first, *kept])
