"""The process of the `tb-opgraph` command, which is short and allocates a million objects."""

import gc
import os
import signal
import sys


def main() -> None:
    gc.disable()
    # No matrix is ever multiplied, and NumPy would start a thread for each core on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Once it has freed so large a block, glibc reuses the memory of smaller ones. Else the pages of
    # each temporary array are faulted in anew, which takes a fifth of the time.
    bytes(31 << 20)
    try:
        from tb_opgraph.cli import run_and_exit

        run_and_exit()
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    except ImportError as error:
        print(f"tb-opgraph: its installation is broken: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
