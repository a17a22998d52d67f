"""Tells apart, by their order, ops that share a name because their calls ran without a prefix.

Keras 2 runs every LSTM and GRU as such a call, and the profile does not name the call. Where each
call needs the result of the one before, an op that runs once per call shows whose turn it is.
"""

from dataclasses import replace

import numpy as np

from tb_opgraph.analysis.inlining import FlatGraph
from tb_opgraph.analysis.runtime.names import NameResolver
from tb_opgraph.model.profile import Indices, Profile

_MAX_CALLS = 64


def with_call_prefixes(profile: Profile, flat: FlatGraph, names: NameResolver) -> Profile:
    """The profile, with the caller's name in front of each event whose call is certain."""
    groups = _labels_by_calls(profile, flat, names)
    if not groups:
        return profile
    order = np.argsort(profile.label, kind="stable")
    rows = np.split(order, np.searchsorted(profile.label[order], range(1, len(profile.labels))))
    labels, column = list(profile.labels), profile.label.copy()
    for calls, runs_once in groups.items():
        markers = [np.sort(profile.start_us[rows[n]]) for n, once in runs_once.items() if once]
        if len({len(starts) for starts in markers}) != 1 or len(markers[0]) % len(calls):
            continue
        first, last = np.min(markers, axis=0), np.max(markers, axis=0)
        alone = _runs_alone(flat, calls)
        for number in runs_once:
            starts = profile.start_us[rows[number]]
            turn = np.searchsorted(first, starts, "right") - 1
            is_within = (turn >= 0) & (starts <= last[turn])
            for position, call in enumerate(calls):
                own = rows[number][is_within & (turn % len(calls) == position)]
                if call in alone and len(own):
                    column[own] = len(labels)
                    name = f"{flat.ops[call].name}/{labels[number].name}"
                    labels.append(labels[number]._replace(name=name))
    return _without_unused_labels(replace(profile, labels=labels), column)


def _labels_by_calls(
    profile: Profile, flat: FlatGraph, names: NameResolver
) -> dict[tuple[int, ...], dict[int, bool]]:
    """For each set of calls, the labels that they share, and whether each is outside any loop."""
    groups: dict[tuple[int, ...], dict[int, bool]] = {}
    if sum(not frame.role for frame in flat.frames) < 3:
        return groups
    for number, label in enumerate(profile.labels):
        if label.in_dataset or label.eager or label.kind != "op":
            continue
        own = names.candidates(label.name, label.function)
        found = own or names.served(label.name, label.function)
        calls = {_enclosing_call(flat, index) for index in found}
        if 1 < len(calls) == len(found) <= _MAX_CALLS and None not in calls:
            once = bool(own) and not any(flat.frame_of[index].role for index in own)
            groups.setdefault(tuple(sorted(filter(None, calls))), {})[number] = once
    return groups


def _enclosing_call(flat: FlatGraph, index: int) -> int | None:
    frame = flat.frame_of[index]
    while frame.role and frame.outer is not None:
        frame = frame.outer
    return frame.caller


def _runs_alone(flat: FlatGraph, calls: tuple[int, ...]) -> set[int]:
    """The calls that wait for all earlier ones, and that all later ones wait for."""
    frame = flat.frame_of[calls[0]]
    if any(flat.frame_of[call] is not frame for call in calls):
        return set()
    bits = {call: 1 << position for position, call in enumerate(calls)}
    waits_for: dict[int, int] = {}
    for index in frame.members:
        # A shape is folded into a constant, so what follows it does not wait.
        if flat.ops[index].type not in ("Shape", "ZerosLike"):
            for source in flat.sources[index]:
                earlier = waits_for.get(source, 0) | bits.get(source, 0)
                waits_for[index] = waits_for.get(index, 0) | earlier
    return {
        call
        for call in calls
        if all(waits_for.get(max(call, o), 0) & bits[min(call, o)] for o in calls if o != call)
    }


def _without_unused_labels(profile: Profile, column: Indices) -> Profile:
    used = np.flatnonzero(np.bincount(column, minlength=len(profile.labels))).tolist()
    renumbered = np.full(len(profile.labels), -1, np.int32)
    renumbered[used] = np.arange(len(used))
    peaks = {int(renumbered[n]): peak for n, peak in profile.peak_memory_bytes.items()}
    labels = [profile.labels[number] for number in used]
    return replace(profile, labels=labels, label=renumbered[column], peak_memory_bytes=peaks)
