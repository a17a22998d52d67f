"""Compare per-op times with XProf's framework op stats, and print the rows that differ.

    python scripts/compare_with_xprof.py HOST.xplane.pb --python XPROF_ENV/bin/python

Rows read [count, total µs, self µs]. With `--stored`, the reference is the
`HOST.tensorflow_stats.pb` that TensorFlow wrote beside the profile. XProf is no dependency: it runs
in an environment of its own. docs/timing.md explains the differences that are expected.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tb_opgraph.readers.profiles import read_profile
from tb_opgraph.readers.xla.names import framework_op
from tb_opgraph.readers.xplane.schema import XPlane, XSpace

# ("Host" or "Device", op name) to count, total and self time.
Table = dict[tuple[str, str], tuple[float, float, float]]

LIVE_STATS = """
import json, sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
table = json.loads(xspace_to_tool_data([sys.argv[1]], "framework_op_stats", {})[0])[0]
names = [column["id"] for column in table["cols"]]
wanted = ("host_or_device", "operation", "occurrences", "total_time", "total_self_time")
print(json.dumps([[row["c"][names.index(name)]["v"] for name in wanted] for row in table["rows"]]))
"""
STORED_STATS = """
import json, sys
from xprof.protobuf.tf_stats_pb2 import TfStatsDatabase
records = TfStatsDatabase.FromString(open(sys.argv[1], "rb").read()).with_idle.tf_stats_record
print(json.dumps([
    [r.host_or_device, r.op_name, r.occurrences, r.total_time_in_us, r.total_self_time_in_us]
    for r in records
]))
"""


def add(table: Table, key: tuple[str, str], count: float, total_us: float, self_us: float) -> None:
    known = table.get(key, (0, 0.0, 0.0))
    table[key] = (known[0] + count, known[1] + total_us, known[2] + self_us)


def with_modern_op_stat(data: bytes) -> bytes:
    """XProf lists no device op of an older profile, where the stat `tf_op` is named `level 0`."""
    space = XSpace.FromString(data)
    for index, serialized in enumerate(space.planes):
        plane = XPlane.FromString(serialized)
        stats = {entry.value.name: entry.value for entry in plane.stat_metadata}
        if b"level 0" in stats:
            if b"tf_op" in stats:
                stats[b"tf_op"].name = b"unused"
            stats[b"level 0"].name = b"tf_op"
            space.planes[index] = plane.SerializeToString()
    return bytes(space.SerializeToString())


def reference_table(python: str, program: str, name: str, data: bytes) -> Table:
    # XProf writes a cache beside its input.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, name)
        copy.write_bytes(data)
        result = subprocess.run([python, "-c", program, copy], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    table: Table = {}
    for side, op, *figures in json.loads(result.stdout.splitlines()[-1]):
        if op != "IDLE":
            add(table, (side, framework_op(op)[0]), *figures)
    return table


def own_table(path: Path) -> Table:
    """Summed as XProf does: by name alone, with launches as host time, counting kernels."""
    profile = read_profile([(str(path), path.read_bytes())])
    sums = (np.bincount(profile.label, x) for x in (None, profile.duration_us, profile.self_us))
    table: Table = {}
    for label, *figures in zip(profile.labels, *sums, strict=False):
        side = "Device" if label.kind in ("kernel", "copy") else "Host"
        add(table, (side, label.name), *figures)
    return table


def report(side: str, theirs: Table, ours: Table) -> None:
    keys = [key for key in theirs if key[0] == side]
    agreeing = {
        key
        for key in keys
        if key in ours and np.allclose(ours[key][1:], theirs[key][1:], rtol=1e-6, atol=1e-3)
    }
    same_count = sum(ours[key][0] == theirs[key][0] for key in agreeing)
    unlisted = sum(key[0] == side and key not in theirs for key in ours)
    print(
        f"{side}: {len(agreeing)} of {len(keys)} rows agree in time, {same_count} also in count; "
        f"{unlisted} of our ops are not in the reference"
    )
    for key in keys:
        if key not in agreeing:
            mine = np.round(ours[key], 3).tolist() if key in ours else "absent"
            print(f"  {key[1]}: {np.round(theirs[key], 3).tolist()}, ours {mine}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("xplane", type=Path)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has xprof")
    parser.add_argument("--stored", action="store_true", help="use tensorflow_stats.pb")
    arguments = parser.parse_args()
    path: Path = arguments.xplane
    if arguments.stored:
        stored = path.with_name(path.name.replace("xplane.pb", "tensorflow_stats.pb"))
        theirs = reference_table(arguments.python, STORED_STATS, stored.name, stored.read_bytes())
    else:
        data = with_modern_op_stat(path.read_bytes())
        theirs = reference_table(arguments.python, LIVE_STATS, path.name, data)
    ours = own_table(path)

    for side in ("Host", "Device"):
        report(side, theirs, ours)


if __name__ == "__main__":
    main()
