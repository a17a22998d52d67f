"""What a step's wall time is spent on."""

from typing import Literal, get_args

# Each moment of a step goes to the first that applies.
StepPart = Literal[
    "compute", "communication", "transfer", "input_wait", "tracing", "framework", "host"
]
STEP_PARTS: tuple[StepPart, ...] = get_args(StepPart)
