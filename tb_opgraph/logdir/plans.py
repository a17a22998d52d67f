"""The snapshots of a run: what each is made of, its name, and their order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tb_opgraph.analysis import advice
from tb_opgraph.logdir.items import Item
from tb_opgraph.logdir.pairing import Timed, graphs_for
from tb_opgraph.logdir.runs import ProfileFiles
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.listing import SnapshotInfo

# Two or three traces are normal: for variables, and for a last batch of another size.
_MANY_TRACES = 5


@dataclass(frozen=True, slots=True)
class PairedProfile:
    files: ProfileFiles
    timed: Timed
    graphs: Sequence[Item]


@dataclass(frozen=True, slots=True)
class Plan:
    """Equal plans make equal snapshots, so a plan is its own cache key."""

    info: SnapshotInfo
    graph: Item | None = None
    notes: Item | None = None
    keras_model: Item | None = None
    profile: ProfileFiles | None = None
    step_stats: tuple[Item, ...] = ()
    # The name of the graph alone, which links made before its profile arrived still use.
    graph_name: str | None = None
    findings: tuple[Finding, ...] = ()


def distinct_graphs(items: Sequence[Item]) -> list[Item]:
    """A FileWriter logs one graph as a graph_def, and again in a meta_graph_def."""
    notes = notes_by_graph(items)
    seen: set[tuple[str, int, int]] = set()
    graphs = []
    for item in items:
        if item.graph is not None:
            key = item.path, item.graph.fingerprint, item.graph.node_count
            if item.kind != "graph" or item in notes or key not in seen:
                graphs.append(item)
            seen.add(key)
    return graphs


def notes_by_graph(items: Sequence[Item]) -> dict[Item, Item]:
    """A capture's notes directly follow its graph."""
    return {
        graph: notes
        for graph, notes in zip(items, items[1:], strict=False)
        if notes.kind == "notes" and graph.kind == "graph" and graph.path == notes.path
    }


def plan_snapshots(items: Sequence[Item], profiles: Sequence[PairedProfile]) -> list[Plan]:
    """The best first: a training step, with timing, the newest."""
    graphs = sorted(distinct_graphs(items), key=lambda item: item.wall_time)
    plans = _graph_plans(graphs, notes_by_graph(items))
    models = [item for item in items if item.kind == "keras_model"]
    timed: list[Plan] = []
    for profile in profiles:
        for graph in profile.graphs or [None]:
            plan = _with_timing(
                plans.get(graph) if graph else None, profile.files.name, profile.timed
            )
            timed.append(replace(plan, profile=profile.files))
    for graph, steps in _steps_by_graph(items, graphs).items():
        fullest = max(steps, key=lambda step: len(step.timing.names) if step.timing else 0)
        if fullest.timing is not None:
            timing = Timed(fullest.timing, steps[-1].wall_time)
            plan = _with_timing(plans.get(graph) if graph else None, "step stats", timing)
            timed.append(replace(plan, step_stats=tuple(steps)))
    if models:
        timed = [p if p.graph else replace(p, keras_model=_model_for(p, models)) for p in timed]
    paired = {plan.graph for plan in timed}
    found = timed + [plan for graph, plan in plans.items() if graph not in paired]
    if models and all(plan.info.trivial for plan in found):
        info = SnapshotInfo("keras layers", False, False, False, None, models[-1].wall_time)
        found.append(Plan(info, keras_model=models[-1]))
    return sorted(_with_unique_names(found), key=_rank, reverse=True)


def _rank(plan: Plan) -> tuple[object, ...]:
    info = plan.info
    kind = not info.trivial, info.has_backward, info.has_timing
    return *kind, info.wall_time or 0.0, info.node_count or 0


def _model_for(plan: Plan, models: Sequence[Item]) -> Item:
    before = [model for model in models if model.wall_time <= (plan.info.wall_time or 0.0)]
    return (before or models)[-1]


def _graph_plans(graphs: Sequence[Item], notes: dict[Item, Item]) -> dict[Item, Plan]:
    """A trace's tag names its main function, and the others are numbered."""
    main: dict[object, Item] = {}
    traces = Counter(i.graph.fingerprint for i in graphs if i.graph and i.kind == "function_graph")
    for item in sorted(graphs, key=_importance):
        main[item.path, item.span] = item
    plans, uses = {}, Counter[str]()
    for item in graphs:
        if (outline := item.graph) is None:
            continue
        name = (
            item.tag
            if main[item.path, item.span] is item
            else f"{item.tag}/function {item.position}"
        )
        uses[name] += 1
        name = name if uses[name] == 1 else f"{name} ({uses[name]})"
        info = SnapshotInfo(
            name,
            True,
            False,
            outline.has_backward,
            outline.node_count,
            item.wall_time,
            outline.trivial,
        )
        count = (
            sum(1 for other in graphs if _is_retrace(item, other))
            if traces[outline.fingerprint] >= _MANY_TRACES and not outline.trivial
            else 0
        )
        findings = (_retraced(count),) if count >= _MANY_TRACES else ()
        plans[item] = Plan(info, item, notes.get(item), graph_name=name, findings=findings)
    return plans


def _is_retrace(item: Item, other: Item) -> bool:
    """Only within one file: each new training traces its function anew."""
    if item.graph is None or other.graph is None or other.kind != "function_graph":
        return False
    return item.path == other.path and item.graph.fingerprint == other.graph.fingerprint


def _importance(item: Item) -> tuple[object, ...]:
    outline = item.graph
    return (
        () if outline is None else (not outline.trivial, outline.has_backward, outline.node_count)
    )


def _retraced(count: int) -> Finding:
    return Finding(
        "retraced",
        f"This function was traced {count} times. Each trace builds and optimizes a new graph.",
        "Pass tensors instead of Python numbers, keep shapes fixed, or define it once with\n"
        "    @tf.function(reduce_retracing=True)",
    )


def _with_timing(plan: Plan | None, name: str, timed: Timed) -> Plan:
    has_backward = timed.outline.has_backward
    if plan is None:
        return Plan(SnapshotInfo(name, False, True, has_backward, None, timed.wall_time))
    info = replace(
        plan.info,
        name=f"{plan.info.name} + {name}",
        has_timing=True,
        has_backward=plan.info.has_backward or has_backward,
        wall_time=max(plan.info.wall_time or 0.0, timed.wall_time or 0.0),
    )
    return replace(plan, info=info)


def _steps_by_graph(items: Sequence[Item], graphs: Sequence[Item]) -> dict[Item | None, list[Item]]:
    steps: dict[Item | None, list[Item]] = {}
    for item in items:
        if item.timing is not None:
            same_file = [graph for graph in graphs if graph.path == item.path]
            timed = Timed(item.timing, item.wall_time)
            found = graphs_for(timed, same_file) or graphs_for(timed, graphs)
            steps.setdefault(found[0] if found else None, []).append(item)
    return steps


def _with_unique_names(plans: list[Plan]) -> list[Plan]:
    taken: set[str] = set()
    unique = []
    for plan in plans:
        name = plan.info.name
        while name in taken:
            name += "'"
        taken.add(name)
        unique.append(replace(plan, info=replace(plan.info, name=name)))
    return unique


def why_empty(run: str, items: Sequence[Item], file_count: int, record_count: int) -> Finding:
    """What was found in a run without a snapshot worth opening, and the likely cause."""
    small = sum(item.graph is not None for item in items)
    if small:
        message = (
            f"The trace in run {run!r} holds {small} set-up and one-op graphs, and no step. "
            "The step ran eagerly, was compiled with jit_compile=True, or had already run "
            "before the trace started."
        )
        return Finding("only_trivial_graphs", message, advice.TRACE_EARLIER)
    if any(item.kind == "empty_trace" for item in items):
        message = (
            f"The trace in run {run!r} is empty. TensorFlow logs a function's graph only when it "
            "first runs, so the trace probably started too late."
        )
        return Finding("empty_trace", message, advice.TRACE_EARLIER)
    message = (
        f"Run {run!r} has {record_count:,} events in {file_count} event files, and no graph or "
        "profile that can be shown. Keras 3's TensorBoard callback logs no op graph, and "
        "nothing at all of a subclassed model."
    )
    return Finding("no_graph_logged", message, advice.CAPTURE)
