"""Fuzzes a reader through to a snapshot and its exports. Needs `pip install atheris`.

    python -m tests.fuzz.fuzz_readers TARGET SAMPLES -max_total_time=60

SAMPLES is a folder with small real logs, from which the first inputs are taken. Other options
go to libFuzzer. Only a LogError may come out; anything else is a crash, and its input is saved.
"""

import contextlib
import gzip
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tb_opgraph"]):
    from tb_opgraph.logdir import Logdir
    from tb_opgraph.model.errors import LogError
    from tb_opgraph.user_paths import open_path
    from tests.support.event_files import (
        EVENTS,
        graph_event,
        odd_graph,
        payloads,
        record,
        show_everywhere,
    )

MAX_SAMPLE_BYTES = 60_000
SEPARATOR = b"<next event>"


def events_with_checksums(data):
    return b"".join(map(record, data.split(SEPARATOR)))


def events_without_checksums(content):
    return SEPARATOR.join(payloads(content))


def wired_graph(data):
    provider = atheris.FuzzedDataProvider(data)
    return graph_event(odd_graph(lambda options: provider.PickValueInList(list(options))))


def first_events(content):
    trace = json.loads(gzip.decompress(content))
    return json.dumps(trace | {"traceEvents": trace["traceEvents"][:120]}).encode()


# The file's name; the samples' names; from a sample to an input; from an input to the file.
TARGETS = {
    "records": (EVENTS, "*tfevents*", bytes, bytes),
    "events": (EVENTS, "*tfevents*", events_without_checksums, events_with_checksums),
    "graphs": (EVENTS, "*tfevents*", lambda content: content[-2000:], wired_graph),
    "pbtxt": ("graph.pbtxt", "*.pbtxt", bytes, bytes),
    "xplane": ("host.xplane.pb", "*.xplane.pb", bytes, bytes),
    "trace": ("host.trace.json", "*.trace.json.gz", gzip.decompress, bytes),
    "timeline": ("timeline.json", "timeline*.json", bytes, bytes),
    "pytorch": ("host.pt.trace.json", "*.pt.trace.json.gz", first_events, bytes),
    "export": ("export.json", "export*.json", bytes, bytes),
}


def snapshots_of(path):
    with contextlib.suppress(LogError):
        source = open_path(str(path))
        if not isinstance(source, Logdir):
            yield source
            return
        for run in source.runs():
            for info in source.listing(run).snapshots[:2]:
                yield source.snapshot(run, info.name)


def main(target, samples, *options):
    name, pattern, to_input, to_file = TARGETS[target]
    with tempfile.TemporaryDirectory() as folder:
        corpus, path = Path(folder, "corpus"), Path(folder, name)
        corpus.mkdir()
        for number, sample in enumerate(Path(samples).rglob(pattern)):
            if len(data := to_input(sample.read_bytes())) <= MAX_SAMPLE_BYTES:
                (corpus / str(number)).write_bytes(data)

        def try_input(data):
            path.write_bytes(to_file(data))
            for snapshot in snapshots_of(path):
                show_everywhere(snapshot)

        atheris.Setup([sys.argv[0], str(corpus), "-timeout=60", *options], try_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
