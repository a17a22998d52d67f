"""Notes each op and function that one step runs eagerly. Keeps no tensor alive."""

import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

import tensorflow as tf

from tb_opgraph.capture.notes.batch_shapes import shapes_of
from tb_opgraph.capture.notes.sources import outwards, users_line
from tb_opgraph.capture.protocol import MAX_OPS, NoStepError
from tb_opgraph.capture.tensorflow import private
from tb_opgraph.capture.tensorflow.recorded import BATCH_SOURCES, EagerOp, EagerTensor, TfStep


class TfRecorder:
    """Records the calling thread, and the replica threads that it starts, until `stop`."""

    def __init__(self, *, sources: bool, is_fetching: bool = False) -> None:
        self._is_fetching = is_fetching
        self._sources = sources
        self._step = TfStep()
        self._by_gradient_key: dict[int, EagerOp | None] = {}
        self._produced: set[int | None] = set()
        self._failure: Exception | None = None
        self._is_stopped = False
        self._op_count = 0
        self._function_sizes: dict[str, int] = {}
        self._thread = threading.current_thread()
        self._remove_callback = private.add_op_callback(self._on_op)

    def set_fetching(self, is_fetching: bool) -> None:
        self._is_fetching = is_fetching

    def note_failed_call(
        self, op_type: str, inputs: Sequence[Any], frames: Sequence[FrameType]
    ) -> None:
        """No op callback hears of an op or a function that raises."""
        if not self._is_stopped:
            self._note(op_type, inputs, None, (), None, frames)

    def stop(self) -> TfStep | None:
        self._is_stopped = True
        self._remove_callback()
        if threading.current_thread() is not self._thread:
            raise NoStepError.other_thread()
        if self._failure is not None:
            raise self._failure
        return self._step if self._step.ops else None

    def _on_op(
        self,
        op_type: str | bytes,
        inputs: Sequence[Any],
        attrs: Sequence[Any] | None,
        outputs: Sequence[Any] | None,
        op_name: str | None = None,
        graph: Any = None,
    ) -> list[Any] | None:
        if graph is not None:
            self._step.has_set_up = True
        elif self._failure is None and not self._is_stopped:
            try:
                frames = list(outwards(sys._getframe(1)))
                self._note(tf.compat.as_str(op_type), inputs, attrs, outputs or (), op_name, frames)
            except Exception as error:  # It would surface in the user's op.
                self._failure = error
        # In a graph the result replaces the op's outputs, which another callback may have set.
        return None if outputs is None else list(outputs)

    def _note(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attrs: Sequence[Any] | None,
        outputs: Sequence[Any],
        op_name: str | None,
        frames: Sequence[FrameType],
    ) -> None:
        facts = private.read_stack(frames)
        if facts.is_set_up:
            return
        scope, name = _scope_and_name(op_name)
        placed = next(iter((*outputs, *inputs)), None)
        op = EagerOp(
            op_type,
            [EagerTensor.of(tensor) for tensor in inputs],
            [EagerTensor.of(tensor) for tensor in outputs],
            attrs or (),
            scope,
            name,
            private.requested_device(),
            None if placed is None else placed.device,
            "input" if self._is_fetching else facts.phase,
            self._by_gradient_key.get(facts.differentiates or 0),
        )
        if facts.is_recomputed and op.scope and op.forward_op is not None:
            # It serves its own layer, not the whole block. The scopes around that are closed.
            op.scope, op.forward_op = f"{op.forward_op.scope}/{op.scope}".lstrip("/"), None
        if self._sources:
            op.source = users_line(
                (f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in frames
            )
        if private.op_definition(op_type) is None:
            if facts.function is None:
                raise LookupError(f"the function {op_type} was called in a way that is not known")
            op.function, op.function_owner, op.device = facts.function, facts.function_owner, None
            op.tf_function = facts.tf_function
        else:
            self._note_hidden_reads(op, frames[0])
            self._remember_for_gradient(op, facts.custom_gradient)
        self._step.has_set_up |= op_type == "VarHandleOp"
        if op_type in BATCH_SOURCES:
            self._step.batch = self._step.batch or shapes_of(outputs)
        self._add(op)

    def _add(self, op: EagerOp) -> None:
        if op.function is not None and op.type not in self._function_sizes:
            self._function_sizes[op.type] = private.op_count(op.function)
        size = self._function_sizes.get(op.type, 1)
        self._op_count += size
        self._step.work += 0 if self._is_fetching else size
        if self._op_count > MAX_OPS:
            raise NoStepError.too_many_ops()
        self._step.ops.append(op)
        self._produced.update(tensor.id for tensor in op.outputs)

    def _note_hidden_reads(self, op: EagerOp, frame: FrameType) -> None:
        if all(t.id in self._produced or t.spec.dtype == tf.resource for t in op.inputs):
            return
        variables = private.variables_read_in_passing(frame, op.type, len(op.inputs))
        for value, variable in zip(op.inputs, variables, strict=True):
            if variable is None or value.id in self._produced or value.spec.dtype == tf.resource:
                continue
            self._add(
                EagerOp(
                    "ReadVariableOp",
                    [EagerTensor.of(variable.handle)],
                    [value],
                    ("dtype", value.spec.dtype),
                    op.scope,
                    device=variable.device,
                    phase=op.phase,
                    forward_op=op.forward_op,
                    source=op.source,
                )
            )

    def _remember_for_gradient(self, op: EagerOp, custom_gradient: int | None) -> None:
        if custom_gradient is not None and op.type == "Identity":
            self._by_gradient_key[custom_gradient] = op
        if op.attrs:
            key = private.gradient_key(op.attrs)
            known = self._by_gradient_key.get(key, op)
            # Ops that share one tuple cannot be told apart.
            is_shared = known is None or (known is not op and known.attrs is op.attrs)
            self._by_gradient_key[key] = None if is_shared else op


def _scope_and_name(op_name: str | None) -> tuple[str, str | None]:
    """Some ops open a scope of their own, and give it as their name: that is no layer."""
    scope = tf.get_current_name_scope()
    if op_name and op_name.endswith("/") and op_name[:-1] == scope:
        scope, _, op_name = scope.rpartition("/")
    return scope, (op_name or "").rstrip("/").rpartition("/")[2] or None
