"""Names for the events of eager ops, which a profile knows only by type."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tb_opgraph.analysis.alignment import certain_pairs
from tb_opgraph.model.arrays import distinct_rows
from tb_opgraph.model.snapshot import Op
from tb_opgraph.model.trace import Indices, Label, Trace


def name_eager_events(profile: Trace, nodes: Sequence[Op]) -> Trace:
    """The profile, with eager events labelled by the graph's eager ops that they ran.

    Each step's order of op types is aligned with the graph's. An event whose node is in doubt
    keeps its label.
    """
    node_of = _nodes_of_host_events(profile, tuple(node.type for node in nodes))
    if not (node_of >= 0).any():
        return profile
    if profile.launcher is not None:
        is_eager = np.array([label.eager for label in profile.labels], np.bool_)
        launched = (profile.launcher >= 0) & is_eager[profile.label]
        node_of[launched] = node_of[profile.launcher[launched]]
    return _relabelled(profile, node_of, [node.name for node in nodes])


def _relabelled(profile: Trace, node_of: Indices, names: Sequence[str]) -> Trace:
    numbers: dict[Label, int] = {}
    samples, pair_of_row = distinct_rows(profile.label, node_of)
    renumbered = []
    for old, node in zip(profile.label[samples].tolist(), node_of[samples].tolist(), strict=True):
        named = profile.labels[old]
        if node >= 0:
            named = named._replace(name=names[node], eager=False)
        renumbered.append(numbers.setdefault(named, len(numbers)))
    label = np.array(renumbered, np.int32)[pair_of_row]
    peaks = {
        numbers[profile.labels[old]]: peak
        for old, peak in profile.peak_memory_bytes.items()
        if profile.labels[old] in numbers
    }
    return replace(profile, labels=list(numbers), label=label, peak_memory_bytes=peaks)


def _nodes_of_host_events(profile: Trace, types: tuple[str, ...]) -> Indices:
    """For each event, an index into `types`, or -1."""
    # Types that no node has are not watched, such as the making of a tensor from a Python value.
    known = set(types)
    is_candidate = np.array(
        [
            label.eager
            and label.kind in ("op", "launch")
            and not label.in_dataset
            and label.type in known
            for label in profile.labels
        ],
        np.bool_,
    )

    @functools.cache
    def align(labels: tuple[int, ...]) -> Indices:
        pairs = certain_pairs(tuple(profile.labels[label].type for label in labels), types)
        return np.array(pairs, np.int32).reshape(-1, 2)

    node_of = np.full(len(profile.label), -1, np.int32)
    rows = np.flatnonzero(is_candidate[profile.label])
    rows = rows[np.lexsort((profile.start_us[rows], profile.step[rows]))]
    for in_step in np.split(rows, np.flatnonzero(np.diff(profile.step[rows])) + 1):
        events, nodes = align(tuple(profile.label[in_step].tolist())).T
        node_of[in_step[events]] = nodes
    return node_of
