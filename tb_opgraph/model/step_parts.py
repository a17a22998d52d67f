"""What a step's wall time is spent on."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from tb_opgraph.model.trace import ActivityKind

# Each moment of a step goes to the first that applies.
StepPart = Literal[
    "compute", "communication", "transfer", "input_wait", "tracing", "framework", "host"
]
STEP_PARTS: tuple[StepPart, ...] = get_args(StepPart)
IN_A_SENTENCE: Mapping[StepPart, str] = {
    "compute": "compute",
    "communication": "communication",
    "transfer": "copies between devices",
    "input_wait": "waiting for input",
    "tracing": "tracing and compiling",
    "framework": "framework overhead",
    "host": "Python",
}

# What keeps an accelerator idle, beside the activities of any host.
DeviceActivity = Literal[
    # An op calls Python.
    "python",
    # The next kernel is in the queue already.
    "queued",
    # A call of the runtime is at work, or is blocked by the device.
    "runtime",
    "blocked",
    # A first launch loads its module.
    "loading",
    # One op takes far longer on the host than launching does.
    "op",
]


class Cause(NamedTuple):
    """Why a stretch of a step passed."""

    part: StepPart
    # None for the ops themselves, and for time of which the profile says nothing.
    activity: ActivityKind | DeviceActivity | None = None
    # The function, the callback or the runtime's call.
    name: str = ""


BLOCKED = Cause("framework", "blocked")
