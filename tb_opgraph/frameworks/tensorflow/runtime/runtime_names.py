"""What the name that the runtime gave to an op says, with no graph at hand."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import (
    GRAD_SUFFIX,
    SYMBOLIC_SCOPE,
    TAPE_SCOPE,
)
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.readers.xla.names import is_backward_name

# The names that TensorFlow gives to ops by default, which a tape also uses as scopes.
# Layers have some of them too, the last two by default.
_OP_OR_LAYER = re.compile(
    "matmul|depthwise|mul|sub|truediv|div_no_nan|pow|transpose|split|add|range"
    r"|separable_conv2d|conv\d?d?_transpose"
)
_FIRST_HALF = re.compile(r"separable_conv2d(_\d+)?/depthwise$")
_OP_NAME = re.compile(
    rf"{_OP_OR_LAYER.pattern}|([A-Z][a-z0-9]+){{2,}}|Conv\dD|Mean|Sum|Mul|Add|Sub|Cast|Max|Pad|Relu"
    r"|Gelu|Equal|Einsum|Reshape|Squeeze|Tensordot|convolution"
    r"|einsum|while|cond|batchnorm|moments|strided_slice|stateless_dropout"
    r"|(stateless_)?random_(uniform|normal)|IdentityN|Read"
)
_INNER_PREFIX = re.compile(
    r".*(?:/(?:body|cond|then|else|branch\d+)/_\d+|(?:^|/)\w*PartitionedCall(?:_\d+)?)/", re.S
)
# Grappler puts its own scope in front of the op's last name, or of its whole name.
_REWRITE = re.compile(
    r"(.*?)(?:ArithmeticOptimizer|ConstantFolding|ConstantFoldingCtrl)/(.*)", re.S
)
# Or it puts a mark behind the name.
_CONVERSION = re.compile(
    r"(.*?)(?:-\d+-(?:\d+-)?\w+-(?:LayoutOptimizer|AutoMixedPrecision)|/unary_ops_composition)",
    re.S,
)
_ADDED = re.compile(r"/_\d+(__cf__\d+)?$|^Func/|^_(SOURCE|SINK)$|^_(arg|retval)_|^GroupCrossDevice")
# The runtime names what it adds after the op that it serves.
_MARK = re.compile(
    r"^(edge_\d+_|_send_|GroupCrossDeviceControlEdges_\d+/|Func/)+"
    r"|(ArithmeticOptimizer|ConstantFolding)/"
    r"|(-\d+-[\w-]+-(LayoutOptimizer|AutoMixedPrecision)|/unary_ops_composition"
    r"|/_\d+(__cf__\d+|_\d+)?)+$"
)
# A tape's scope starts the name, but for the loop or branch around it.
_TAPE = re.compile(rf"(?:.*\b(?:while|body|cond|then|else)(?:_\d+)?/)?(?:{TAPE_SCOPE})+")
_LOOP = re.compile(r"/while(?:_\d+)?/")
_GRADIENT_HELPERS = ("AddN", "Fill", "zeros", "grad_ys", "Shape", "VariableShape", "ones")
_CONTAINER = re.compile(r"/(?:body|cond|then|else)/|(?:^|/)\w*PartitionedCall(?:_\d+)?/")


class Differentiated(NamedTuple):
    """What a backward op's name says of its forward op."""

    name: str
    # "op": that is its name. "either": that, or its scope. "caller": the scope in which
    # the gradients were asked for, which can be the optimizer's.
    meaning: Literal["op", "either", "caller"]


def innermost_name(name: str) -> str:
    """Without the loops, branches and calls that a runtime name starts with."""
    if "/_" not in name and "PartitionedCall" not in name:
        return name
    prefix = _INNER_PREFIX.match(name)
    return name[prefix.end() :] if prefix else name


def looks_added(name: str) -> bool:
    """Whether the name is one that the runtime makes up."""
    return bool(_ADDED.search(name) or _REWRITE.match(name) or _CONVERSION.match(name))


def rewritten_names(name: str) -> Iterator[str]:
    """The names that the op behind a Grappler rewrite may have had."""
    if conversion := _CONVERSION.match(name):
        yield conversion[1]
    if rewrite := _REWRITE.match(name):
        scope, rest = rewrite.groups()
        parts = rest.split("_")
        yield from (scope + "_".join(parts[start:]) for start in range(len(parts)))
        yield from (scope + "_".join(parts[:end]) for end in range(len(parts) - 1, 0, -1))


def plain_name(name: str, model_prefix: str = "") -> str:
    """As in the graph: "edge_7_while/body/_1/net/dense/MatMul/_3" is net/dense/MatMul."""
    name = innermost_name(_MARK.sub("", name))
    # A loop's switch has the whole name of its input: gru/while/gru/zeros_switch.
    if name.endswith("_switch") and (loop := _LOOP.search(name)):
        name = f"{name[: loop.end()]}Switch"
    if model_prefix:
        return name.removeprefix(model_prefix).replace(TAPE_SCOPE + model_prefix, TAPE_SCOPE)
    return name


def has_backward_names(names: Iterable[str]) -> bool:
    likely = (name for name in names if "grad" in name or "(" in name)
    return any(is_backward_name(name) or differentiated_by(innermost_name(name)) for name in likely)


def differentiated_by(name: str) -> Differentiated | None:
    """None unless the name is a backward op's.

    gradients/net/dense/MatMul_grad/MatMul_1    the op net/dense/MatMul
    gradient_tape/net/dense/MatMul_1            the op net/dense, or one in that scope
    Adam/gradients/AddN                         no op; the caller was in the scope Adam
    """
    if "grad" not in name:
        return None
    end = 0
    while symbolic := SYMBOLIC_SCOPE.match(name[end:]):
        end += symbolic.end()
    if end and (suffix := GRAD_SUFFIX.search(name, end)):
        return Differentiated(name[end : suffix.start()], "op")
    if end and name[end:].startswith(_GRADIENT_HELPERS):
        around = name[:end].removeprefix(TAPE_SCOPE).partition("gradients")[0]
        return Differentiated(around.rstrip("/"), "caller")
    if not (tape := _TAPE.match(name)):
        return None
    scope = name[tape.end() :].rpartition("/")[0]
    # What runs a backward loop repeats its layer's scope: gru/while/gru/while_grad/enter.
    layer, *inside = _LOOP.split(scope, maxsplit=1)
    is_of_loop = "".join(inside).startswith(layer)
    return Differentiated(layer if is_of_loop else scope, "either")


def caller_scope(name: str) -> str | None:
    """Names start afresh in a call, so its own scope goes in front."""
    container = _CONTAINER.search(name := _MARK.sub("", name))
    if container is None or "PartitionedCall" not in container[0]:
        return None
    return name[: container.start()] or None


def is_op_name(scope: str) -> bool:
    """Whether its last part is a default name of an op or of one of TensorFlow's functions."""
    return _OP_NAME.fullmatch(unnumbered(scope.rpartition("/")[2])) is not None


def layer_named_like_op(name: str) -> str | None:
    """The scope of an op holds only its constants and reads. `net/mul` with work in it is a layer.

    But the first half of a separable convolution is in the scope of the second.
    """
    scope = name.rpartition("/")[0]
    is_like_op = _OP_OR_LAYER.fullmatch(unnumbered(scope.rpartition("/")[2]))
    return scope if is_like_op and not _FIRST_HALF.search(name) else None
