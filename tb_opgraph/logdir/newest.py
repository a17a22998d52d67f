"""Says so where the default snapshot stands in for a newer one that cannot be used."""

import re
from collections.abc import Iterator

from tb_opgraph.logdir import files
from tb_opgraph.logdir.catalog import RunPlans
from tb_opgraph.logdir.files import File
from tb_opgraph.logdir.plans import Plan
from tb_opgraph.logdir.rank_files import ProfileFiles
from tb_opgraph.logdir.runs import RunFiles
from tb_opgraph.model.capture import NOTES_PLUGIN
from tb_opgraph.model.finding import Finding

_CREATED = re.compile(r"tfevents\.(\d{1,18})")
# Sessions are named by their date, and PyTorch's traces by their nanosecond.
_STAMP = re.compile(r"\d{4}([_-]\d\d){5}(_\d+)?|\d{13,}")


def newest_unusable(run: RunFiles, found: RunPlans, default: Plan) -> list[Finding]:
    faults = [*_damaged(run, found, default), *_passed_over(found, default)]
    return [
        Finding(
            "newest_unusable",
            f"Snapshot {default.info.name!r} is not the run's newest log, or not all of it: "
            f"{fault}.",
            "Record the step again, or name the snapshot that you mean.",
        )
        for fault in faults[:1]
    ]


def _damaged(run: RunFiles, found: RunPlans, default: Plan) -> Iterator[str]:
    """Files are dated by their names, which a copy or a checkout keeps."""
    newer = [file for file in run.logs if _is_newer_log(file, default)]
    if default.profile is not None:
        profiles = (each for each in run.profiles if _is_newer_profile(each, default.profile))
        newer += [file for profile in profiles for file in profile.files]
    for path in (files.printable(file.path) for file in newer):
        if any(path in finding.message for finding in found.findings):
            yield f"{path} cannot be read"


def _is_newer_log(file: File, default: Plan) -> bool:
    is_own = default.graph is not None and file.path == default.graph.path
    if (is_own or default.graph is None) and not file.name.endswith(f".{NOTES_PLUGIN}"):
        # The timing is the newest then. Only a capture's file adds to it, with its step time.
        return False
    created = _CREATED.search(file.name)
    written = default.graph.wall_time if default.graph else default.info.wall_time
    return is_own or (int(created[1]) if created else file.modified) >= int(written or 0)


def _is_newer_profile(profile: ProfileFiles, other: ProfileFiles) -> bool:
    one, two = _STAMP.search(profile.name), _STAMP.search(other.name)
    if one and two:
        return one[0] > two[0]
    return profile.files[0].modified >= other.files[0].modified


def _passed_over(found: RunPlans, default: Plan) -> Iterator[str]:
    """A later graph of another kind, such as a traced validation step, is not meant."""
    for plan in found.plans:
        info = plan.info
        is_later = (info.wall_time or 0) > (default.info.wall_time or 0)
        is_meant = plan.notes or (info.has_backward and not info.trivial)
        if plan.graph and is_later and is_meant:
            lacks = "backward pass" if info.has_timing else "timing"
            yield f"{files.printable(plan.graph.path)} holds a later step with no {lacks}"
