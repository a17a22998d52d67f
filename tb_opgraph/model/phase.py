"""The phases of a training step."""

from typing import Literal, get_args

Phase = Literal["input", "forward", "backward", "optimizer", "other"]
PHASES: tuple[Phase, ...] = get_args(Phase)
