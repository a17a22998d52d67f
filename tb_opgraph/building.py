"""From what was read to a finished snapshot."""

from collections.abc import Sequence

from tb_opgraph.frameworks.tensorflow.passes import explain_step
from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.model.profile import Profile
from tb_opgraph.model.snapshot import KerasLayer, Snapshot


def build_snapshot(
    run: str,
    name: str,
    logged: LoggedGraph | None,
    profile: Profile | None,
    keras_layers: Sequence[KerasLayer] = (),
) -> Snapshot:
    return explain_step(run, name, logged, profile, keras_layers)
