"""Training steps of every kind that the analysis must understand. See `truth.log_step`."""

# Each module adds its steps to STEPS.
from tests.support.steps import control_flow, higher_order, models, own_gradients, updates  # noqa: F401
from tests.support.steps.models import cut_and_frozen
from tests.support.steps.parts import KERAS_3, STEPS, dense_net, normal, train

__all__ = ["KERAS_3", "STEPS", "cut_and_frozen", "dense_net", "normal", "train"]
