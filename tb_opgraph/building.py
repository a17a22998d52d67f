"""From what was read to a finished snapshot."""

from collections.abc import Sequence

from tb_opgraph.frameworks.tensorflow.passes import explain_step
from tb_opgraph.frameworks.xla.passes import explain_jax_step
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
    if profile is not None and profile.framework == "jax":
        return explain_jax_step(run, name, profile)
    return explain_step(run, name, logged, profile, keras_layers)
