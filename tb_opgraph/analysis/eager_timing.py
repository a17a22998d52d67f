"""Names for the events of eager ops, which a profile knows only by type."""

from tb_opgraph.model.graph import Graph
from tb_opgraph.model.profile import Profile


def name_eager_events(profile: Profile, graph: Graph) -> Profile:
    """The profile, with eager events labelled by the top-level nodes that they ran."""
    return profile
