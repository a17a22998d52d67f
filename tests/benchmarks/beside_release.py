"""This version and the first release in turn, where no other program does the same work."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tb_opgraph.model import limits
from tests.benchmarks.measuring import cost, heading, lead, medians, row

RELEASE = "193ad86"
REPOSITORY = Path(__file__).resolve().parents[2]
GROWING = {
    "long": "Steps of a profile",
    "unrolled": "Uses of one weight",
    "trainings": "Trainings in one run",
    "ran_once": "Steps, and ops that ran once",
}


def versions(logs):
    """The folders to import from. The release is taken from the history."""
    if not (release := logs / RELEASE).exists():
        archive = subprocess.check_output(["git", "archive", RELEASE, "tb_opgraph"], cwd=REPOSITORY)
        release.mkdir()
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    return REPOSITORY, release


def probe(version, *arguments, **settings):
    path = os.pathsep.join(map(str, (version, REPOSITORY)))
    command = [sys.executable, "-m", "tests.benchmarks.probes", *arguments]
    environment = os.environ | settings | {"PYTHONPATH": path}
    done = subprocess.run(command, cwd=version, env=environment, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def growth(logs):
    def growing(version, name, turns):
        runs = logs / name, logs / f"{name}10"
        small, large = (medians(probe(version, "summary", r) for _ in range(turns)) for r in runs)
        return f"{large[0] / small[0]:.1f} times: {small[0]:.2f} s to {cost(*large)}"

    heading("Ten times the", "Logs", "Ours", RELEASE)
    ours, release = versions(logs)
    for name, what in GROWING.items():
        row(what, f"`{name}`, `{name}10`", growing(ours, name, 3), growing(release, name, 1))


def costs(logs):
    def both(*arguments, **settings):
        return [probe(version, *arguments, **settings) for version in versions(logs)]

    heading("Work", "Ours", RELEASE, "Ratio")
    ours, theirs = both("summary", logs / "long_json")
    ratio = lead(theirs[0] / ours[0], ours[1], theirs[1])
    row("Summary of `long_json`", cost(*ours), cost(*theirs), ratio)

    ours, theirs = both("graph_views", logs / "resnet50", **{limits.CACHE_SIZE.variable: "128"})
    row(
        "The server after the 4th and the 24th Graph view of a `resnet50`, with a 128 MiB cache",
        *(f"{first:.0f} and {last:.0f} MiB" for first, last in (ours, theirs)),
        f"{ours[1] / theirs[1]:.2f} of the memory",
    )

    works = "Fetched from S3 to open `densenet201`", "Fetched for a reload after one new scalar"
    for work, ours, theirs in zip(works, *both("object_store", logs / "densenet201"), strict=True):
        row(work, f"{ours:,} bytes", f"{theirs:,} bytes", f"1 in {theirs / ours:,.1f}")

    (ours,), (theirs,) = both("capture_pause")
    work = "The longest pause in training while DenseNet-121 is captured"
    row(work, f"{ours:.1f} s", f"{theirs:.1f} s", f"{ours / theirs:.2f} of the time")
