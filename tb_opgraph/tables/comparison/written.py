"""A comparison's tables as text, for the terminal and the report."""

from collections.abc import Iterable, Sequence
from typing import Any

from tb_opgraph.model.comparison import Comparison
from tb_opgraph.tables.comparison.columns import MEASURES, TableName, memory_title
from tb_opgraph.tables.formats import format_value
from tb_opgraph.tables.measures import Unit

TIMES = ("a_us", "b_us", "delta_us", "delta_percent", "verdict")
BY_CAUSE = ("transfer_delta_us", "wait_delta_us", "exposed_delta_us")
BY_PASS = ("forward_delta_us", "backward_delta_us")


def whole_tables(comparison: Comparison) -> list[tuple[str, TableName, Sequence[str]]]:
    """The title, the name and the columns of each table that is shown in full."""
    return [
        (f"Per {'example' if comparison.per_example else 'step'}", "step", TIMES),
        ("Part of the step", "step_parts", TIMES),
        ("Phase", "phases", ("status", *TIMES)),
        (
            memory_title(comparison),
            "memory",
            ("a_bytes", "b_bytes", "delta_bytes", "delta_percent"),
        ),
    ]


def written_columns(
    name: TableName, rows: Sequence[Any], keys: Iterable[str], unknown: str
) -> dict[str, list[str]]:
    """By key, without the columns that no row has a value for."""
    columns = {key: MEASURES[name][key].values(rows) for key in keys}
    return {
        key: [unknown if v is None else _written(key, MEASURES[name][key].unit, v) for v in values]
        for key, values in columns.items()
        if any(value not in (None, "") for value in values)
    }


def _written(key: str, unit: Unit, value: Any) -> str:
    if key == "verdict":
        return str(value).replace("_", " ")
    if key == "delta_percent":
        return f"{round(value):+,}%"
    return "+" * ("delta" in key and value > 0) + format_value(unit, value)
