"""Counts what a logdir reads, since a test cannot rely on time."""

import collections
import contextlib
import io
import os
from unittest import mock

from tb_opgraph.logdir import files


@contextlib.contextmanager
def counted_reads():
    """Yields the bytes read so far, by file name."""
    counts = collections.Counter()

    class Counting(io.FileIO):
        def read(self, size=-1):
            data = super().read(size)
            counts[os.path.basename(self.name)] += len(data)
            return data

    with mock.patch.object(files, "open", Counting, create=True):
        yield counts
