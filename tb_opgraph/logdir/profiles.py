"""Reads a profile's files: its signature for a listing, and then its events."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from msgspec.structs import replace

from tb_opgraph.frameworks import rules_of
from tb_opgraph.frameworks.tensorflow.signatures import timing_signature
from tb_opgraph.logdir import files
from tb_opgraph.logdir.cache import Cache
from tb_opgraph.logdir.files import File
from tb_opgraph.logdir.forked import Forked
from tb_opgraph.logdir.items import check_scope_depth
from tb_opgraph.logdir.pairing import Timed
from tb_opgraph.logdir.rank_files import RIEGELI, ProfileFiles
from tb_opgraph.model import limits
from tb_opgraph.model.errors import LogError, UnsupportedError
from tb_opgraph.model.trace import Trace
from tb_opgraph.readers.trace_heads import has_backward_pass

# The readers are imported on first use, which may be in the second process.
if TYPE_CHECKING:
    from tb_opgraph.readers.profiles import Opened

Result = TypeVar("Result")

_SIGNATURE_BYTES = 64 * limits.MIB
_PREVIEWED_HOSTS = 8
# Of a larger PyTorch trace a listing reads only the start.
_SMALL_TRACE_BYTES = 32 * limits.MIB
# Of a profile that a second process reads. Beyond these, that costs more than it saves.
_FORKED_BYTES = range(2 * limits.MIB, 100 * limits.MIB)


class ProfileReader:
    """Outlives a reload, as an `ItemReader` does."""

    def __init__(self) -> None:
        self._signatures = Cache(lambda: _SIGNATURE_BYTES, _size_of_signature)
        # What a listing has read waits here until its snapshot is opened.
        self._listed: Cache[Opened] = Cache(lambda: limits.CACHE_SIZE.value // 8, _size_of_content)
        self._may_fork = False
        self._forked: dict[ProfileFiles, Forked] = {}

    @contextmanager
    def second_process(self) -> Iterator[None]:
        """For a caller without threads that opens one snapshot: `start` then has an effect."""
        self._may_fork = True
        try:
            yield
        finally:
            self._may_fork = False
            self._end_forked()

    def start(self, profile: ProfileFiles) -> None:
        """Has the profile read on another core, while this one reads and analyses the graph."""
        first, *others = profile.files
        is_local = not files.is_remote(first.path) and not others and profile.pytorch is None
        if self._may_fork and is_local and first.size in _FORKED_BYTES:
            self._may_fork = False
            jobs = partial(self._signature, profile), lambda: _whole(self._read(profile))
            self._forked[profile] = Forked(jobs)
            rules_of("tensorflow")  # imported now, as the first result is some time away

    def _end_forked(self) -> None:
        while self._forked:
            self._forked.popitem()[1].end()

    def _done(self, job: Callable[[ProfileFiles], Result], profile: ProfileFiles) -> Result:
        forked = self._forked.get(profile)
        return forked.next_result(partial(job, profile)) if forked else job(profile)

    def signature(self, profile: ProfileFiles) -> Timed:
        with limits.enough_memory(files.printable(profile.files[0].path)):
            signature = self._signatures.get(profile, lambda: self._done(self._signature, profile))
        if isinstance(signature, str):
            raise UnsupportedError(signature)
        return signature

    def read(self, profile: ProfileFiles) -> Trace:
        """Of one rank."""
        with limits.enough_memory(files.printable(profile.files[0].path)):
            trace = self._done(self._read, profile)
        self._end_forked()
        return trace

    def _read(self, profile: ProfileFiles) -> Trace:
        if profile.pytorch is None:
            from tb_opgraph.readers.profiles import read_profile

            return read_profile(self._contents(profile))
        from tb_opgraph.readers.pytorch import read_pytorch_trace

        with self._stream(profile.files[0]) as stream:
            return read_pytorch_trace(files.printable(profile.files[0].path), stream)

    def _signature(self, profile: ProfileFiles) -> Timed | str:
        """Or why its kind is not read, which unlike damage cannot pass."""
        first = profile.files[0]
        path = files.printable(first.path)
        if first.name.endswith(RIEGELI):
            return (
                f"{path} is a profile in the Riegeli format, which is not read. "
                "Open it in XProf, or profile into an .xplane.pb file."
            )
        if profile.pytorch is not None:
            # Its ops have no names to pair it by. A capture names its own profile.
            signature = replace(timing_signature(()), has_backward=self._any_trains(profile.files))
            return Timed(signature, profile.pytorch.wall_time)
        from tb_opgraph.readers.profiles import preview_profile

        by_path = {files.printable(file.path): file for file in profile.files}
        try:
            # The hosts of a job run the same ops.
            found = preview_profile(
                islice(self._contents(profile), _PREVIEWED_HOSTS if profile.ranks else None),
                lambda path, data: self._listed.put(by_path[path], data),
            )
        except UnsupportedError as error:
            return str(error)
        check_scope_depth(path, found.op_names)
        return Timed(timing_signature(found.op_names), found.wall_time)

    def _contents(self, profile: ProfileFiles) -> Iterator[tuple[str, "Opened"]]:
        for file in profile.files:
            yield files.printable(file.path), self._listed.take(file) or files.read_file(file)

    def _stream(self, file: File) -> AbstractContextManager[BinaryIO]:
        data = self._listed.take(file)
        return io.BytesIO(data) if isinstance(data, bytes) else files.open_file(file)

    def _any_trains(self, ranks: Sequence[File]) -> bool:
        """A damaged rank must not cost the job."""
        for file in ranks[:-1]:
            with suppress(LogError):
                return self._trains(file)
        return self._trains(ranks[-1])

    def _trains(self, file: File) -> bool:
        """Of a PyTorch trace."""
        path = files.printable(file.path)
        if file.size > _SMALL_TRACE_BYTES:
            with files.open_file(file) as stream:
                return has_backward_pass(path, stream)
        self._listed.put(file, data := files.read_head(file, file.size))
        return has_backward_pass(path, io.BytesIO(data))


def _whole(trace: Trace) -> Trace:
    """With nothing left to decode from the file's bytes, which stay in their process."""
    trace.allocations = partial(list, trace.allocations())
    return trace


def _size_of_content(data: "Opened") -> int:
    if isinstance(data, bytes):
        return len(data)
    from tb_opgraph.readers.profiles import size_in_memory

    return size_in_memory(data)


def _size_of_signature(signature: Timed | str) -> int:
    if isinstance(signature, str):
        return len(signature)
    return 1000 + 24 * len(signature.signature.names) + 100 * len(signature.signature.layers)
