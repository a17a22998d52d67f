"""A real `tensorboard` process on the loopback interface."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

START_SECONDS = 120
# Viewing must work without TensorFlow, which TensorBoard would also take long to import.
WITHOUT_TENSORFLOW = (
    "import sys; sys.modules['tensorflow'] = None; "
    "from tensorboard.main import run_main; run_main()"
)


@contextmanager
def tensorboard(*arguments, with_tensorflow=False, python=sys.executable):
    """Yields its URL, which ends in a slash."""
    program = ["-m", "tensorboard.main"] if with_tensorflow else ["-c", WITHOUT_TENSORFLOW]
    command = [python, *program, "--host=127.0.0.1", "--port=0", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "output")
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        try:
            yield _await_url(process, log)
        finally:
            process.terminate()
            process.wait()


def _await_url(process, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if match := re.search(r"(http://127\.0\.0\.1:\d+/\S*) ", log.read_text(errors="replace")):
            return match[1]
        time.sleep(0.05)
    raise RuntimeError(f"TensorBoard did not start:\n{log.read_text(errors='replace')}")
