"""What the diagnosis needs from a framework: its fixes, and what only it can tell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tb_opgraph.model.snapshot import Op


@dataclass(frozen=True, slots=True)
class SlowStage:
    name: str
    # The ops that take its time, the costliest first, and last the stage itself.
    ops: Sequence[Op]
    # What the user may have written it as, before the framework optimized the pipeline.
    written_as: Sequence[str]


@dataclass(frozen=True, slots=True)
class Advice:
    # By finding code, or by "communication_bound.<type of collective>".
    # Lines indented by four spaces are code.
    fixes: Mapping[str, str]
    # What recording one event adds to a step, for profiles that come without a plain clock.
    event_cost_us: float
    # The share of an eager step's overhead that compiling it removes.
    compiling_removes: float
    # How users write the ops that make a host wait, by their types.
    called_as: Mapping[str, str] = field(default_factory=dict)
    # Is given the timed ops of the input pipeline.
    slow_stage: Callable[[Sequence[Op]], SlowStage | None] = lambda _: None
