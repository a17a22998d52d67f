import gzip
import json
from pathlib import Path

import pytest

import tb_opgraph


@pytest.fixture(scope="session")
def traces():
    """Written by record_traces.py."""
    return Path(__file__).with_name("traces")


@pytest.fixture(scope="session")
def text_of(traces):
    return lambda name: gzip.decompress((traces / f"{name}.pt.trace.json.gz").read_bytes())


@pytest.fixture
def load(tmp_path):
    """A snapshot of a trace's bytes, or of its events."""

    def load_trace(content):
        if not isinstance(content, bytes):
            content = json.dumps({"schemaVersion": 1, "traceEvents": content}).encode()
        (path := tmp_path / "trace.json").write_bytes(content)
        return tb_opgraph.load(path)

    return load_trace
