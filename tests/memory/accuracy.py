"""Memory's figures as a share of the allocator's: `python -m tests.memory.accuracy`."""

import pathlib
import tempfile

import tb_opgraph
from tests.support.memory_logs import MEASURED, truth, write_memory_logs


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = pathlib.Path(temporary)
        write_memory_logs(folder)
        print("| Model | Peak, measured | Held, measured | Peak, estimated | Held, estimated |")
        print("|---|---|---|---|---|")
        for model in MEASURED:
            right = truth(folder / model / "measured")
            runs = (folder / model / run for run in ("measured", "graph"))
            measured, estimated = (tb_opgraph.load(run).memory[0] for run in runs)
            # Earlier models of the process are still there, and are in no graph.
            shares = (
                measured.peak_bytes / right["peak_bytes"],
                measured.layers["net"].held_for_backward_bytes / right["held_bytes"],
                estimated.peak_bytes / (right["peak_bytes"] - measured.older_bytes),
                estimated.layers["net"].held_for_backward_bytes / right["held_bytes"],
            )
            print(f"| `{model}` |", *(f"{share:.0%} |" for share in shares))


if __name__ == "__main__":
    main()
