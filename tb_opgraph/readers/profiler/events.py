"""The timed events of one host, while they are being worked out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, Numbering, Times, distinct_rows, numbered
from tb_opgraph.model.spans import Spans
from tb_opgraph.model.trace import Indices, Label, Lane

_WITHOUT_NAME = itemgetter(slice(1, None))


@dataclass(slots=True)
class Events:
    """Columns of equal length. Times are picoseconds."""

    labels: Sequence[Label]
    lanes: Sequence[Lane]
    label: Indices
    lane: Indices
    start: Times
    duration: Times
    own: Times
    # When the host asked for it, which decides its step and function: an accelerator runs behind.
    issued: Times
    # For a kernel or a copy, the row of the host op that launched it; else -1.
    launcher: Integers | None = None
    _kinds: tuple[list[Label], Indices] | None = field(default=None, init=False)

    def where(self, test: Callable[[Label], object]) -> Mask:
        """`test` sees no name: without it, tens of thousands of labels are a few dozen."""
        if self._kinds is None:
            kinds, kind = numbered(map(_WITHOUT_NAME, self.labels))
            self._kinds = [Label("", *rest) for rest in kinds], kind[self.label]
        labels, kind = self._kinds
        return np.array([bool(test(label)) for label in labels], np.bool_)[kind]

    def labels_where(self, test: Callable[[Label], object]) -> list[Label]:
        used = np.flatnonzero(np.bincount(self.label[self.where(test)]))
        return [self.labels[index] for index in used.tolist()]

    def relabel(self, change: Callable[[Label, int], Label], by: Integers) -> None:
        """Give each event the label `change(label, value)`, and drop the labels that are unused."""
        samples, group = distinct_rows(self.label, by)
        before = map(self.labels.__getitem__, self.label[samples].tolist())
        self.labels, numbers = numbered(map(change, before, by[samples].tolist()))
        self.label, self._kinds = numbers[group], None


def concatenate(parts: Sequence[Events]) -> Events:
    """Launchers stay as they are, and so must count from the first part's first row."""
    if len(parts) == 1:
        return parts[0]
    labels: Numbering[Label] = Numbering()
    lanes: Numbering[Lane] = Numbering()
    label = [np.array([labels(x) for x in part.labels], np.int32)[part.label] for part in parts]
    lane = [np.array([lanes(x) for x in part.lanes], np.int32)[part.lane] for part in parts]
    return Events(
        labels.items(),
        lanes.items(),
        np.concatenate(label),
        np.concatenate(lane),
        np.concatenate([part.start for part in parts]),
        np.concatenate([part.duration for part in parts]),
        np.concatenate([part.own for part in parts]),
        np.concatenate([part.issued for part in parts]),
        _launchers(parts),
    )


def _launchers(parts: Sequence[Events]) -> Integers | None:
    if all(part.launcher is None for part in parts):
        return None
    return np.concatenate(
        [np.full(len(part.label), -1) if part.launcher is None else part.launcher for part in parts]
    )


@dataclass(frozen=True, slots=True)
class NamedSpans:
    """Spans whose items index `names`."""

    spans: Spans
    names: Sequence[str]


@dataclass(frozen=True, slots=True)
class Marker:
    """A stretch that the user or Keras declared to be a step."""

    name: str
    number: str
    start: float
    end: float
