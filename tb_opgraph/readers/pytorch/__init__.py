"""The traces of PyTorch's profiler, from 2021 to today.

`trace_json` yields a file's events, `columns` keeps what is needed of them, `tree` finds how they
hang together, `rank` makes the event table, and `ranks` joins those of several files.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO

from tb_opgraph.model.errors import LogError
from tb_opgraph.model.trace import Trace
from tb_opgraph.readers.profiles import read_each
from tb_opgraph.readers.pytorch.calls import PytorchTrace
from tb_opgraph.readers.pytorch.columns import read_columns
from tb_opgraph.readers.pytorch.findings import damaged_events
from tb_opgraph.readers.pytorch.rank import read_rank
from tb_opgraph.readers.pytorch.ranks import merge_ranks
from tb_opgraph.readers.trace_heads import rank_of

Opener = Callable[[], AbstractContextManager[BinaryIO]]


def read_pytorch_profile(files: Sequence[tuple[str, Opener]]) -> Trace:
    """From the path of each rank's file, and what opens it. An unusable one becomes a finding."""
    hosts: set[str] = set()

    def read(path: str, open_file: Opener) -> PytorchTrace:
        with open_file() as stream:
            columns = read_columns(path, stream)
        host = f"rank{rank_of(columns.header) or 0}" if len(files) > 1 else ""
        while host in hosts:
            host += "'"
        hosts.add(host)
        if (profile := read_rank(columns, host)) is None:
            raise LogError(
                f"{path}: the trace holds no op. Nothing ran while it was recorded, or "
                "ProfilerActivity.CPU was not among its activities."
            )
        if columns.damaged_events:
            profile.findings.append(damaged_events(path, columns.damaged_events))
        return profile

    ranks, findings = read_each(files, read)
    profile = merge_ranks(ranks)
    profile.findings = [*dict.fromkeys(each for rank in ranks for each in rank.findings), *findings]
    return profile
