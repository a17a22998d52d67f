"""The process of the `tb-opgraph` command, which is short and allocates a million objects."""

import gc
import os
import signal
import sys


def main() -> None:
    gc.disable()
    # No matrix is ever multiplied, and NumPy would start a thread for each core on import.
    # A script that is run inherits the environment, and does multiply.
    if sys.argv[1:2] != ["run"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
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
    import numpy as np

    # Once it has freed a block so large, glibc serves smaller ones from a heap that it keeps.
    np.empty(31 << 20, np.uint8)
    # NumPy asks for huge pages where it puts a large array. None of these is ever touched.
    _ = [np.empty(30 << 20, np.uint8) for _ in range(2)]


if __name__ == "__main__":
    main()
