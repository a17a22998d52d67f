"""What a capture knows of its step beyond a GraphDef: `details` in docs/capture-format.md."""

from typing import Annotated, Literal

import msgspec

from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.kinds import OpKind
from tb_opgraph.model.snapshot import VariableStatus

Size = Annotated[int, msgspec.Meta(ge=0, le=1 << 56)]
Shape = tuple[Size, ...]
# A slot is an optimizer's.
VariableRole = Literal["parameter", "buffer", "slot"]


class LoggedOp(msgspec.Struct, omit_defaults=True):
    kind: OpKind = "compute"
    parent: str | None = None
    # The dtype and the shape of each.
    outputs: list[tuple[str | None, Shape]] | None = None
    flops: Size | None = None
    variable: str | None = None


class LoggedBlock(msgspec.Struct, omit_defaults=True):
    """The memory behind a tensor that an outermost op made, or that came from outside the step."""

    op: str
    device: str
    dtype: str | None
    shape: Shape
    size_bytes: Size
    # The last outermost op that uses it; None if it outlasts the step.
    last_use: str | None
    # The forward pass made it, and the backward pass reads it.
    is_saved: bool
    # On a CPU: it was there before the step, and outlives it.
    is_older: bool = False


class LoggedVariable(msgspec.Struct):
    status: VariableStatus
    device: str
    role: VariableRole
    # Of this rank's shard. Older captures do not say.
    size_bytes: Size | None = None


class LoggedStep(msgspec.Struct):
    # By the names of the graph's nodes and of the notes' variables.
    ops: dict[str, LoggedOp] = {}
    variables: dict[str, LoggedVariable] = {}
    blocks: list[LoggedBlock] = []
    # On a CPU: of the other tensors that were there before the step, and outlive it.
    older_bytes: Size | None = None


def logged_step(notes: CaptureNotes) -> LoggedStep:
    try:
        return msgspec.convert(notes.details, LoggedStep)
    except msgspec.ValidationError as error:
        raise LogError(f"The capture's notes are damaged: {error}") from None
