"""The Overview: where the step's time goes."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any

from tb_opgraph.model.phase import PHASES, Phase
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.wording import rough_time
from tb_opgraph.tables.breakdown import breakdowns_by, costliest_first, self_us
from tb_opgraph.tables.derived import layers_of, per_snapshot
from tb_opgraph.tables.fusions import describe_types, fusion_members
from tb_opgraph.tables.history import history_chart
from tb_opgraph.tables.key_figures import key_figures
from tb_opgraph.tables.layer_names import with_class
from tb_opgraph.tables.op_measures import op_links
from tb_opgraph.tables.search import Search
from tb_opgraph.tables.speed import Speed, speed_of, speed_of_step
from tb_opgraph.tables.totals import StepStatistics, Total, step_statistics

TOP = 8


def overview(snapshot: Snapshot, whole: Snapshot, search: Search, picked: bool = False) -> object:
    """`snapshot` may be some of the steps of `whole`. `picked`: the user chose a single one."""
    found = search.ops(snapshot)
    speed = speed_of_step(snapshot, whole) if picked else speed_of(snapshot)
    return {
        **_summary(snapshot),
        "speed": speed and _speed(speed, whole),
        "cause_indices": [n for n, each in enumerate(whole.findings) if each.saves_us is not None],
        "figures": key_figures(snapshot),
        "history": history_chart(whole.history),
        "step_phases": {
            phase: total.step_self_us.tolist()
            for phase, total in _phase_totals(whole).items()
            if total.step_self_us is not None
        },
        "costliest": _costliest_of_all(snapshot) if found is None else _costliest(snapshot, found),
    }


def _speed(speed: Speed, snapshot: Snapshot) -> object:
    causes = [
        {
            "index": snapshot.findings.index(cause),
            "detail": speed.detail(cause),
            "fix": cause.fix,
            "op_count": len(cause.ops),
            "ranks": cause.ranks,
            "saving": rough_time(cause.saves_us or 0),
            "share": speed.share_saved(cause),
        }
        for cause in speed.causes
    ]
    return {
        "verdict": speed.verdict,
        "remarks": speed.remarks,
        "parts": speed.parts,
        "causes": causes,
    }


@per_snapshot
def _phase_totals(snapshot: Snapshot) -> dict[Phase, Total]:
    totals = layers_of(snapshot)[""].phases
    return {phase: totals[phase] for phase in PHASES if phase in totals}


def _statistics(total: Total) -> StepStatistics | None:
    return None if total.step_self_us is None else step_statistics(total.step_self_us)


@per_snapshot
def _summary(snapshot: Snapshot) -> dict[str, Any]:
    whole = Total()
    for total in _phase_totals(snapshot).values():
        whole.include(total)
    return {
        "op_time": _statistics(whole),
        "op_count": whole.op_count,
        "phases": [
            {"phase": phase, "op_count": total.op_count, "time": _statistics(total)}
            for phase, total in _phase_totals(snapshot).items()
        ],
    }


@per_snapshot
def _costliest_of_all(snapshot: Snapshot) -> object:
    return _costliest(snapshot, snapshot.ops)


def _costliest(snapshot: Snapshot, ops: Sequence[Op]) -> object:
    timed = [op for op in ops if op.timing is not None]
    members = fusion_members(snapshot)
    fused: dict[str, list[Op]] = {}
    for op in timed:
        if op.name in members:
            fused.setdefault(op.type, []).extend(members[op.name])
    return {
        "op_count": len(ops),
        "layers": [
            {**row, "label": with_class(snapshot, row["name"])}
            for row in _top(ops, lambda op: op.layer or "")
        ],
        "types": [
            {**row, "fused_with": describe_types(fused.get(row["name"], ()))}
            for row in _top(ops, lambda op: op.type)
        ],
        "ops": op_links(snapshot, heapq.nlargest(TOP, timed, key=self_us)),
    }


def _top(ops: Sequence[Op], key: Callable[[Op], str]) -> list[dict[str, Any]]:
    groups = breakdowns_by(ops, key)
    names = heapq.nsmallest(TOP, groups, key=lambda name: costliest_first(groups[name]))
    return [{"name": name, "cost": groups[name]} for name in names]
