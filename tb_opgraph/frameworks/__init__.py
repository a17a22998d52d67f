"""What ops mean, a folder for each framework. Nothing after the snapshot knows any of it."""

from tb_opgraph.frameworks.tensorflow.op_types import kind_of
from tb_opgraph.model.kinds import Framework, OpKind


def op_kind(framework: Framework | None, op_type: str) -> OpKind:
    """For an export, which stores an op's type and not its kind."""
    return kind_of(op_type)
