"""Damages real logs of any framework, value by value, and shows them in every way.

    python -m tests.fuzz.fuzz_runs SECONDS RUN_FOLDER ...

Each run's export is tried too. Only a LogError may come out, within `PATIENCE_S` and under a
2 GiB cap. For anything else the input is kept, once for each line at which it was raised.
"""

import itertools
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.errors import LogError
from tb_opgraph.plugin import app
from tests.fuzz.mutations import mutated_file
from tests.support.event_files import show_everywhere
from tests.support.routes import Routes

PATIENCE_S = 20
VIEWS = ["outline", "overview", "ops", "layers", "devices", "graph", "timeline", "memory"]


def files_of(run):
    return {path.relative_to(run): path.read_bytes() for path in run.rglob("*") if path.is_file()}


def show(folder):
    if (export := folder / "export.json").exists():
        show_everywhere(tb_opgraph.load(export))
        return
    logdir = Logdir.at(str(folder))
    if run := logdir.default_run():
        snapshot = logdir.snapshot(run)
        assert not any("out of memory while" in finding.message for finding in snapshot.findings)
        try:
            show_everywhere(snapshot)
        except LogError as error:
            raise AssertionError("what was opened must be shown, and its export open") from error
        for view in VIEWS:
            Routes(logdir).get(view)


def raise_again(*_):
    """In place of the server's logging of a fault."""
    raise


def time_out(*_):
    raise TimeoutError


def main(seconds, *runs):
    samples = [files_of(Path(run)) for run in runs]
    samples += [{Path("export.json"): b"".join(json_chunks(tb_opgraph.load(r)))} for r in runs[::3]]
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, resource.RLIM_INFINITY))
    signal.signal(signal.SIGALRM, time_out)
    app.logger.exception = raise_again
    end, crashes = time.monotonic() + float(seconds), set()
    for count in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(1)):
        files, folder = dict(random.choice(samples)), Path(tempfile.mkdtemp(prefix="fuzz-"))
        for name in random.choices(list(files), k=random.choice([1, 3, 10])):
            files[name] = mutated_file(name.name, files[name], random)
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        signal.alarm(PATIENCE_S)
        try:
            show(folder)
        except Exception as error:
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            place = [(f.filename, f.lineno) for f in frames if "tb_opgraph" in f.filename][-1:]
            is_refusal = isinstance(error, LogError) and not isinstance(error, MemoryError)
            if not is_refusal and str(place) not in crashes:
                crashes.add(str(place))
                print(
                    f"input {count}, {folder}: {error.__cause__ or error!r} at {place}", flush=True
                )
                continue
        finally:
            signal.alarm(0)
        shutil.rmtree(folder)
    print(f"{count:,} inputs, {len(crashes)} kinds of crash")
    return bool(crashes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
