"""The process of the `tb-opgraph` command, which is short and allocates a million objects."""

import gc
import os
import signal
import sys

# The settings of glibc's allocator.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def main() -> None:
    gc.disable()
    # No matrix is ever multiplied, and NumPy would start a thread for each core on import.
    # A script that is run inherits the environment, and does multiply.
    if sys.argv[1:2] != ["run"]:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        _keep_a_heap()
        from tb_opgraph.cli import run_and_exit

        run_and_exit()
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    except ImportError as error:
        print(f"tb-opgraph: its installation is broken: {error}", file=sys.stderr)
        sys.exit(2)


def _keep_a_heap() -> None:
    """Else the pages of each temporary array are faulted in anew, which is a fifth of the time."""
    import ctypes

    import numpy as np

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_ARENA_MAX, 1)
        # NumPy asks for huge pages where it puts a large array. None of these is ever touched.
        _ = [np.empty(30 << 20, np.uint8) for _ in range(8)]


if __name__ == "__main__":
    main()
