"""The routes of the what-if, which is always of the step time and never of one step."""

from tb_opgraph.analysis.what_if import what_if as predict
from tb_opgraph.plugin.query import BadParameterError, Query
from tb_opgraph.tables.what_if_choices import KINDS, choices_of


def what_if(query: Query) -> object:
    snapshot, kind, name = query.whole_snapshot(), _kind(query), query.text("name")
    try:
        factor = float(query.text("factor"))
    except ValueError:
        raise BadParameterError("'factor' must be a number.") from None
    answer = query.loader.read(
        ("what_if", snapshot, kind, name, factor),
        "Replaying the step",
        lambda _: predict(snapshot, **{kind: {name: factor}}),
    )
    return {
        "step_us": answer.step_us,
        "predicted_us": answer.predicted_us,
        "sentence": answer.sentence(),
    }


def what_if_choices(query: Query) -> object:
    return choices_of(query.whole_snapshot(), _kind(query))


def _kind(query: Query) -> str:
    return query.choice("kind", KINDS) or KINDS[0]
