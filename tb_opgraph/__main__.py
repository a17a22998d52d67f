"""The process of the `tb-opgraph` command, which is short and allocates a million objects."""

import gc
import os


def main() -> None:
    gc.disable()
    # No matrix is ever multiplied, and NumPy would start a thread for each core on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tb_opgraph.cli import run_and_exit

    run_and_exit()


if __name__ == "__main__":
    main()
