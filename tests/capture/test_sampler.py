"""The stack of a thread that runs meanwhile."""

import gc
import subprocess
import sys
import threading

import pytest

from tb_opgraph.capture.run.sampler import stack_of

RACE = """
import gc, threading, time
from tb_opgraph.capture.run.sampler import stack_of

def let_others_run(*_):
    if threading.current_thread() is threading.main_thread():
        time.sleep(2e-4)

# Its variables overwrite the place where the other frames were.
exec(f"def wide(): {' = '.join(f'v{n}' for n in range(900))} = 1; time.sleep(3e-4)")

def descend(depth):
    captured = depth
    return descend(depth - 1) if depth else (lambda: time.sleep(3e-4) or captured)()

def train():
    while True:
        descend(30), wide()

gc.set_threshold(3)
gc.callbacks.append(let_others_run)
(thread := threading.Thread(target=train, daemon=True)).start()
for _ in range(300):
    assert stack_of(thread.ident)[-1].f_code.co_name == "_bootstrap"
"""


def test_a_collection_during_a_sample_harms_nothing():
    assert subprocess.run([sys.executable, "-c", RACE], timeout=120).returncode == 0


@pytest.mark.parametrize("switch", [gc.enable, gc.disable])
def test_the_collector_stays_as_the_user_set_it(switch):
    switch()
    try:
        names = [frame.f_code.co_name for frame in stack_of(threading.get_ident())]
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()
    assert names[:2] == ["stack_of", "test_the_collector_stays_as_the_user_set_it"]
    assert stack_of(-1) == []
