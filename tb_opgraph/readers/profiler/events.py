"""The timed events of one host, while they are being worked out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, Numbering, Times, distinct_rows
from tb_opgraph.model.columns import Categories
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.spans import Spans
from tb_opgraph.model.trace import Indices, Label, Lane


@dataclass(slots=True)
class Events:
    """Columns of equal length. Times are picoseconds."""

    labels: Labels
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

    def where(self, test: Callable[[Label], object]) -> Mask:
        """`test` sees no name."""
        by_label = self.labels.where(test)
        if by_label.all() or not by_label.any():
            return np.full(len(self.label), by_label.any())
        return by_label.take(self.label)

    def labels_where(self, test: Callable[[Label], object]) -> Labels:
        return self.labels.at(np.flatnonzero(np.bincount(self.label[self.where(test)])))

    def relabel(self, change: Callable[[Label, int], Label], by: Integers) -> None:
        """Gives each event the label `change(label, value)`, and drops the labels that are unused.

        `change` sees no name.
        """
        samples, group = distinct_rows(self.label, by)
        before, by = self.labels.at(self.label[samples]), by[samples]
        kinds, kind = distinct_rows(before.unnamed.codes, by)
        unnamed = Categories.of(map(change, before.unnamed.at(kinds), by[kinds].tolist())).at(kind)
        self.labels, numbers = Labels(before.names, unnamed).distinct()
        self.label = numbers.take(group)


def concatenate(parts: Sequence[Events]) -> Events:
    """Launchers stay as they are, and so must count from the first part's first row."""
    if len(parts) == 1:
        return parts[0]
    labels: Numbering[Label] = Numbering()
    lanes: Numbering[Lane] = Numbering()
    label = [np.array([labels(x) for x in part.labels], np.int32)[part.label] for part in parts]
    lane = [np.array([lanes(x) for x in part.lanes], np.int32)[part.lane] for part in parts]
    return Events(
        Labels.of(labels.items()),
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
