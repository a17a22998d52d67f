"""Ops that ran, and that a profile lacks."""

import numpy as np

from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.how_to_log import CAPTURE_LINES
from tb_opgraph.model.spans import Spans
from tb_opgraph.model.trace import Label
from tb_opgraph.readers.profiler.events import Events
from tb_opgraph.readers.profiler.labels import is_cluster
from tb_opgraph.readers.profiler.recording import PS_PER_US
from tb_opgraph.readers.profiler.steps import HostSteps

# TensorFlow stops tracing an op that it has seen to take less than 8,000 processor cycles.
_CHEAP_US = 2.0
# A fully traced step has more such ops, or more reads of variables, than these shares of its
# events. Trained steps were seen to have at most 9% and 3%.
_FEW_CHEAP, _FEW_READS = 0.12, 0.05
# With fewer events, a step can lack both by chance.
_ENOUGH_EVENTS = 8
_WRITES = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
# Below this share of the time of the step's calls, the ops that are left explain none of it.
_LITTLE = 0.3
# About what a call of a function takes beside its ops.
_BARE_CALL_US = 100.0

UNTRACED_OPS = Finding(
    "untraced_ops",
    "The profile lacks the step's cheap ops: TensorFlow stops tracing an op that has been quick in "
    "a dozen runs. Those ops have no time here, so the sums of layers and phases are too low, the "
    "optimizer's most of all. Their time counts as the framework's.",
    f"A capture times every op, however long the model has trained:\n{CAPTURE_LINES}",
)


def omits_cheap_ops(events: Events, calls: Spans, steps: HostSteps) -> bool:
    """Goes by the last step, since ops can also drop out while the profile is recorded."""

    def is_of_graph(label: Label) -> bool:
        return not (label.in_dataset or label.eager)

    in_last = steps.of_event == len(steps.start) - 1
    if events.where(lambda x: is_of_graph(x) and (x.kernel or is_cluster(x))).any():
        return False  # XLA's instructions and an accelerator's ops are always traced
    rows = events.where(is_of_graph) & in_last
    if _lacks_partners(events, rows, steps.trains):
        return True
    is_cheap = events.duration[rows] < _CHEAP_US * PS_PER_US
    reads = events.where(lambda label: label.type == "ReadVariableOp")[rows]
    # A single op near the limit can have stayed, and been quick this time.
    if is_cheap.sum() > max(1, _FEW_CHEAP * rows.sum()) or reads.sum() > _FEW_READS * rows.sum():
        return False
    called = (calls.end - calls.start)[calls.start >= steps.start[-1]]
    is_mostly_called = called.sum() > _LITTLE * (steps.end[-1] - steps.start[-1])
    explained = events.own[rows].sum() + len(called) * _BARE_CALL_US * PS_PER_US
    lacks_reads = steps.trains and rows.sum() >= _ENOUGH_EVENTS
    return bool(lacks_reads or (is_mostly_called and explained < _LITTLE * called.sum()))


def _lacks_partners(events: Events, rows: Mask, trains: bool) -> bool:
    """On a busy machine, many cheap ops are slow enough to stay. But a loop that ran has tested
    its condition, and a training step reads most variables that it writes."""
    labels = events.labels
    runs = np.bincount(events.label[rows], minlength=len(labels))
    in_loops = [name for name in labels.names.at(runs > 0) if "/_" in name]
    if any("/body/_" in n for n in in_loops) and not any("/cond/_" in n for n in in_loops):
        return True
    reads = runs[labels.where(lambda label: label.type == "ReadVariableOp")].sum()
    writes = runs[labels.where(lambda label: label.type in _WRITES)].sum()
    return bool(trains and writes >= 2 * max(reads, 2))
