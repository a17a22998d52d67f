"""The command reads a large profile in a second process, with the same result."""

import os
import subprocess
import sys

import pytest

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks
from tests.support import profiles

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
# In a process of its own, as pytest's has threads. Says on stderr who read the events.
COMMAND = """
import os, sys
from tb_opgraph import head_start
from tb_opgraph.cli import main
from tb_opgraph.readers import profiles

parent, read = os.getpid(), profiles.read_profile

def read_profile(files):
    if os.getpid() == parent:
        print("read by the parent", file=sys.stderr)
    elif sys.argv[2] == "killed":
        os.kill(os.getpid(), 9)
    return read(files)

profiles.read_profile, head_start.can_fork = read_profile, lambda: True
status = main(["export", sys.argv[1]])
assert not open(f"/proc/self/task/{parent}/children").read(), "the child was left behind"
sys.exit(status)
"""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("forked") / "host.xplane.pb"
    events = [profiles.event(f"net/{n}{'x' * 30_000}/Mul:Mul", 10 * n, 5) for n in range(80)]
    path.write_bytes(profiles.xspace({"/host:CPU": {"thread": events}}))
    return path


def export(path, child="lives"):
    return subprocess.run([sys.executable, "-c", COMMAND, path, child], capture_output=True)


@pytest.mark.parametrize("child", ["lives", "killed"])
def test_the_export_is_the_same(large, child):
    done = export(large, child)
    assert done.returncode == 0, done.stderr
    assert (b"read by the parent" in done.stderr) == (child == "killed")
    assert done.stdout == b"".join(json_chunks(tb_opgraph.load(large)))


def test_damage_that_the_child_meets_is_reported(large, tmp_path):
    (cut := tmp_path / large.name).write_bytes(large.read_bytes()[:-100])
    done = export(cut)
    assert done.returncode == 2
    assert f"{cut}: the profile is damaged".encode() in done.stderr


def printed(script):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "4"}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_a_process_with_a_librarys_threads_does_not_fork():
    """A child that frees a dataset's iterator would wait for threads that it does not have."""
    script = """
import threading, tensorflow as tf
from tb_opgraph.forked import can_fork
next(batches := iter(tf.data.Dataset.range(9).prefetch(1)))
print(threading.active_count(), can_fork())
"""
    assert printed(script) == "1 False\n"


def test_the_command_itself_has_one_thread_and_forks():
    script = """
import os, tb_opgraph.__main__, tb_opgraph.cli as cli, tb_opgraph.forked as forked
os.sched_getaffinity = lambda _: {0, 1}
cli.run_and_exit = lambda: print(forked.can_fork())
tb_opgraph.__main__.main()
"""
    assert printed(script) == "True\n"
