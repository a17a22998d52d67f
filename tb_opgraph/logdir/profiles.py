"""Reads a profile's files: its signature for a listing, and then its events."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from tb_opgraph.frameworks.tensorflow.signatures import timing_signature
from tb_opgraph.logdir import files
from tb_opgraph.logdir.cache import Cache
from tb_opgraph.logdir.files import File
from tb_opgraph.logdir.items import check_scope_depth
from tb_opgraph.logdir.pairing import Timed
from tb_opgraph.logdir.runs import RIEGELI, ProfileFiles
from tb_opgraph.model import limits
from tb_opgraph.model.errors import UnsupportedError
from tb_opgraph.model.trace import Trace
from tb_opgraph.readers.profiles import Opened, preview_profile, read_profile, size_in_memory
from tb_opgraph.readers.trace_heads import has_backward_pass

_SIGNATURE_BYTES = 64 * limits.MIB
# Of a larger PyTorch trace a listing reads only the start.
_SMALL_TRACE_BYTES = 32 * limits.MIB


class ProfileReader:
    """Outlives a reload, as an `ItemReader` does."""

    def __init__(self) -> None:
        self._signatures = Cache(lambda: _SIGNATURE_BYTES, _size_of_signature)
        # What a listing has read waits here until its snapshot is opened.
        self._listed: Cache[Opened] = Cache(lambda: limits.CACHE_SIZE.value // 8, size_in_memory)

    def signature(self, profile: ProfileFiles) -> Timed:
        with limits.enough_memory(files.printable(profile.files[0].path)):
            signature = self._signatures.get(profile, lambda: self._signature(profile))
        if isinstance(signature, str):
            raise UnsupportedError(signature)
        return signature

    def read(self, profile: ProfileFiles) -> Trace:
        with limits.enough_memory(files.printable(profile.files[0].path)):
            if profile.pytorch is None:
                return read_profile(self._contents(profile))
            from tb_opgraph.readers.pytorch import read_pytorch_profile

            return read_pytorch_profile(
                [(files.printable(f.path), partial(self._stream, f)) for f in profile.files]
            )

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
            signature = replace(timing_signature(()), has_backward=self._trains(first))
            return Timed(signature, profile.pytorch.wall_time)
        by_path = {files.printable(file.path): file for file in profile.files}
        try:
            found = preview_profile(
                self._contents(profile), lambda path, data: self._listed.put(by_path[path], data)
            )
        except UnsupportedError as error:
            return str(error)
        check_scope_depth(path, found.op_names)
        return Timed(timing_signature(found.op_names), found.wall_time)

    def _contents(self, profile: ProfileFiles) -> Iterator[tuple[str, Opened]]:
        for file in profile.files:
            yield files.printable(file.path), self._listed.take(file) or files.read_file(file)

    def _stream(self, file: File) -> AbstractContextManager[BinaryIO]:
        data = self._listed.take(file)
        return io.BytesIO(data) if isinstance(data, bytes) else files.open_file(file)

    def _trains(self, file: File) -> bool:
        """Of a PyTorch trace."""
        path = files.printable(file.path)
        if file.size > _SMALL_TRACE_BYTES:
            with files.open_file(file) as stream:
                return has_backward_pass(path, stream)
        self._listed.put(file, data := files.read_head(file, file.size))
        return has_backward_pass(path, io.BytesIO(data))


def _size_of_signature(signature: Timed | str) -> int:
    if isinstance(signature, str):
        return len(signature)
    return 1000 + 24 * len(signature.signature.names) + 100 * len(signature.signature.layers)
