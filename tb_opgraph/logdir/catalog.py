"""The snapshots of each run, as the logdir was at one reload."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tb_opgraph.frameworks.tensorflow.signatures import timing_signature
from tb_opgraph.logdir import files, reasons
from tb_opgraph.logdir.cache import Cache
from tb_opgraph.logdir.collector import paused_collector
from tb_opgraph.logdir.items import FileIndex, Item, ItemReader, check_scope_depth
from tb_opgraph.logdir.pairing import Timed, folder_times, graphs_for
from tb_opgraph.logdir.plans import (
    PairedProfile,
    Plan,
    distinct_graphs,
    notes_by_graph,
    plan_snapshots,
)
from tb_opgraph.logdir.runs import ProfileFiles, RunFiles, parent_of
from tb_opgraph.model.errors import LogError, NotFoundError, UnsupportedError
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.listing import RunListing
from tb_opgraph.model.wording import listed
from tb_opgraph.readers.profiles import preview_profile
from tb_opgraph.readers.pytorch import has_backward_pass

Value = TypeVar("Value")

_SIGNATURE_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class RunPlans:
    plans: Sequence[Plan]
    # About files, and so about every snapshot of the run.
    findings: Sequence[Finding]
    why_empty: Sequence[Finding]


@dataclass(slots=True)
class _FolderProfiles:
    # By the run that they belong to.
    paired: dict[str, list[PairedProfile]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def profile_contents(profile: ProfileFiles) -> Iterator[tuple[str, bytes]]:
    return ((files.printable(file.path), files.read_file(file)) for file in profile.files)


class ProfileSignatures:
    """Outlives a reload, as an `ItemReader` does, so that a profile is signatured once."""

    def __init__(self) -> None:
        self._cache = Cache(lambda: _SIGNATURE_BYTES, _size_of_signature)

    def of(self, profile: ProfileFiles) -> Timed:
        signature = self._cache.get(profile, lambda: _signature(profile))
        if isinstance(signature, str):
            raise UnsupportedError(signature)
        return signature


def _signature(profile: ProfileFiles) -> Timed | str:
    """Or why its kind is not read, which unlike damage cannot pass."""
    if profile.pytorch is not None:
        # Its ops have no names to pair it by. A capture names its own profile.
        with files.open_file(profile.files[0].path) as stream:
            trains = has_backward_pass(files.printable(profile.files[0].path), stream)
        return Timed(replace(timing_signature(()), has_backward=trains), profile.pytorch.wall_time)
    try:
        found = preview_profile(profile_contents(profile))
    except UnsupportedError as error:
        return str(error)
    check_scope_depth(files.printable(profile.files[0].path), found.op_names)
    return Timed(timing_signature(found.op_names), found.wall_time)


def _size_of_signature(signature: Timed | str) -> int:
    if isinstance(signature, str):
        return len(signature)
    return 1000 + 24 * len(signature.signature.names) + 100 * len(signature.signature.layers)


def _once_each() -> Cache[Value]:
    return Cache(lambda: sys.maxsize, lambda _: 0)


class Catalog:
    def __init__(
        self,
        runs: Mapping[str, RunFiles],
        findings: Sequence[Finding],
        reader: ItemReader,
        signatures: ProfileSignatures,
    ) -> None:
        self.runs, self.findings = runs, findings
        self._reader, self._signatures = reader, signatures
        self._plans: Cache[RunPlans] = _once_each()
        self._profiles: Cache[_FolderProfiles] = _once_each()

    def plans(self, run: str) -> RunPlans:
        if run not in self.runs:
            known = f" Its runs: {listed(list(map(repr, self.runs)))}." if self.runs else ""
            raise NotFoundError(f"The logdir has no run {run!r}.{known}")
        with paused_collector():
            return self._plans.get(run, lambda: self._plan(run))

    def listing(self, run: str) -> RunListing:
        found = self.plans(run)
        findings = [*found.findings, *found.why_empty]
        return RunListing(run, [plan.info for plan in found.plans], findings)

    def read_for(self, run: str) -> set[str]:
        """The runs whose files `plans` may read: a profile can belong to a run one folder down."""
        places = (each for each in (run, parent_of(run)) if each in self.runs)
        holders = {each for each in places if each is not None and self.runs[each].profiles}
        below = (each for each in self.runs if parent_of(each) in holders) if holders else ()
        return {run, *holders, *below}

    def _plan(self, run: str) -> RunPlans:
        own, parent = self._profiles_in(run), parent_of(run)
        indexes = self._indexes(run)
        items = [item for index in indexes for item in index.items]
        findings = [*(finding for index in indexes for finding in index.findings), *own.findings]
        profiles = own.paired.get(run, [])
        if parent is not None and parent in self.runs and items:
            above = self._profiles_in(parent)
            profiles = [*profiles, *above.paired.get(run, [])]
            # A profile there that cannot be read may be the one that this run lacks.
            findings += [] if profiles else above.findings
        plans = plan_snapshots(items, profiles)
        why_empty = []
        if all(plan.info.trivial for plan in plans):
            if owners := sorted(own.paired.keys() - {run}):
                why_empty = [reasons.profiles_of_other_runs(run, owners)]
            elif items or all(finding.code == "cut_file" for finding in findings):
                record_count = sum(index.record_count for index in indexes)
                why_empty = [reasons.no_step(run, [item.kind for item in items], record_count)]
        return RunPlans(plans, findings, why_empty)

    def _indexes(self, run: str) -> list[FileIndex]:
        return [self._reader.index(file) for file in self.runs[run].logs]

    def _items(self, run: str) -> list[Item]:
        return [item for index in self._indexes(run) for item in index.items]

    def _profiles_in(self, run: str) -> _FolderProfiles:
        return self._profiles.get(run, lambda: self._pair(run))

    def _pair(self, run: str) -> _FolderProfiles:
        """Keras 2 logs its graph into `train`, and its profile into the folder above."""
        found = _FolderProfiles()
        if not self.runs[run].profiles:
            return found
        items = self._items(run)
        captured = {notes.profile: graph for graph, notes in notes_by_graph(items).items()}
        own = dict.fromkeys(distinct_graphs(items), run)
        below: dict[Item, str] | None = None
        for profile in self.runs[run].profiles:
            try:
                timed = self._timed(profile, run, list(own))
                # A capture names its own profile.
                named = [captured[profile.name]] if profile.name in captured else []
                graphs, owner = named or graphs_for(timed, list(own)), run
                if not graphs and (below := self._graphs_below(run) if below is None else below):
                    timed = self._timed(profile, run, list(below))
                    graphs = graphs_for(timed, list(below))
                    owner = below[graphs[0]] if graphs else run
                owner = owner if graphs else self._eager_keras_run(run) or run
            except LogError as error:
                found.findings.append(reasons.unread(error, "Its times are not shown."))
            else:
                found.paired.setdefault(owner, []).append(PairedProfile(profile, timed, graphs))
        return found

    def _graphs_below(self, run: str) -> dict[Item, str]:
        """Without captures, which keep their profiles in their own folders."""
        below = {}
        for child in self.runs:
            if parent_of(child) == run:
                captured = notes_by_graph(items := self._items(child))
                below.update({g: child for g in distinct_graphs(items) if g not in captured})
        return below

    def _eager_keras_run(self, parent: str) -> str | None:
        """With run_eagerly, Keras 2 logs only the layers into `train`: no names to pair by."""
        run = f"{parent}/train".removeprefix("./")
        items = self._items(run) if run in self.runs else []
        has_graph = any(item.graph and not item.graph.trivial for item in items)
        return run if not has_graph and any(item.kind == "keras_model" for item in items) else None

    def _timed(self, profile: ProfileFiles, run: str, graphs: Sequence[Item]) -> Timed:
        timed = self._signatures.of(profile)
        if timed.wall_time is not None:
            return timed
        names = [each.name for each in self.runs[run].profiles]
        times = folder_times(names, sorted({graph.wall_time for graph in graphs}))
        modified = profile.files[0].modified
        named = times.get(profile.name, modified)
        # The file's own time is finer, unless it is that of a later copy.
        return Timed(timed.signature, modified if named - 1 <= modified <= named else named)
