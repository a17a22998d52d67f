"""Lists the snapshots of runs, reading only what it has not read before."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tb_opgraph.analysis.outline import outline_timing
from tb_opgraph.logdir import files
from tb_opgraph.logdir.cache import Cache
from tb_opgraph.logdir.items import Item, ItemReader, damage
from tb_opgraph.logdir.pairing import Timed, folder_times, graphs_for
from tb_opgraph.logdir.plans import (
    PairedProfile,
    Plan,
    distinct_graphs,
    notes_by_graph,
    plan_snapshots,
    why_empty,
)
from tb_opgraph.logdir.runs import ProfileFiles, RunFiles, parent_of
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.finding import Finding
from tb_opgraph.readers.profiles import outline_profile

_OUTLINE_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class RunPlans:
    plans: Sequence[Plan]
    # About files, and so about every snapshot of the run.
    findings: Sequence[Finding]
    why_empty: Finding | None


def profile_contents(profile: ProfileFiles) -> Iterator[tuple[str, bytes]]:
    return ((files.printable(file.path), files.read_file(file)) for file in profile.files)


class Catalog:
    def __init__(self) -> None:
        self.items = ItemReader()
        self._outlines: Cache[Timed] = Cache(
            lambda: _OUTLINE_BYTES, lambda timed: 1000 + 16 * len(timed.outline.names)
        )

    def plans(self, run: str, runs: Mapping[str, RunFiles]) -> RunPlans:
        indexes = [self.items.index(file) for file in runs[run].logs]
        items = [item for index in indexes for item in index.items]
        findings = [finding for index in indexes for finding in index.findings]
        own, problems = self._pair(run, runs)
        profiles = [profile for owner, profile in own if owner == run]
        if (parent := parent_of(run)) in runs and parent is not None and items:
            profiles += [profile for owner, profile in self._pair(parent, runs)[0] if owner == run]
        plans = plan_snapshots(items, profiles)
        reason = None
        if all(plan.info.trivial for plan in plans):
            reason = why_empty(run, items, len(indexes), sum(i.record_count for i in indexes))
            if elsewhere := sorted({owner for owner, _ in own} - {run}):
                message = f"The profiles in {run!r} belong to the graphs of {', '.join(elsewhere)}."
                reason = Finding("profiles_of_other_runs", message, "Open that run.", "info")
        return RunPlans(plans, findings + problems, None if problems and not indexes else reason)

    def _run_items(self, run: RunFiles) -> list[Item]:
        return [item for file in run.logs for item in self.items.index(file).items]

    def _pair(
        self, run: str, runs: Mapping[str, RunFiles]
    ) -> tuple[list[tuple[str, PairedProfile]], list[Finding]]:
        """Each profile in a run's folder, with the run that it belongs to.

        Keras 2 logs its graph into `train`, and its profile into the folder above.
        """
        paired: list[tuple[str, PairedProfile]] = []
        problems: list[Finding] = []
        if not runs[run].profiles:
            return paired, problems
        items = self._run_items(runs[run])
        captured = {notes.profile: graph for graph, notes in notes_by_graph(items).items()}
        # A capture names its own profile, if it has one.
        graphs = [
            g
            for g in distinct_graphs(items)
            if g is captured.get(None) or g not in captured.values()
        ]
        below: dict[Item, str] | None = None
        for profile in runs[run].profiles:
            try:
                timed = self._timed(profile, runs[run], graphs)
            except LogError as error:
                problems.append(_unread(error))
                continue
            found = (
                [captured[profile.name]] if profile.name in captured else graphs_for(timed, graphs)
            )
            owner = run
            if not found:
                below = self._graphs_below(run, runs) if below is None else below
                timed = self._timed(profile, runs[run], list(below) or graphs)
                found = graphs_for(timed, list(below))
                owner = below[found[0]] if found else run
            paired.append((owner, PairedProfile(profile, timed, found)))
        return paired, problems

    def _graphs_below(self, run: str, runs: Mapping[str, RunFiles]) -> dict[Item, str]:
        below = {}
        for child, child_files in runs.items():
            if parent_of(child) == run:
                items = self._run_items(child_files)
                captured = notes_by_graph(items)
                below.update({g: child for g in distinct_graphs(items) if g not in captured})
        return below

    def _timed(self, profile: ProfileFiles, run: RunFiles, graphs: Sequence[Item]) -> Timed:
        def outline() -> Timed:
            found = outline_profile(profile_contents(profile))
            return Timed(outline_timing(found.op_names), found.wall_time)

        timed = self._outlines.get(profile, outline)
        if timed.wall_time is not None:
            return timed
        times = folder_times([p.name for p in run.profiles], [graph.wall_time for graph in graphs])
        return Timed(timed.outline, times.get(profile.name, profile.files[0].modified))


def _unread(error: LogError) -> Finding:
    if isinstance(error, UnsupportedError):
        return Finding("unsupported_profile", str(error), "Its times are not shown.")
    return damage(error, "Its times are not shown. If it is still being written, reload later.")
