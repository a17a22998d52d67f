"""What ops mean, a folder for each framework. Nothing after the snapshot knows any of it."""

from tb_opgraph.analysis.diagnosis.advice import Advice
from tb_opgraph.frameworks.pytorch import op_types as pytorch_types
from tb_opgraph.frameworks.pytorch import speed as pytorch_speed
from tb_opgraph.frameworks.tensorflow import op_types as tensorflow_types
from tb_opgraph.frameworks.tensorflow import speed as tensorflow_speed
from tb_opgraph.frameworks.xla import op_types as jax_types
from tb_opgraph.frameworks.xla import speed as jax_speed
from tb_opgraph.model.kinds import Framework, OpKind


def op_kind(framework: Framework | None, op_type: str) -> OpKind:
    """For the exports of earlier releases, which hold an op's type and not its kind."""
    if framework == "jax":
        return jax_types.kind_of(op_type)
    if framework == "pytorch":
        return pytorch_types.kind_of(op_type)
    return tensorflow_types.kind_of(op_type)


def speed_advice(framework: Framework | None) -> Advice:
    by_framework = {"jax": jax_speed.ADVICE, "pytorch": pytorch_speed.ADVICE}
    return by_framework.get(framework or "", tensorflow_speed.ADVICE)
