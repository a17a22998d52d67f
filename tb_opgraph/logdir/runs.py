"""Sorts a logdir's files into runs, by name alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tb_opgraph.logdir import files
from tb_opgraph.logdir.files import File, Folder
from tb_opgraph.logdir.items import is_event_file
from tb_opgraph.model.errors import LogError
from tb_opgraph.readers.profiles import is_profile, profile_files

_SESSION = re.compile(r"(?:(.*)/)?plugins/profile/([^/]+)")
_HEAD_SIZE = 1 << 16


@dataclass(frozen=True, slots=True)
class ProfileFiles:
    """A folder under plugins/profile with a file for each host, or one bare file."""

    name: str
    files: tuple[File, ...]


@dataclass(slots=True)
class RunFiles:
    # Event files and text graphs.
    logs: list[File] = field(default_factory=list)
    profiles: list[ProfileFiles] = field(default_factory=list)


class RunFinder:
    def __init__(self) -> None:
        self._is_profile: dict[File, bool] = {}

    def runs_in(self, folder: Folder, is_given: bool) -> Iterator[tuple[str, RunFiles]]:
        """`is_given`: the user named this very file, so its name need not be the usual one."""
        by_name = {file.name: file for file in folder.files}
        logs = [
            file
            for name, file in by_name.items()
            if is_event_file(name)
            or name == "graph.pbtxt"
            or (is_given and name.endswith(".pbtxt"))
        ]
        candidates = (by_name[name] for name in profile_files(list(by_name)))
        profiles = [file for file in candidates if file not in logs and self._holds_profile(file)]
        if session := _SESSION.fullmatch(folder.name):
            if profiles:
                yield session[1] or ".", RunFiles([], [ProfileFiles(session[2], tuple(profiles))])
        elif logs or profiles or any("tfevents" in name for name in by_name):
            yield folder.name, RunFiles(logs, _bare_profiles(profiles))

    def _holds_profile(self, file: File) -> bool:
        if file not in self._is_profile:
            try:
                known = is_profile(file.name, b"") or is_profile(
                    file.name, files.read_head(file, _HEAD_SIZE)
                )
            except LogError:
                return False
            if len(self._is_profile) > 100_000:
                self._is_profile.clear()
            self._is_profile[file] = known
        return self._is_profile[file]


def _bare_profiles(found: list[File]) -> list[ProfileFiles]:
    return [ProfileFiles(files.printable(file.name), (file,)) for file in found]


def parent_of(run: str) -> str | None:
    return None if run == "." else run.rpartition("/")[0] or "."
