"""What people call a snapshot: "2 Jan, 07:24, steps 3 to 12". Programs go by its name."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from tb_opgraph.model.wording import counted

# A name and, where the log says, when it was logged, in seconds since the epoch.
Dated = tuple[str, float | None]

_FOLDER_TIME = re.compile(r"(\d{4})[_-](\d\d)[_-](\d\d)_(\d\d)[_-](\d\d)[_-](\d\d)")
# The parts of a name that no user chose: ours, and those that profilers give their files.
_GIVEN = re.compile(
    rf"graph( \(\d+\))?|step stats|workers_\d+|{_FOLDER_TIME.pattern}.*|.*\d{{13}}.*"
)
_STEP = re.compile(r"step (\d+)")


def name_labels(named: Sequence[Dated]) -> list[str]:
    """Without steps, and all different: by the second where the minute is not enough."""
    labels = [_label(*each, "%H:%M") for each in named]
    uses = Counter(labels)
    labels = [
        _label(*each, "%H:%M:%S") if uses[label] > 1 else label
        for each, label in zip(named, labels, strict=True)
    ]
    uses = Counter(labels)
    return [
        f"{label} ({name})" if uses[label] > 1 and label != name else label
        for (name, _), label in zip(named, labels, strict=True)
    ]


def _label(name: str, logged_at: float | None, clock: str) -> str:
    if (time := _time_of(name, logged_at)) is None:
        return name
    chosen = [part for part in name.split(" + ") if not _GIVEN.fullmatch(part)]
    year = f" {time.year}" * (time.year != datetime.now().year)
    return ", ".join([*chosen, f"{time.day} {time:%b}{year}", time.strftime(clock)])


def _time_of(name: str, logged_at: float | None) -> datetime | None:
    """A profile's folder is named by the clock that the user saw while training."""
    try:
        if found := _FOLDER_TIME.search(name):
            year, month, day, hour, minute, second = map(int, found.groups())
            return datetime(year, month, day, hour, minute, second)
        return datetime.fromtimestamp(logged_at) if logged_at else None
    except (ValueError, OverflowError, OSError):
        return None


def with_steps(label: str, step_names: Sequence[str]) -> str:
    numbers = [int(found[1]) for name in step_names if (found := _STEP.fullmatch(name))]
    if not numbers and len(step_names) < 2:
        return label
    if not numbers or numbers != list(range(numbers[0], numbers[0] + len(step_names))):
        return f"{label}, {counted(len(step_names), 'step')}"
    steps = f"steps {numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else step_names[0]
    return f"{label}, {steps}"
