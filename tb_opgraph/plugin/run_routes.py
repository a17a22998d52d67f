"""What the pickers show: runs, a run's snapshots, and the one that is open."""

import secrets
from collections.abc import Iterable

from msgspec.structs import asdict

from tb_opgraph.analysis.some_steps import after_warm_up
from tb_opgraph.analysis.what_if import why_no_replay
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.snapshot_labels import with_steps
from tb_opgraph.plugin.query import Query
from tb_opgraph.tables.derived import per_snapshot
from tb_opgraph.tables.devices import device_labels
from tb_opgraph.tables.roofline import has_peaks


def refresh(query: Query) -> object:
    query.loader.read("refresh", "Looking for logs", lambda _: query.logdir.refresh())
    return {}


def runs(query: Query) -> object:
    def read(_: object) -> object:
        return {"runs": query.logdir.runs(), "findings": _findings(query.logdir.findings())}

    return query.loader.read("runs", "Looking for runs", read)


def default_run(query: Query) -> object:
    stage = "Looking for a training step"
    return {"run": query.loader.read("default_run", stage, lambda _: query.logdir.default_run())}


def snapshots(query: Query) -> object:
    run = query.text("run")
    listing = query.loader.read(
        ("listing", run), "Reading the run's logs", lambda _: query.logdir.listing(run)
    )
    labels = listing.labels
    return {
        "run": run,
        "default": listing.default and listing.default.name,
        "snapshots": [{**asdict(info), "label": labels[info.name]} for info in listing.snapshots],
        "findings": _findings(listing.findings),
    }


def opened(query: Query) -> object:
    snapshot = query.whole_snapshot()
    ranks = query.logdir.ranks(snapshot.run, snapshot.name)
    return {
        "run": snapshot.run,
        "name": snapshot.name,
        "label_suffix": with_steps("", [step.name for step in snapshot.steps]),
        "revision": _revision(snapshot),
        "op_count": len(snapshot.ops),
        "steps": [{"name": step.name, "wall_us": step.wall_us} for step in snapshot.steps],
        "hidden_warm_up": snapshot.profiled_steps - after_warm_up(snapshot).profiled_steps,
        "devices": [device.name for device in snapshot.devices],
        "device_labels": device_labels(snapshot),
        "has_graph": any(op.origin == "graph" for op in snapshot.ops),
        "device_models": {each.name: each.model for each in snapshot.devices if each.model},
        "has_kernels": bool(snapshot.kernels or (snapshot.steps and has_peaks(snapshot))),
        "has_timeline": snapshot.timeline is not None,
        "has_ranks": bool(snapshot.ranks),
        "rank": query.integer("rank"),
        "rank_choices": ranks if len(ranks) > 1 else (),
        "why_no_replay": None if snapshot.deferred_graph else why_no_replay(snapshot),
        "findings": _findings(snapshot.findings),
    }


@per_snapshot
def _revision(snapshot: Snapshot) -> int:
    """Random, as a page can outlive the server that counted."""
    return secrets.randbits(48)


def _findings(findings: Iterable[Finding]) -> list[object]:
    return [
        {
            "code": finding.code,
            "message": finding.message,
            "fix": finding.fix,
            "severity": finding.severity,
            "op_count": len(finding.ops),
            "ranks": finding.ranks,
        }
        for finding in findings
    ]
