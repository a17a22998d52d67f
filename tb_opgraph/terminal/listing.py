"""`tb-opgraph list`."""

from collections.abc import Sequence

from tb_opgraph.model.listing import RunListing, SnapshotInfo
from tb_opgraph.model.wording import counted
from tb_opgraph.terminal.text import UNKNOWN, table


def listing_text(listings: Sequence[RunListing], with_trivial: bool) -> str:
    rows = [
        [
            listing.run,
            labels[info.name],
            info.name,
            _holds(info),
            UNKNOWN if info.node_count is None else f"{info.node_count:,}",
        ]
        for listing, labels in ((each, each.labels) for each in listings)
        for info in listing.snapshots
        if with_trivial or not info.trivial
    ]
    lines = [table(["Run", "Snapshot", "Its name", "Holds", "Nodes"], rows, text_columns=4)]
    if folded := sum(len(listing.snapshots) for listing in listings) - len(rows):
        lines.append(f"\n{counted(folded, 'set-up or one-op graph')} not shown: --all lists them.")
    return "\n".join(lines) + "\n"


def _holds(info: SnapshotInfo) -> str:
    parts = {"graph": info.has_graph, "backward pass": info.has_backward, "timing": info.has_timing}
    return ", ".join(part for part, held in parts.items() if held) or "layers"
