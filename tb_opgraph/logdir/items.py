"""The graphs, step stats and texts in event files: where each is, and its outline."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tb_opgraph.analysis.outline import GraphOutline, TimingOutline, outline_graph, outline_timing
from tb_opgraph.logdir import files
from tb_opgraph.logdir.cache import Cache
from tb_opgraph.logdir.files import File
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.finding import Finding
from tb_opgraph.readers.capture_notes import read_capture_notes
from tb_opgraph.readers.event_file import Content, Kind, may_hold_content, read_contents
from tb_opgraph.readers.graph_def import names_and_types, parse_graph_text
from tb_opgraph.readers.records import Span, read_record, scan_records

# Enough to tell a file that grew from one that was replaced: it holds the first event's time.
_SIGNATURE_SIZE = 64
_PARSED_BYTES = 64 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    path: str
    # None for a text graph, which is a whole file.
    span: Span | None
    # Its position among the contents of its record.
    position: int
    kind: Kind
    tag: str
    step: int
    wall_time: float
    graph: GraphOutline | None = None
    timing: TimingOutline | None = None
    # Of a capture's notes: the profile that they name.
    profile: str | None = None


@dataclass(slots=True)
class FileIndex:
    """What has been read of one file. A reload goes on from `end`."""

    file: File | None = None
    signature: bytes = b""
    end: int = 0
    record_count: int = 0
    items: list[Item] = field(default_factory=list)
    # Of whole records, and then of the file's end, which may still be being written.
    record_findings: list[Finding] = field(default_factory=list)
    end_finding: Finding | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def findings(self) -> list[Finding]:
        return [*self.record_findings, *filter(None, [self.end_finding])]


def is_event_file(name: str) -> bool:
    return "tfevents" in name and not name.endswith((".profile-empty", ".sagemaker-uploaded"))


def damage(error: object, fix: str = "Everything else in the run is shown.") -> Finding:
    return Finding("damaged_file", str(error), fix)


class ItemReader:
    def __init__(self) -> None:
        self._indexes: dict[str, FileIndex] = {}
        # Listing a run and then opening its snapshot would else parse a large record twice.
        self._parsed: Cache[tuple[list[Content], int]] = Cache(
            lambda: _PARSED_BYTES, lambda v: v[1] * 8
        )

    def forget_all_but(self, paths: set[str]) -> None:
        self._indexes = {path: index for path, index in self._indexes.items() if path in paths}

    def index(self, file: File) -> FileIndex:
        index = self._indexes.setdefault(file.path, FileIndex())
        with index.lock:
            if index.file != file:
                try:
                    self._update(index, file)
                    index.file = file
                except LogError as error:
                    index.end_finding = damage(error)
            return index

    def content(self, item: Item, file: File) -> Content:
        contents = self._contents(file, item.span)
        if item.position >= len(contents) or contents[item.position].kind != item.kind:
            raise LogError(f"{files.printable(item.path)} was replaced while it was read: reload")
        return contents[item.position]

    def _contents(self, file: File, span: Span | None) -> list[Content]:
        path = files.printable(file.path)

        def parse() -> tuple[list[Content], int]:
            if span is None:
                graph = parse_graph_text(path, files.read_file(file))
                return [Content("graph", file.name, 0, file.modified, graph)], file.size // 4
            with files.open_file(file.path) as stream:
                return read_contents(path, read_record(path, stream, span)), span.length

        return self._parsed.get((file, span), parse)[0]

    def _update(self, index: FileIndex, file: File) -> None:
        index.end_finding = None
        if file.name.endswith(".pbtxt"):
            index.items = []
            index.items = list(self._items(file, None))
            return
        with files.open_file(file.path) as stream:
            signature = stream.read(_SIGNATURE_SIZE)
            was_rewritten = index.file is not None and file.size <= index.file.size
            if was_rewritten or not signature.startswith(index.signature):
                index.end, index.record_count, index.items, index.record_findings = 0, 0, [], []
            index.signature = signature
            scan = scan_records(stream, index.end, file.size, may_hold_content)
        index.end, index.record_count = scan.end, index.record_count + scan.record_count
        for span in scan.spans:
            try:
                index.items = [*index.items, *self._items(file, span)]
            except LogError as error:
                index.record_findings.append(damage(error))
        path = files.printable(file.path)
        if scan.corrupt:
            message = f"{path} is corrupt from byte {scan.end:,} on, or is no event file."
            index.end_finding = damage(message, "Everything before the damage is shown.")
        elif scan.end < file.size:
            index.end_finding = Finding(
                "cut_file",
                f"{path} ends in the middle of a record, at byte {scan.end:,} of {file.size:,}.",
                "Everything before that is shown. If training is still running, reload later.",
            )

    def _items(self, file: File, span: Span | None) -> Iterator[Item]:
        for position, content in enumerate(self._contents(file, span)):
            kind, graph, timing, profile = content.kind, None, None, None
            if kind in ("graph", "function_graph"):
                graph = outline_graph(*names_and_types(content.body), kind == "function_graph")
            elif kind == "step_stats":
                timing = outline_timing(_timed_names(content))
            elif kind == "notes":
                profile = read_capture_notes(files.printable(file.path), content.body).profile
            tag = files.printable(content.tag)
            yield Item(
                file.path, span, position, kind, tag, content.step, content.wall_time,
                graph, timing, profile,
            )  # fmt: skip


def _timed_names(content: Content) -> Sequence[str]:
    """On a GPU stream, step stats put the type behind the name."""
    nodes = (node for device in content.body.dev_stats for node in device.node_stats)
    return [node.node_name.partition(":")[0] for node in nodes]
