"""The traces of PyTorch's profiler, from 2021 to today.

`trace_json` yields a file's events, `columns` keeps what is needed of them, `tree` finds how they
hang together, `steps` where each step begins, and `table` makes the `Trace`.
"""

from typing import BinaryIO

import numpy as np

from tb_opgraph.model.arrays import Integers, Mask, is_among
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.runtime_calls import CallKind
from tb_opgraph.model.trace import WHOLE_PROFILE
from tb_opgraph.readers.findings import no_kernel_times, no_steps, unread_device
from tb_opgraph.readers.launches import (
    empty_steps,
    link_launches,
    steps_with_their_kernels,
    steps_without_kernels,
)
from tb_opgraph.readers.pytorch import findings
from tb_opgraph.readers.pytorch.calls import PytorchTrace
from tb_opgraph.readers.pytorch.columns import Columns, read_columns
from tb_opgraph.readers.pytorch.hardware import hardware_of
from tb_opgraph.readers.pytorch.roles import Role
from tb_opgraph.readers.pytorch.steps import Steps, find_steps, recorded_whole
from tb_opgraph.readers.pytorch.table import TraceTable
from tb_opgraph.readers.pytorch.tree import CallTree, build_tree, outermost_ops, roles_of
from tb_opgraph.readers.trace_heads import process_of
from tb_opgraph.readers.waits import call_kind

_NOTABLE_SHARE = 0.05


def read_pytorch_trace(path: str, stream: BinaryIO) -> PytorchTrace:
    columns = read_columns(path, stream)
    kernels, calls = columns.kernels, columns.calls
    launch, is_older = link_launches(
        kernels["correlation"], kernels["start"], calls["correlation"], calls["start"]
    )
    # A launch can be missing, and a kernel then still names its op.
    named = np.maximum(kernels["external"], kernels["external_2021"])
    is_older &= (
        ~is_among(named, columns.host["external"])
        | (named <= 0)
        | (named == kernels["correlation"])
    )
    columns.kernels, launch = kernels[~is_older], launch[~is_older]
    role = roles_of(columns)
    tree = build_tree(columns, role, launch)
    if not tree.is_op.any():
        raise LogError(
            f"{path}: the trace holds no op. Nothing ran while it was recorded, or "
            "ProfilerActivity.CPU was not among its activities."
        )
    steps = find_steps(tree, columns.host[role == Role.STEP], columns.names)
    found: list[Finding] = []
    if (older_us := kernels["duration"][is_older].sum()) > _NOTABLE_SHARE * kernels[
        "duration"
    ].sum():
        found.append(findings.kernels_without_launch(older_us))
    steps, step = _whole_steps(tree, steps, found)
    is_kept = step[tree.kernel_op] >= 0
    leftovers = np.concatenate((kernels[is_older], columns.kernels[~is_kept]))
    columns.kernels, tree.kernel_op = columns.kernels[is_kept], tree.kernel_op[is_kept]
    tree.role[step < 0] = Role.IGNORED
    table = TraceTable(columns, tree, steps, step)
    trace = table.trace(launch[is_kept], leftovers, columns.host[role == Role.SPAN])
    trace.process = process_of(columns.header)
    trace.hardware = hardware_of(columns.header, columns.accelerator)
    trace.findings = found
    _add_findings(path, columns, trace)
    return trace


def _whole_steps(tree: CallTree, steps: Steps, found: list[Finding]) -> tuple[Steps, Integers]:
    """The steps that were recorded whole, and each event's place among them, or -1."""
    # An op is in the step of the outermost op around it, and a kernel in that of its op.
    around = np.where(tree.is_op, outermost_ops(tree)[:-1], np.arange(len(tree.start)))
    step = steps.at(tree.start[around])

    def names(chosen: Mask) -> list[str]:
        return [steps.names[index] for index in np.flatnonzero(chosen).tolist()]

    has_ops = recorded_whole(tree, steps)
    if not has_ops.all():
        found.append(empty_steps(names(~has_ops)))
    ops, kernels = (
        np.bincount(step[rows], minlength=len(has_ops))[has_ops]
        for rows in (tree.is_op & (tree.role != Role.KERNEL), tree.kernel_op)
    )
    is_whole = has_ops.copy()
    is_whole[has_ops] = steps_with_their_kernels(ops, kernels)
    if lacking := names(has_ops & ~is_whole):
        found.append(steps_without_kernels(lacking))
    is_open = steps.is_open and bool(is_whole[-1])
    whole = Steps(names(is_whole), steps.start[is_whole], steps.end[is_whole], is_open)
    return whole, np.where(is_whole, np.cumsum(is_whole) - 1, -1)[step]


def _add_findings(path: str, columns: Columns, trace: PytorchTrace) -> None:
    if trace.steps[0].name == WHOLE_PROFILE:
        trace.findings.append(no_steps("pytorch"))
    called = (columns.names[name] for name in np.unique(columns.calls["name"]).tolist())
    launches = any(call_kind(name) == CallKind.LAUNCH for name in called)
    if columns.unread and not len(columns.kernels):
        trace.findings.append(unread_device(columns.unread))
    elif not len(columns.kernels) and (launches or b'"totalGlobalMem"' in columns.header):
        trace.findings.append(no_kernel_times("pytorch"))
    trace.misses_accelerator = not len(columns.kernels) and (launches or bool(columns.unread))
    if columns.damaged_events:
        trace.findings.append(findings.damaged_events(path, columns.damaged_events))
