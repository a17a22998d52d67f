"""A recorded step as a standard GraphDef, with the notes that a GraphDef has no place for."""

import contextlib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tb_opgraph.capture.tensorflow import private
from tb_opgraph.capture.tensorflow.functions import Body
from tb_opgraph.capture.tensorflow.recorded import EagerOp, EagerTensor, TfStep
from tb_opgraph.capture.tensorflow.redaction import redact
from tb_opgraph.capture.tensorflow.variables import TfVariable
from tb_opgraph.model.capture import (
    EAGER_ATTR,
    TOP_LEVEL,
    CaptureNotes,
    NodeNote,
    NotedShape,
    VariableNote,
)

_FUNCTION_NAME = re.compile(r"(?:__inference_|__forward_|__backward_|_)*(.*?)[_\d]*")
_NOT_IN_A_NAME = re.compile(r"[:^\s]")


def build_step_graph(
    step: TfStep, bodies: dict[str, Body], variables: Mapping[int, TfVariable]
) -> tuple[Any, CaptureNotes]:
    """Changes the `bodies`, which are those of the step's calls."""
    calls = step.calls
    _pair_calls(calls, bodies)

    # A step that is one function reads best as that function's body.
    is_one_function = (
        len(calls) == 1
        and not calls[0].scope
        and not any(op.phase in ("backward", "optimizer") for op in step.ops)
    )
    opened = bodies.pop(calls[0].type) if is_one_function else None
    top = _TopLevel(variables, opened)
    for is_backward, group in itertools.groupby(step.ops, lambda op: op.phase == "backward"):
        ops = list(group)
        if is_backward:
            top.add_seed(ops)
        for op in ops:
            if opened and op is calls[0]:
                top.add_body(op, opened)
            else:
                top.add_op(op, bodies.get(op.type))

    graph_def = top.graph_def
    graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION
    nodes = {TOP_LEVEL: top.notes}
    for name, body in bodies.items():
        graph_def.library.function.append(_with_shapes(body))
        nodes[name] = {n.definition.name: NodeNote(n.source) for n in body.nodes if n.source}
    redact(graph_def)
    notes = CaptureNotes(
        nodes,
        _variable_notes(variables, top.handle_nodes),
        eager=len(calls) < len(step.ops),
        function=opened.name if opened else None,
    )
    return graph_def, notes


def _pair_calls(calls: Sequence[EagerOp], bodies: Mapping[str, Body]) -> None:
    """A backward function takes the intermediate results of the call that it differentiates."""
    forward_calls: dict[str | None, list[EagerOp]] = {}
    for call in calls:
        taken = {tensor.id for tensor in call.inputs}
        rivals = forward_calls.get(call.type, [])
        if len(rivals) > 1:
            rivals = [rival for rival in rivals if any(t.id in taken for t in rival.outputs)]
        if len(rivals) == 1:
            call.forward_op = rivals[0]
        backward = private.backward_function_name(bodies[call.type].definition)
        forward_calls.setdefault(backward, []).append(call)


def _set_shapes(attrs: Any, specs: Iterable[tf.TensorSpec]) -> None:
    shapes = (None if spec.shape.rank is None else tuple(spec.shape) for spec in specs)
    attrs["_output_shapes"].CopyFrom(_shapes_attr(*shapes))


@functools.lru_cache(maxsize=4096)
def _shapes_attr(*shapes: NotedShape | None) -> Any:
    protos = [tf.TensorShape(shape).as_proto() for shape in shapes]
    return tf.compat.v1.AttrValue(list=tf.compat.v1.AttrValue.ListValue(shape=protos))


def _with_shapes(body: Body) -> Any:
    for index, spec in enumerate(body.arguments.values()):
        _set_shapes(body.definition.arg_attr[index].attr, [spec])
    for node in body.nodes:
        _set_shapes(node.definition.attr, node.outputs)
    return body.definition


def _variable_notes(
    variables: Mapping[int, TfVariable], nodes: Mapping[int | None, str]
) -> list[VariableNote]:
    names = _Names()
    return [
        VariableNote(
            names.unique(variable.name),
            nodes.get(handle),
            variable.trainable,
            variable.spec.dtype.name,
            None if variable.spec.shape.rank is None else tuple(variable.spec.shape.as_list()),
            variable.replica > 0,
            variable.layer,
        )
        for handle, variable in variables.items()
    ]


class _Names:
    """Numbers repeated names as a graph does."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = Counter(taken)

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            name = f"{wanted}_{self._uses[wanted]}"
            self._uses[wanted] += 1
        self._uses[name] = 1
        return name


def _tensor_name(node: str, index: int) -> str:
    return f"{node}:{index}" if index else node


class _TopLevel:
    """The nodes that are in no function, in the order in which they ran."""

    def __init__(self, variables: Mapping[int, TfVariable], opened: Body | None) -> None:
        self.graph_def = tf.compat.v1.GraphDef()
        self.notes: dict[str, NodeNote] = {}
        self.handle_nodes: dict[int | None, str] = {}
        self._variables = variables
        # The profile knows the body's nodes by name, so these keep theirs.
        self._names = _Names(node.definition.name for node in opened.nodes) if opened else _Names()
        self._tensors: dict[int | None, str] = {}
        self._op_names: dict[EagerOp, str] = {}
        # The op that made a backward pass's seed, or the input that took a constant one.
        self._seed_op: EagerOp | None = None
        self._seed_inputs: dict[tuple[EagerOp, int], str] = {}

    def add_seed(self, backward: Sequence[EagerOp]) -> None:
        """A traced tape starts from a node `ones`, which tells one pass from the next.

        An eager tape fills a tensor, or for a scalar loss takes a constant that no op made.
        """
        first = backward[0]
        if first.type == "Fill" and first.forward_op is None:
            self._seed_op = first
            return
        made = {tensor.id for op in backward for tensor in op.outputs}
        for op in backward:
            for index, tensor in enumerate(op.inputs):
                is_new = tensor.id not in self._tensors and tensor.id not in made
                if is_new and tensor.spec.shape.rank == 0 and tensor.spec.dtype.is_floating:
                    note = NodeNote(first.source, "backward")
                    self._seed_inputs[op, index] = self._add_const(tensor, _seed_path(first), note)
                    return

    def add_body(self, call: EagerOp, body: Body) -> None:
        arguments = {
            name: self._tensors.get(tensor.id) or self._add_placeholder(tensor, name)
            for name, tensor in zip(body.arguments, call.inputs, strict=True)
        }

        def tensor_name(name: str, index: int) -> str:
            return arguments.get(name) or _tensor_name(name, index)

        for inner in body.nodes:
            node = self.graph_def.node.add()
            node.CopyFrom(inner.definition)
            node.input[:] = [
                *(tensor_name(*endpoint) for endpoint in inner.inputs),
                *("^" + tensor_name(name, 0).partition(":")[0] for name in inner.control_inputs),
            ]
            _set_shapes(node.attr, inner.outputs)
            if inner.source:
                self.notes[node.name] = NodeNote(inner.source)
        for tensor, endpoint in zip(call.outputs, body.returns, strict=False):
            self._tensors[tensor.id] = tensor_name(*endpoint)

    def add_op(self, op: EagerOp, called: Body | None) -> None:
        path = _seed_path(op) if op is self._seed_op else _path_of(op)
        name = self._op_names[op] = self._new_name(path)
        note = NodeNote(
            op.source,
            op.phase,
            forward_op=self._op_names[op.forward_op] if op.forward_op else None,
            device=op.device,
        )
        argument_names = list(called.arguments) if called else ["input"] * len(op.inputs)
        inputs = [
            self._tensors.get(tensor.id)
            or self._seed_inputs.get((op, index))
            or self._add_outsider(tensor, argument, name, note)
            for index, (tensor, argument) in enumerate(zip(op.inputs, argument_names, strict=True))
        ]
        node = self.graph_def.node.add(name=name, input=inputs, device=op.requested_device)
        if called:
            _describe_call(node, op, called)
        else:
            _describe_op(node, op)
        _set_shapes(node.attr, (tensor.spec for tensor in op.outputs))
        self.notes[name] = note
        for index, tensor in enumerate(op.outputs):
            self._tensors[tensor.id] = _tensor_name(name, index)
        if op.type == "VarHandleOp":
            self.handle_nodes[op.outputs[0].id] = name

    def _new_name(self, wanted: str) -> str:
        return self._names.unique(_NOT_IN_A_NAME.sub("_", wanted))

    def _add_outsider(self, tensor: EagerTensor, argument: str, user: str, note: NodeNote) -> str:
        """A tensor that no op of the step made: a Python value, a batch or a variable's handle."""
        if tensor.is_data or tensor.spec.dtype in (tf.resource, tf.variant):
            return self._add_placeholder(tensor, argument)
        # One for each use: TensorFlow caches small constants, which would tie unrelated ops.
        return self._add_const(tensor, f"{user}/Const", note)

    def _add_const(self, tensor: EagerTensor, wanted: str, note: NodeNote) -> str:
        node = self.graph_def.node.add(name=self._new_name(wanted), op="Const")
        node.attr["dtype"].type = tensor.spec.dtype.as_datatype_enum
        _set_shapes(node.attr, [tensor.spec])
        self.notes[node.name] = NodeNote(note.source, note.phase, forward_op=note.forward_op)
        return str(node.name)

    def _add_placeholder(self, tensor: EagerTensor, argument: str) -> str:
        variable = self._variables.get(tensor.id or 0)
        name = self._new_name(variable.name if variable else tensor.spec.name or argument)
        node = self.graph_def.node.add(name=name, op="Placeholder")
        node.attr["dtype"].type = tensor.spec.dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(tensor.spec.shape.as_proto())
        _set_shapes(node.attr, [tensor.spec])
        if tensor.id is not None:
            self._tensors[tensor.id] = self.handle_nodes[tensor.id] = name
        return name


def _path_of(op: EagerOp) -> str:
    """The name that the op would have in a traced step."""
    name = op.name or op.type
    if op.function is not None:
        match = _FUNCTION_NAME.fullmatch(op.type)
        name = (match[1].strip("<>") if match else "") or "call"
    if op.phase != "backward":
        return f"{op.scope}/{name}".lstrip("/")
    scope = op.forward_op.scope if op.forward_op else op.scope
    return "/".join(filter(None, ["gradient_tape", scope, name]))


def _seed_path(first: EagerOp) -> str:
    return f"{first.scope}/ones".lstrip("/")


def _describe_call(node: Any, op: EagerOp, called: Body) -> None:
    node.op = "StatefulPartitionedCall"
    node.attr["f"].func.name = called.name
    for attr, tensors in (("Tin", op.inputs), ("Tout", op.outputs)):
        node.attr[attr].list.SetInParent()
        node.attr[attr].list.type.extend(t.spec.dtype.as_datatype_enum for t in tensors)


def _describe_op(node: Any, op: EagerOp) -> None:
    node.op = op.type
    node.attr[EAGER_ATTR].b = True
    given = dict(zip(op.attrs[::2], op.attrs[1::2], strict=True))
    for attr in private.op_definition(op.type).attr:
        value = given.get(attr.name)
        if value is None:
            if attr.HasField("default_value"):
                node.attr[attr.name].CopyFrom(attr.default_value)
        elif "func" not in attr.type and "tensor" not in attr.type:
            # Eager ops take looser forms of some values than graphs do.
            with contextlib.suppress(TypeError, ValueError):
                converted = private.attr_value(value, attr)
                node.attr[attr.name].CopyFrom(converted)
