"""Work that no other program does: beside a tenth of itself, or beside its floor."""

import json
import os
import subprocess
import sys

from tb_opgraph.model import limits
from tests.benchmarks.measuring import cost, heading, medians, row

GROWING = {
    "long": "Steps of a profile",
    "unrolled": "Uses of one weight",
    "trainings": "Trainings in one run",
    "ran_once": "Steps, and ops that ran once",
}


def probe(*arguments, **settings):
    command = [sys.executable, "-m", "tests.benchmarks.probes", *arguments]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def growth(logs):
    heading("Ten times the", "Logs", "Times the time", "The larger")
    for name, what in GROWING.items():
        runs = logs / name, logs / f"{name}10"
        small, large = (medians(probe("summary", run) for _ in range(3)) for run in runs)
        row(what, f"`{name}`, `{name}10`", f"{large[0] / small[0]:.1f}", cost(*large))


def costs(logs):
    heading("Work", "Ours", "Floor")
    floor = f"{probe('expanding', logs / 'long_json')[0]:.2f} s to decompress it"
    row("Summary of `long_json`", cost(*probe("summary", logs / "long_json")), floor)

    first, last = probe("graph_views", logs / "resnet50", **{limits.CACHE_SIZE.variable: "128"})
    work = "The server after the 4th and the 24th Graph view of a `resnet50`, with a 128 MiB cache"
    row(work, f"{first:.0f} and {last:.0f} MiB", "")

    opening, reload = probe("object_store", logs / "densenet201")
    size = sum(file.stat().st_size for file in (logs / "densenet201").rglob("*") if file.is_file())
    row("Fetched from S3 to open `densenet201`", f"{opening:,} bytes", f"{size:,} in its files")
    row("Fetched for a reload after one new scalar", f"{reload:,} bytes", "")

    (pause,) = probe("capture_pause")
    row("The longest pause in training while DenseNet-121 is captured", f"{pause:.1f} s", "")
