"""How a link names a snapshot, so that it still means the same one after others were deleted.

The graphs of a run are numbered in their order: "graph", "graph (2)". A profile's name tells them
apart without that number, and a graph without a profile is told by when it was logged.
"""

import re

from tb_opgraph.model.listing import RunListing, SnapshotInfo
from tb_opgraph.model.snapshot import Snapshot

_NUMBER = re.compile(r" \(\d+\)(?= \+ |$)")
_DATED = re.compile(r"(.*) @(\d+\.\d+)", re.DOTALL)


def link_name(snapshot: Snapshot) -> str:
    is_dated = snapshot.logged_at and not snapshot.steps and " + " not in snapshot.name
    return f"{snapshot.name} @{snapshot.logged_at:.6f}" if is_dated else snapshot.name


def name_today(listing: RunListing, linked: str) -> str:
    """`linked` itself if no snapshot has to stand in for it. That may be one that is gone."""
    dated = _DATED.fullmatch(linked)

    def is_meant(info: SnapshotInfo) -> bool:
        name = _NUMBER.sub("", info.name)
        if dated is None:
            return " + " in linked and name == _NUMBER.sub("", linked)
        # The graph may have got its profile since.
        is_alike = name.partition(" + ")[0] == _NUMBER.sub("", dated[1])
        return is_alike and f"{info.logged_at or 0:.6f}" == dated[2]

    names = [info.name for info in listing.snapshots if is_meant(info)]
    return linked if linked in names or not names else names[0]
