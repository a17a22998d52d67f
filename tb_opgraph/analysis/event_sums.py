"""Adds up a profile's events by op: for the whole profile, and again for a single step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tb_opgraph.model.columns import Integers, distinct_rows
from tb_opgraph.model.profile import Indices, Label, Microseconds, Profile
from tb_opgraph.model.snapshot import Kernel, Op, Timing, Transfer


@dataclass(slots=True)
class Source:
    """Events with one label that belong to one op, on one device."""

    label: Label
    label_index: int
    count: int
    total_us: float
    self_us: float
    is_launch: bool
    op: int = -1
    device: str = ""


def find_sources(profile: Profile, *columns: Integers) -> tuple[list[Source], Integers, Indices]:
    """Group events by label and `columns`: the groups, an event of each, and each event's group."""
    samples, source = distinct_rows(profile.label, *columns)
    sums = zip(
        profile.label[samples].tolist(),
        np.bincount(source).tolist(),
        np.bincount(source, profile.duration_us).tolist(),
        np.bincount(source, profile.self_us).tolist(),
        strict=True,
    )
    labels = profile.labels
    sources = [
        Source(labels[index], index, count, total_us, self_us, labels[index].kind == "launch")
        for index, count, total_us, self_us in sums
    ]
    return sources, samples, source


def sum_timings(profile: Profile, sources: Sequence[Source], source: Indices) -> dict[int, Timing]:
    """By op."""
    by_op: dict[int, list[Source]] = {}
    for each in sources:
        by_op.setdefault(each.op, []).append(each)
    step_count = len(profile.steps)
    first_cell = {op: row * step_count for row, op in enumerate(by_op)}
    # Launches go to one more row, which is dropped.
    spare = len(by_op) * step_count
    cells = [spare if each.is_launch else first_cell[each.op] for each in sources]
    cell = np.array(cells, np.intp)[source]
    cell += profile.step
    sums = np.bincount(cell, profile.self_us, spare + step_count)[:spare]
    step_self_us = sums.astype(np.float64, copy=False).reshape(len(by_op), step_count)
    kernel_runs = _kernel_runs(profile, sources, source)
    return {
        op: _timing(parts, per_step, kernel_runs.get(op, 0))
        for (op, parts), per_step in zip(by_op.items(), step_self_us, strict=True)
    }


def _is_part_of_a_run(label: Label) -> bool:
    return label.kind == "kernel" or (label.kind == "op" and label.kernel is not None)


def _kernel_runs(profile: Profile, sources: Sequence[Source], source: Indices) -> dict[int, int]:
    """How often each op ran, judged by its kernels: in each step, as often as the rarest one."""
    rows = np.flatnonzero(np.array([_is_part_of_a_run(s.label) for s in sources], bool)[source])
    source, step = source[rows], profile.step[rows]
    samples, group = distinct_rows(source, step)
    counts = np.bincount(group)
    op = np.array([each.op for each in sources], np.int32)[source[samples]]
    samples, group = distinct_rows(op, step[samples])
    rarest = np.full(len(samples), len(rows))
    np.minimum.at(rarest, group, counts)
    runs = np.bincount(op[samples], rarest)
    return {index: int(runs[index]) for index in np.flatnonzero(runs).tolist()}


def _timing(parts: Sequence[Source], step_self_us: Microseconds, kernel_runs: int) -> Timing:
    runs = other_events = 0
    total_us = self_us = 0.0
    launch_us = None
    kernels: dict[str, Kernel] = {}
    for part in parts:
        name = part.label.kernel
        if name is None and part.label.kind in ("op", "launch"):
            runs += part.count
        else:
            other_events += part.count
        if part.is_launch:
            launch_us = (launch_us or 0.0) + part.self_us
            continue
        total_us += part.total_us
        self_us += part.self_us
        if name is not None:
            known = kernels.get(name, Kernel(name, 0, 0.0))
            kernels[name] = Kernel(name, known.count + part.count, known.total_us + part.total_us)
    longest_first = tuple(sorted(kernels.values(), key=lambda k: -k.total_us)) if kernels else ()
    count = runs or kernel_runs or other_events
    return Timing(count, total_us, self_us, step_self_us, launch_us, longest_first)


def sum_transfers(sources: Sequence[Source], ops: Sequence[Op]) -> list[Transfer]:
    groups: dict[tuple[int, str | None, str | None], list[Source]] = {}
    for each in sources:
        if each.label.route is not None:
            groups.setdefault((each.op, *each.label.route), []).append(each)
    transfers = []
    for (op, start, end), parts in groups.items():
        sizes = [p.count * p.label.size_bytes for p in parts if p.label.size_bytes is not None]
        transfers.append(
            Transfer(
                start,
                end,
                op=ops[op].name,
                count=sum(part.count for part in parts),
                total_bytes=sum(sizes) if len(sizes) == len(parts) else None,
                total_us=sum(part.total_us for part in parts),
            )
        )
    return transfers
